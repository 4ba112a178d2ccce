"""Collects a golden set as one test for each case."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from crewtrace.errors import CrewtraceError
from crewtrace.model.case_results import CaseResult
from crewtrace.pytest_plugin import recording_paths
from crewtrace.pytest_plugin.once import Once
from crewtrace.rules.rule import AS_BASELINE
from crewtrace.store.location import locate
from crewtrace.suites import loader, suite_check
from crewtrace.suites.job import Recordings
from crewtrace.suites.one_case import run_case
from crewtrace.suites.pool import Pool
from crewtrace.suites.suite import Suite
from crewtrace.text import listing, one_line


def may_be_suite(path: Path) -> bool:
    """Tell whether a file is a suite, even a broken one. Other plugins read YAML files too."""
    has_key = re.search(rb"(?im)^(?:\xef\xbb\xbf)?(?:target|cases) *:", path.read_bytes())
    return bool(has_key) or loader.is_suite(path)


class SuiteFile(pytest.File):
    suite: Suite
    _pool: Pool | None = None

    def collect(self) -> Iterator[pytest.Item]:
        try:
            self.suite = loader.load(self.path)
        except CrewtraceError as error:
            raise self.CollectError(str(error)) from None
        for text in self.suite.warnings:
            self.warn(pytest.PytestWarning(text))
        self._recordings = self._chosen_recordings()
        self._project_store = str(locate())  # before any test changes the folder
        for name in self.suite.cases:
            yield self._item(name, self._test_of(name))
        if unchecked := [
            one_line(rule.name, 40)
            for rule in self.suite.all_rules
            if rule.settings.holds == AS_BASELINE or any(a.needs_baseline for a in rule.assertions)
        ]:
            reason = f"only `crewtrace test --baseline` compares {listing(unchecked)}"
            item = self._item("(against the baseline)", lambda: None)
            item.add_marker(pytest.mark.skip(reason))
            yield item

    def teardown(self) -> None:
        if self._pool:
            self._pool.close()

    def _item(self, name: str, test: Callable[..., None]) -> pytest.Item:
        return CaseItem.from_parent(self, name=name, originalname=name, callobj=test)

    def _test_of(self, name: str) -> Callable[..., None]:
        runs = 0

        def test(tmp_path_factory: pytest.TempPathFactory) -> None:
            nonlocal runs
            runs += 1
            try:
                result = self._result(name, tmp_path_factory, afresh=runs > 1)
            except CrewtraceError as error:
                raise pytest.fail.Exception(str(error), pytrace=False) from None
            for text in result.warnings:
                warnings.warn(pytest.PytestWarning(text), stacklevel=1)
            if result.verdict == "skipped" and self._shows_all_required(name):
                raise pytest.skip.Exception(result.message, _use_item_location=True)
            if result.verdict != "pass":
                pytest.fail(f"{result.verdict.upper()}  {result.message}", pytrace=False)

        return test

    def _shows_all_required(self, name: str) -> bool:
        """Tell whether all that a case requires is selected.

        If not, a skip could hide a failure.
        """
        chosen = {item.name for item in self.session.items if item.path == self.path}
        return self.suite.with_required({name}).cases.keys() <= chosen

    def _result(self, name: str, temp: pytest.TempPathFactory, afresh: bool = False) -> CaseResult:
        """Return a case's result, having run what it requires, even if that was deselected."""
        once = Once(temp, is_shared=hasattr(self.config, "workerinput"))
        for case in self.suite.with_required({name}).cases.values():
            key = f"{self.path}::{case.name}"
            earlier = (once.known(f"{self.path}::{each}") for each in case.requires)
            unmet = next((each for each in earlier if each.verdict != "pass"), None)
            with once.alone(key) as is_new:
                if unmet:
                    reason = suite_check.why_skipped(unmet.name, unmet.verdict)
                    once.keep(key, CaseResult(name=case.name, verdict="skipped", reasons=(reason,)))
                elif is_new or (afresh and case.name == name):
                    once.keep(key, self._run(case.name, temp.mktemp("crewtrace")))
        return once.known(f"{self.path}::{name}")

    def _run(self, name: str, store: Path) -> CaseResult:
        self._pool = self._pool or Pool(
            self.suite.target, self.path.parent, str(store), self._recordings, 1
        )
        return run_case(
            self.suite,
            name,
            store,
            self._recordings,
            pool=self._pool,
            earlier_runs=self._project_store,
        )

    def _chosen_recordings(self) -> Recordings | None:
        mode, named = recording_paths.mode(self.config), self.config.option.crewtrace_recordings
        folder = recording_paths.folder_for(self.path)
        if named:
            folder = self.config.invocation_params.dir / Path(named).expanduser()
        if mode == "live" or not (mode or named or folder.is_dir()):
            return None
        return Recordings(
            folder, "record" if mode == "record" else "replay", recording_paths.RECORD_FLAG
        )


class CaseItem(pytest.Function):
    """A case as a test function, so that the autouse fixtures of a conftest.py apply to it."""

    def reportinfo(self) -> tuple[os.PathLike[str] | str, int | None, str]:
        suite: Any = self.parent
        case = suite.suite.cases.get(self.name)
        file, _, line = case.place.rpartition(":") if case else (self.path, "", "1")
        return Path(file).absolute(), int(line) - 1, self.name
