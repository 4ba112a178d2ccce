"""Defines what the `crew_trace` fixture gives a test."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from crewtrace.compare import check
from crewtrace.errors import CrewtraceError
from crewtrace.integrations.judge_client import connect
from crewtrace.model.overview import NO_CASE
from crewtrace.model.results import Report
from crewtrace.report import terminal
from crewtrace.rules import loader
from crewtrace.rules.rule import Rule
from crewtrace.store import runs
from crewtrace.store.database import reading, writing
from crewtrace.store.location import locate
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.store.user_query import run_query
from crewtrace.text import one_line
from crewtrace.yaml_file import raise_problems

_WIDTH = 80

Rules = str | os.PathLike[str] | Mapping[str, Mapping[str, Any]]


class CrewTrace:
    def __init__(self, store: Path) -> None:
        self.store = store

    def expect(
        self,
        *rules: Rules,
        baseline: str | os.PathLike[str] | None = None,
        strict: bool = False,
        **keys: Any,
    ) -> Report:
        """Assert rules on every run so far. Anything but a pass fails, undecided included.

        `rules` are files, folders, or dicts from a rule's name to its keys. Keywords are one more.
        """
        __tracebackhide__ = True
        try:
            loaded = _loaded(rules, keys)
            with self._reading() as db:
                cases = {run.case_id or NO_CASE for run in runs.find(db, Selection())}
            request = check.CheckRequest(
                loaded,
                every_experiment=True,
                baseline=None if baseline is None else os.fspath(baseline),
                strict=strict,
                is_wanted=None if baseline is None else cases.__contains__,
            )
            report, _ = check.check_store(request, self.store, Selection(), connect)
        except CrewtraceError as error:
            raise CrewtraceError(str(error)) from None
        if not cases:
            raise AssertionError("no crew, Flow or agent has run in this test. Kick one off first.")
        if not report.passed:
            raise AssertionError(terminal.plain(terminal.lines(report, str(self.store), _WIDTH)))
        return report

    def sql(self, query: str) -> list[dict[str, Any]]:
        """Return the rows that `crewtrace sql --format json` would print."""
        with self._reading() as db:
            return run_query(db, query, Selection(), as_json=True).objects()

    def _reading(self) -> AbstractContextManager[Store]:
        if not locate(self.store).exists():
            with writing(self.store):  # nothing has run, so the views are empty
                pass
        return reading(self.store)


def _loaded(given: tuple[Rules, ...], keys: Mapping[str, Any]) -> list[Rule]:
    if not (any(given) or keys) or not all(
        isinstance(r, str | os.PathLike | Mapping) for r in given
    ):
        raise CrewtraceError('expect() needs a rule, such as expect(calls="search") or "rules/".')
    paths = [os.fspath(each) for each in given if not isinstance(each, Mapping)]
    bodies = [pair for each in given if isinstance(each, Mapping) for pair in each.items()]
    if keys:
        own = {key.removesuffix("_"): value for key, value in keys.items()}  # `not_`
        name = ", ".join(f"{k}: {getattr(v, '__name__', v)}" for k, v in own.items())
        bodies.append((one_line(name, 60), own))
    rules = {rule.name: rule for rule in (loader.load(paths) if paths else [])}
    problems = []
    for name, body in bodies:
        rule, found = loader.parse_rule(str(name), _as_in_yaml(body), "expect()", Path())
        if rule.name in rules:
            found = [*found, ((), "another rule has this name. Rename one")]
        rules[rule.name] = rule
        for location, message in found:
            at = f", at {one_line('.'.join(map(str, location)))}" if location else ""
            problems.append(f"in '{one_line(rule.name, 60)}'{at}: {message}")
    raise_problems(problems)
    return list(rules.values())


def _as_in_yaml(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _as_in_yaml(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_in_yaml, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
