"""Decides what a heading means, from a suite's `columns` or else from the heading itself."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from crewtrace.rules import names
from crewtrace.rules.fields import Problem
from crewtrace.suites.case_files.translation import is_blank
from crewtrace.table_file import SEPARATORS
from crewtrace.text import listing, one_line
from crewtrace.yaml_file import normalise_key

# Where a column's values go in a case, key by key.
Meaning = tuple[str, ...]

IGNORE, NAME, PROMPTFOO = ("ignore",), ("name",), ("__expected",)
NAMING = ("case", "case_name", "name")  # the first that a file has names its cases
TABLE_KEYS = ("inputs", "expect", "requires", "only_tasks", "given", "tools", "timeout")
# These are inputs in a table, unless `columns` says otherwise.
CASE_KEYS = (*TABLE_KEYS, "real_tools", "human", "turns", "simulated_user")

_ONLY_A_HEADING = re.compile(r"(?i)(?:expect|inputs)\.\S+|__expected\d*")
_LIKE_AN_ANSWER = re.compile(
    r"(?:.*_)?(?:answers?|outputs?|response|reference|solution|truth|groundtruth|expected\d*)"
    r"|(?:gold|golden|ideal|correct|expected|actual|must|should)_.*"
    r"|gold|golden|ideal|correct|target|label|result|asserts?|assertions?|__expected\d*"
)
_MEANINGS = (
    "expected `inputs.NAME`, an assertion such as `expect.output.contains`, "
    "another key of a case, `name`, or `ignore`"
)


class Columns:
    """A suite's `columns`. It notes which headings the files have."""

    def __init__(self, meanings: Mapping[str, Meaning]) -> None:
        self._typed = {normalise_key(heading): heading for heading in meanings}
        self._meanings = {normalise_key(heading): each for heading, each in meanings.items()}
        self._seen: dict[str, str] = {}
        self._is_filled: dict[str, bool] = {}  # in any record

    @classmethod
    def parse(cls, value: object) -> tuple[Columns, list[Problem]]:
        if not isinstance(value, dict):
            shape = "expected each heading with its meaning, as in `{question: inputs.topic}`"
            return cls({}), [((), shape)]
        meanings = {heading: _typed_meaning(each) for heading, each in value.items()}
        problems: list[Problem] = [((h,), _MEANINGS) for h, each in meanings.items() if not each]
        if len(set(map(normalise_key, value))) < len(value):
            problems.append(((), "a heading is given twice. Keep one"))
        return cls({heading: each or IGNORE for heading, each in meanings.items()}), problems

    def meaning(self, heading: str) -> Meaning | None:
        self._seen[key := normalise_key(heading)] = heading
        return self._meanings.get(key)

    def opened(self, fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        """Give a record's fields, taking apart one that `columns` names a part of, as `a.b`."""
        for heading, value in fields.items():
            key = normalise_key(heading)
            if isinstance(value, dict) and any(k.startswith(f"{key}.") for k in self._meanings):
                yield from self.opened({f"{heading}.{k}": each for k, each in value.items()})
            else:
                self._is_filled[key] = self._is_filled.get(key) or not is_blank(value)
                yield heading, value

    def unused(self) -> Iterator[tuple[str, str]]:
        """Name each mapped heading whose column would assert nothing: it is absent, or empty."""
        for key, meaning in self._meanings.items():
            if key not in self._seen and meaning != IGNORE:
                seen = [one_line(heading, 40) for heading in self._seen.values()]
                advice = f"The headings are {listing(seen, 20)}" if seen else "Remove it"
                yield self._typed[key], f"no file of cases has this heading. {advice}"
            elif meaning[0] in ("expect", *PROMPTFOO) and not self._is_filled.get(key, True):
                problem = "this is empty in every case, so it asserts nothing"
                yield self._typed[key], f"{problem}. Fill it in, or map it to `ignore`"

    def may_be_header(self, cells: Sequence[str]) -> bool:
        return is_header(cells) or any(
            normalise_key(cell) in self._meanings
            or (
                normalise_key(cell.split(".")[0]) in (*NAMING, *TABLE_KEYS)
                and set(cell).isdisjoint(SEPARATORS)
            )
            for cell in cells
        )


def is_header(cells: Sequence[str]) -> bool:
    return any(_ONLY_A_HEADING.fullmatch(c) and set(c).isdisjoint(SEPARATORS) for c in cells)


def spelt_out(heading: str, keys: Sequence[str]) -> Meaning | None:
    """Read a heading that starts with one of these keys of a case, as `expect.calls` does."""
    first, *rest = (part.strip() for part in heading.split("."))
    key = "inputs" if rest and normalise_key(first) == "input" else normalise_key(first)
    if key not in keys:
        return None
    # A field of the state or of a tool's arguments may itself have dots.
    depth = 2 if key == "expect" and rest[:1] == ["state"] else 3
    return (key, *rest[: depth - 1], *filter(None, [".".join(rest[depth - 1 :])]))


def _typed_meaning(value: object) -> Meaning | None:
    if not isinstance(value, str):
        return None
    words = {"ignore": IGNORE, "_expected": PROMPTFOO, **dict.fromkeys(NAMING, NAME)}
    meaning = words.get(normalise_key(value)) or spelt_out(value, CASE_KEYS)
    return meaning if meaning and all(meaning) else None


def refusal(heading: str) -> str | None:
    """Refuse a heading that was meant to assert something, and would quietly become an input."""
    first, shown = normalise_key(heading.split(".")[0]), one_line(heading, 40)
    if first.startswith("expect") and "." not in heading:
        if "tool" in first:
            advice = f"{_line(heading, 'expect.calls')} to the suite"
        else:
            advice = (
                f"{_line(heading, 'expect.output.contains')} to the suite, or map it to "
                "`expect.output.equals`, or to `expect.reference` for a judge"
            )
        return f"'{shown}' is not understood. Add {advice}. `ignore` leaves it out"
    is_a_path = "." in heading and first not in NAMING
    if is_a_path or names.closest_name(first, ("expect", "requires", "only_tasks")):
        return (
            f"'{shown}' is not understood. Write an assertion as in `expect.output.contains`, or "
            f"say what it means, as in {_line(heading, f'inputs.{_as_name(heading)}')}"
        )
    return None


def warning(heading: str) -> str | None:
    words = normalise_key(re.sub("(?<=[a-z])(?=[A-Z])", "_", heading))
    if not _LIKE_AN_ANSWER.fullmatch(words):
        return None
    return (
        f"'{one_line(heading, 40)}' looks like an answer, but it is an input and asserts nothing. "
        f"Add {_line(heading, 'expect.output.contains')} to the suite, or map it to "
        f"`expect.reference`, `ignore` or `inputs.{_as_name(heading)}`"
    )


def _line(heading: str, meaning: str) -> str:
    shown = one_line(heading, 200)
    key = shown if re.fullmatch(r"\w[\w .-]*", shown) else json.dumps(shown, ensure_ascii=False)
    return f"`columns: {{{key}: {meaning}}}`"


def _as_name(heading: str) -> str:
    return re.sub(r"\W+", "_", one_line(heading, 40)).strip("_").lower()
