"""Gathers a suite's cases from its own text and the files that it names, and names each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from crewtrace.errors import CrewtraceError
from crewtrace.rules import loader
from crewtrace.rules.fields import Problem
from crewtrace.suites import case_files, case_names
from crewtrace.suites.suite import MOST_CASES
from crewtrace.text import one_line, printable
from crewtrace.yaml_file import Location, YamlFile, normalise_key

_LONGEST_NAME = 200


@dataclass(frozen=True)
class WrittenCase:
    """A case as it stands in some file."""

    name: case_names.CaseName
    body: Any
    place: str
    folder: Path
    complain: Callable[[list[Problem]], None]
    headings: tuple[str, ...] = ()
    may_repeat: bool = False  # its name gets a number if it is taken, and is cut if too long


# Names a case from what was typed, and from its keys.
_Namer = Callable[[str | None, Any], case_names.CaseName]


def written_cases(
    file: YamlFile,
    location: Location,
    value: Any,
    shared_inputs: Mapping[str, Any],
    tables: case_files.CaseFiles,
    elsewhere: list[str],
) -> dict[str, WrittenCase]:
    """Give the cases under `cases` by name. Problems in other files are added to `elsewhere`."""
    namer = _namer(shared_inputs, file.path.parent)
    return _by_name(_written(file, location, value, namer, tables, elsewhere))


def items(location: Location, value: Any) -> list[tuple[Location, Any]]:
    if isinstance(value, list):
        return [((*location, n), item) for n, item in enumerate(value)]
    return [(location, value)]


def _namer(shared_inputs: Mapping[str, Any], folder: Path) -> _Namer:
    secrets = [*case_names.dotenv_secrets(folder), *case_names.secrets_of(shared_inputs)]

    def name(typed: str | None, body: Any) -> case_names.CaseName:
        keys = body if isinstance(body, dict) else {}
        given = next((keys[key] for key in keys if normalise_key(key) == "inputs"), None)
        inputs = given if isinstance(given, dict) else {}
        if typed is None:
            return case_names.from_inputs(inputs, secrets)
        return case_names.typed(typed, inputs, secrets)

    return name


def _written(
    file: YamlFile,
    location: Location,
    value: Any,
    namer: _Namer,
    tables: case_files.CaseFiles,
    elsewhere: list[str],
) -> Iterator[WrittenCase]:
    for here, item in items(location, value):
        if isinstance(item, str):
            yield from _in_table(item.strip(), file.path.parent, namer, tables, elsewhere)
        elif not isinstance(item, dict):
            file.complain(here, "expected each case's name with its keys, or a file of cases.")
        elif isinstance(item.get("name"), str | int):
            body = {key: each for key, each in item.items() if key != "name"}
            yield _in_suite(file, here, namer(str(item["name"]), body), body)
        else:
            for name, body in item.items():
                yield _in_suite(file, (*here, name), namer(str(name), body), body)


def _in_suite(file: YamlFile, here: Location, name: case_names.CaseName, body: Any) -> WrittenCase:
    def complain(problems: list[Problem]) -> None:
        loader.complain(file, here, problems, f"in case '{one_line(name.safe, 50)}': ")

    place = f"{file.path}:{file.line(here)}"
    return WrittenCase(name, body, place, file.path.parent, complain)


def _in_table(
    named: str, folder: Path, namer: _Namer, tables: case_files.CaseFiles, elsewhere: list[str]
) -> Iterator[WrittenCase]:
    try:
        rows = tables.rows(named, folder)
    except CrewtraceError as error:
        elsewhere.append(str(error))
        return
    for row in rows:
        place = f"{row.path}:{row.line}"

        def complain(problems: list[Problem], place: str = place + row.item) -> None:
            for location, message in problems:
                column = f"{one_line('.'.join(map(str, location)))}: " if location else ""
                stop = "" if message.endswith(("?", ".")) else "."
                elsewhere.append(f"{place}: {column}{message}{stop}")

        complain([((), problem) for problem in row.problems])
        if not row.problems:
            name = namer(row.name, row.body)
            yield WrittenCase(
                name, row.body, place, row.path.parent, complain, row.headings, row.may_repeat
            )


def _by_name(cases: Iterator[WrittenCase]) -> dict[str, WrittenCase]:
    named: dict[str, WrittenCase] = {}
    times: Counter[str] = Counter()
    for each in cases:
        if each.may_repeat and len(each.name.safe) > _LONGEST_NAME - 10:
            each = replace(each, name=case_names.shortened(each.name))
        times[each.name.raw] += 1
        if each.may_repeat and (number := times[each.name.raw]) > 1:
            each = replace(each, name=case_names.CaseName(*(f"{n} ({number})" for n in each.name)))
        raw, safe = each.name
        if twin := named.get(raw):
            problem = f"{twin.place} has a case named '{one_line(safe, 50)}' too. Rename one"
            each.complain([((), problem)])
        elif not 0 < min(len(raw), len(safe)) <= _LONGEST_NAME:
            each.complain([((), f"give this case a name of 1 to {_LONGEST_NAME} characters")])
        elif printable(safe) != safe:
            each.complain([((), "this case's name holds a control character. Remove it")])
        elif len(named) == MOST_CASES:
            each.complain([((), f"a suite holds at most {MOST_CASES:,} cases. Split it")])
            break
        else:
            named[raw] = each
    distinct = case_names.distinct([each.name for each in named.values()])
    return dict(zip(distinct, named.values(), strict=True))
