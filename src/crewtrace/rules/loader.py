"""Loads rule files. Every problem in every file is reported at once."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from crewtrace.errors import CrewtraceError
from crewtrace.rules.assertions import registry
from crewtrace.rules.fields import Problem, normalise_keys, problems_of
from crewtrace.rules.rule import AS_BASELINE, Rule, RuleSettings
from crewtrace.text import one_line
from crewtrace.yaml_file import Location, YamlFile, normalise_key, raise_problems

DEFAULT_FOLDER = "rules"
MOST_RULES = 500
MOST_VALUES = 1000  # in one rule
_SHAPE = "a rule file starts with `rules:`, and under it each rule's sentence with its keys"
_OTHER_FILES = {
    ("target", "cases"): "this is a golden set, not a rule file. Run it with `crewtrace test`.",
    ("format", "schema", "cases"): "this is a baseline, not a rule file. Give it to --baseline.",
}


def load(paths: Iterable[str | Path]) -> list[Rule]:
    """Load the rules in these files and folders."""
    rules: dict[str, Rule] = {}
    problems: list[str] = []
    for path in _files([as_path(path) for path in paths] or [Path(DEFAULT_FOLDER)]):
        try:
            file = YamlFile(path)
        except CrewtraceError as error:
            problems.append(str(error))
            continue
        for location, rule in _rules_in(file):
            if twin := rules.get(rule.name):
                file.complain(location, f"{twin.place} has a rule of this name too. Rename one.")
            rules[rule.name] = rule
        problems += file.problems
    raise_problems(problems)
    if len(rules) > MOST_RULES:
        raise CrewtraceError(f"that is {len(rules):,} rules. One check takes at most {MOST_RULES}.")
    return list(rules.values())


def as_path(name: str | Path) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises for an unknown user)


def parse_rule(name: str, body: object, place: str, folder: Path) -> tuple[Rule, list[Problem]]:
    """Parse one rule. `folder` is where the files that it names are looked for."""
    if not isinstance(body, dict):
        problem = "expected the rule's keys here, indented under it, such as `completes: true`"
        return Rule(name, place, RuleSettings(), ()), [((), problem)]
    if _size(body) > MOST_VALUES:
        problem = f"this rule holds over {MOST_VALUES:,} values. Split it"
        return Rule(name, place, RuleSettings(), ()), [((), problem)]
    context = {"folder": folder}
    assertions, problems = registry.parse(body, context, RuleSettings.own_keys())
    own = {
        k: v
        for k, v in body.items()
        if normalise_key(k) in RuleSettings.own_keys() and v is not None
    }
    try:
        settings = RuleSettings.model_validate(own, context=context)
    except ValidationError as error:
        settings = RuleSettings()
        problems += problems_of(error)
    if settings.holds not in (1, AS_BASELINE) and any(a.needs_baseline for a in assertions):
        problem = (
            "a baseline is compared over all runs together, so a share of runs has no meaning "
            "for it. Remove `holds`, or give the comparison a rule of its own"
        )
        problems.append((("holds",), problem))
    return Rule(name, place, settings, assertions), problems


def _size(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(_size, value)) if isinstance(value, list) else 1


def rules_under(file: YamlFile, location: Location, bodies: Any) -> list[tuple[Location, Rule]]:
    if not isinstance(bodies, dict) or not bodies:
        file.complain(location, f"no rules here: {_SHAPE}.")
        return []
    rules = []
    for name, body in bodies.items():
        here = (*location, name)
        place = f"{file.path}:{file.line(here)}"
        rule, problems = parse_rule(" ".join(name.split()), body, place, file.path.parent)
        complain(file, here, problems, f"in '{one_line(name, 50)}': ")
        rules.append((here, rule))
    return rules


def complain(
    file: YamlFile, under: Location, problems: Iterable[Problem], opening: str = ""
) -> None:
    for location, message in problems:
        stop = "" if message.endswith(("?", ".")) else "."
        file.complain((*under, *location), opening + message + stop)


def _rules_in(file: YamlFile) -> list[tuple[Location, Rule]]:
    keys = {normalise_key(key): key for key in file.data} if isinstance(file.data, dict) else {}
    for marks, advice in _OTHER_FILES.items():
        if keys.keys() >= set(marks):
            file.complain((), advice)
            return []
    if "rules" not in keys:
        file.complain((), f"no `rules:` key: {_SHAPE}.")
        return []
    _, problems = normalise_keys(file.data, ["rules"])
    complain(file, (), [problem for problem in problems if problem[0] != (keys["rules"],)])
    return rules_under(file, (keys["rules"],), file.data[keys["rules"]])


def _files(paths: Iterable[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in paths:
        found, exists = [path], os.path.exists(path)  # noqa: PTH110 (Path's raises on a long name)
        if exists and path.is_dir():
            found = [
                file
                for file in sorted(path.rglob("*"))
                if file.suffix.lower() in (".yaml", ".yml") and not file.name.startswith(".")
            ]
        if not (found and exists):
            absent = "holds no .yaml file" if exists else "does not exist"
            raise CrewtraceError(
                f"{path} {absent}. Name a rule file or a folder of them, "
                "or write starter rules with `crewtrace init`."
            )
        files |= {file.resolve(): file for file in found}
    return list(files.values())
