"""Loads a suite file. Every problem is reported at once, and CrewAI is not imported."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator, ValidationError

from crewtrace.conventions import TURN
from crewtrace.errors import CrewtraceError
from crewtrace.redaction import redact_case
from crewtrace.rules import loader, names, quantity
from crewtrace.rules.fields import Model, Names, Problem, normalise_keys, problems_of, raise_all
from crewtrace.rules.loader import DEFAULT_FOLDER
from crewtrace.rules.rule import Rule
from crewtrace.rules.user_code import beside
from crewtrace.suites import case_files, definitions
from crewtrace.suites.case_files.columns import Columns
from crewtrace.suites.conversation_keys import (
    MOST_TURNS,
    Answers,
    Inputs,
    SimulatedUserKeys,
    TurnKeys,
)
from crewtrace.suites.isolation import Given, RealTools, Tools
from crewtrace.suites.suite import (
    Case,
    Setup,
    Suite,
    Turn,
    UserRole,
    expects_an_error,
    tidy_name,
)
from crewtrace.suites.variant_keys import Variants
from crewtrace.suites.written_cases import WrittenCase, items, written_cases
from crewtrace.text import one_line
from crewtrace.yaml_file import Location, YamlFile, normalise_key, raise_problems

_SECTIONS = ("target", "rules", "cases", "columns", "variants")
_TARGET = re.compile(r"(?:.+\.py|\w+(?:\.\w+)*):\w+(?:\.\w+)*")
_SHAPE = "a suite has `target: module:Name`, and under `cases:` each case's name with its keys"


def _timeout(value: object) -> float:
    limit = quantity.parse(value, quantity.SECONDS)
    if isinstance(limit, quantity.Band) or not 0 < limit.high < float("inf"):
        raise ValueError("expected a time above zero, such as 90s or 5m")
    return limit.high


class _Shared(Model):
    """Keys of a case that the suite may give for all of them."""

    inputs: Inputs = Field(default_factory=dict)
    tools: Tools = Field(default_factory=dict)
    real_tools: RealTools | None = None
    timeout: Annotated[float | None, PlainValidator(_timeout)] = None


class _Own(_Shared):
    requires: Names = ()
    only_tasks: Names = ()
    given: Given = Field(default_factory=dict)
    human: Answers | None = None
    simulated_user: SimulatedUserKeys | None = None

    def model_post_init(self, _context: object) -> None:
        if self.given and not self.only_tasks:
            raise_all([(("given",), "`given` needs `only_tasks`, to say which tasks are to run")])


def is_suite(path: Path) -> bool:
    try:
        data = YamlFile(path).data
    except CrewtraceError:
        return False
    return isinstance(data, dict) and {"target", "cases"} <= set(map(normalise_key, data))


def rules_if_any(paths: Sequence[str]) -> list[Rule]:
    """Load rules if there are any, for commands that work without them too."""
    has_default = any(Path(DEFAULT_FOLDER).rglob("*.[yY]*[mM][lL]"))
    return rules_in(paths) if paths or has_default else []


def rules_in(paths: Sequence[str]) -> list[Rule]:
    """Load the rules of one suite, its cases' included, or else those of rule files and folders."""
    if len(paths) == 1 and is_suite(loader.as_path(paths[0])):
        return load(paths[0]).all_rules
    return loader.load(paths)


def load(path: str | Path) -> Suite:
    file = YamlFile(loader.as_path(path))
    elsewhere: list[str] = []  # problems in the files that this one names
    if not isinstance(file.data, dict):
        file.complain((), f"this is not a suite: {_SHAPE}.")
        raise_problems(file.problems)
    typed = {normalise_key(key): key for key in file.data}
    if typed.keys() == {"rules"}:
        file.complain((), f"this is a rule file, for `crewtrace check`; {_SHAPE}.")
        raise_problems(file.problems)
    top, problems = normalise_keys(file.data, [*_SECTIONS, *_Shared.own_keys()])
    problems += [((), f"no `{k}:` key: {_SHAPE}") for k in ("target", "cases") if k not in typed]
    target = str(top.get("target", "")).strip()
    defaults: dict[str, Any] = {}
    if "target" in top:
        try:
            defaults = _default_inputs(target, file.path.parent)
        except ValueError as error:
            problems.append(((typed["target"],), str(error)))
    given = {typed[key]: top[key] for key in _Shared.own_keys() if key in top}
    shared = _validated(_Shared, given, file.path.parent, problems)
    shared = shared.model_copy(update={"inputs": defaults | shared.inputs})
    columns, unusable = Columns.parse(top.get("columns", {}))
    problems += [((typed["columns"], *where), problem) for where, problem in unusable]
    found: list[Problem] = []
    variants = _validated(Variants, top.get("variants", {}), file.path.parent, found).listed()
    problems += [((typed["variants"], *location), message) for location, message in found]
    loader.complain(file, (), problems)

    rules = _rules(file, (typed["rules"],), top["rules"], elsewhere) if "rules" in top else []
    written = {}
    tables = case_files.CaseFiles(columns)
    if "cases" in top:
        written = written_cases(
            file, (typed["cases"],), top["cases"], shared.inputs, tables, elsewhere
        )
        for heading, problem in [] if elsewhere else columns.unused():
            loader.complain(file, (typed["columns"], heading), [((), problem)])
        if not written and not (file.problems or elsewhere):
            file.complain((typed["cases"],), f"there is no case here: {_SHAPE}.")
    renamed = {each.name.raw: name for name, each in written.items()}
    cases = _in_order({n: _case(n, each, shared, renamed) for n, each in written.items()}, written)
    files = {file.path, *(case.file for case in cases.values())}
    edited = {each: each.stat().st_mtime_ns for each in files}
    suite = Suite(file.path, target, tuple(rules), cases, edited, variants=variants)
    own_names = {rule.name for case in cases.values() for rule in case.rules}
    elsewhere += [
        f"{r.place}: a case's `expect` has this name." for r in rules if r.name in own_names
    ]
    raise_problems([*file.problems, *elsewhere])
    return replace(suite, warnings=tuple(tables.warnings))


def _default_inputs(target: str, folder: Path) -> dict[str, Any]:
    """Give the inputs that a target brings with it. Raises ValueError if it can be no target."""
    if definitions.is_definition(target):
        return definitions.default_inputs(beside(target, folder))
    if not _TARGET.fullmatch(target):
        raise ValueError(
            "expected `module:Name` or `file.py:Name`, such as digest.crew:DigestCrew, "
            "or a definition such as crew.jsonc"
        )
    return {}


def _validated(model: Any, body: dict[str, Any], folder: Path, problems: list[Problem]) -> Any:
    try:
        return model.model_validate(body, context={"folder": folder})
    except ValidationError as error:
        problems += problems_of(error)
        return model()


def _rules(file: YamlFile, location: Location, value: Any, elsewhere: list[str]) -> list[Rule]:
    paths, inline = [], []
    for here, item in items(location, value):
        if isinstance(item, str):
            paths.append(beside(item.strip(), file.path.parent))
        else:
            inline += loader.rules_under(file, here, item)
    try:
        rules = {rule.name: rule for rule in (loader.load(paths) if paths else [])}
    except CrewtraceError as error:
        elsewhere += [line for line in str(error).splitlines() if not line.endswith(" problems:")]
        rules = {}
    for here, rule in inline:
        if twin := rules.get(rule.name):
            file.complain(here, f"{twin.place} has a rule of this name too. Rename one.")
        rules[rule.name] = rule
    return list(rules.values())


def _case(name: str, written: WrittenCase, shared: _Shared, renamed: Mapping[str, str]) -> Case:
    body = {} if written.body is None else written.body
    problems: list[Problem] = []
    if not isinstance(body, dict):
        problems.append(((), "expected the case's keys, indented under it, such as `inputs:`"))
        body = {}
    plain, unknown = normalise_keys(body, [*_Own.own_keys(), "expect", "turns"])
    problems += unknown
    expect, typed_turns = plain.pop("expect", None), plain.pop("turns", None)
    own = _validated(_Own, plain, written.folder, problems)
    rules = _expected(name, "as expected", expect, (), written, problems)
    parsed = [] if typed_turns is None else list(_turns(name, typed_turns, written, problems))
    turns = [t._replace(may_raise=t.may_raise or expects_an_error(rules)) for t, _ in parsed]
    if turns or own.simulated_user:
        rules = [*(rule for _, each in parsed for rule in each), *map(_over_the_session, rules)]
    written.complain(problems)
    overridden = set(map(normalise_key, written.headings))
    inputs = {
        key: each for key, each in shared.inputs.items() if normalise_key(key) not in overridden
    }
    mocked = set(map(names.normalise, own.tools))
    tools = {
        tool: each for tool, each in shared.tools.items() if names.normalise(tool) not in mocked
    }
    setup = Setup(
        inputs | own.inputs,
        written.headings,
        own.only_tasks,
        own.given,
        tools | own.tools,
        shared.real_tools if own.real_tools is None else own.real_tools,
        own.human,
        tuple(turns) or None,
        own.simulated_user and UserRole(**dict(own.simulated_user)),
    )
    requires = tuple(renamed.get(n) or redact_case(n) for n in map(tidy_name, own.requires))
    timeout_s = own.timeout or shared.timeout
    return Case(name, written.place, setup, tuple(rules), requires, timeout_s, written.name.raw)


def _expected(
    case: str,
    title: str,
    expect: Any,
    under: Location,
    written: WrittenCase,
    problems: list[Problem],
) -> list[Rule]:
    expected = [] if expect is None else items((*under, "expect"), expect)
    rules = []
    for number, (here, each) in enumerate(expected, start=1):
        name = f"{case}: {title}" + (f" ({number})" if len(expected) > 1 else "")
        rule, found = loader.parse_rule(name, each, written.place, written.folder)
        problems += [((*here, *location), message) for location, message in found]
        rules.append(replace(rule, case=case))
    return rules


def _turns(
    case: str, value: Any, written: WrittenCase, problems: list[Problem]
) -> Iterator[tuple[Turn, list[Rule]]]:
    """Parse each turn, with the rules of its `expect`, which its label narrows to its run."""
    if not (isinstance(value, list) and 0 < len(value) <= MOST_TURNS):
        shape = f"expected a list of 1 to {MOST_TURNS} turns, each a message or its keys"
        problems.append((("turns",), f"{shape}. For a model to take them, use `simulated_user`"))
        return
    for number, (here, each) in enumerate(items(("turns",), value), start=1):
        try:
            keys = TurnKeys.model_validate(each, context={"folder": written.folder})
        except ValidationError as error:
            problems += problems_of(error, here)
            continue
        rules = _expected(case, f"turn {number} as expected", keys.expect, here, written, problems)
        if any(rule.settings.per == "session" for rule in rules):
            advice = "a turn's `expect` is about that turn. Move this to the case's `expect`"
            problems.append(((*here, "expect", "per"), advice))
        turn = Turn(
            keys.message, keys.inputs or {}, keys.human, keys.tools, expects_an_error(rules)
        )
        label = {TURN: (str(number),)}
        yield turn, [_with(rule, metadata=rule.settings.metadata | label) for rule in rules]


def _over_the_session(rule: Rule) -> Rule:
    return rule if "per" in rule.settings.model_fields_set else _with(rule, per="session")


def _with(rule: Rule, **settings: object) -> Rule:
    return replace(rule, settings=rule.settings.model_copy(update=settings))


def _in_order(cases: dict[str, Case], written: Mapping[str, WrittenCase]) -> dict[str, Case]:
    """Order the cases as written, except that each comes after those that it requires."""
    for case in cases.values():
        for name in (name for name in case.requires if name not in cases):
            nearest = names.closest_name(name, cases)
            advice = (
                f"Did you mean '{one_line(nearest)}'?" if nearest else "Add it, or correct this"
            )
            problem = f"there is no case named '{one_line(name)}'. {advice}"
            written[case.name].complain([(("requires",), problem)])
    graph = {name: [n for n in case.requires if n in cases] for name, case in cases.items()}
    try:
        ordered = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        circle = error.args[1][::-1]
        problem = f"cases require each other in a circle: {' -> '.join(map(one_line, circle))}"
        written[circle[0]].complain([(("requires",), f"{problem}. Remove one of the links")])
        return cases
    position = {name: (n, 0) for n, name in enumerate(cases)}
    for name in ordered:
        after = [(position[n][0], position[n][1] + 1) for n in graph[name]]
        position[name] = max([position[name], *after])
    return {name: cases[name] for name in sorted(cases, key=position.__getitem__)}
