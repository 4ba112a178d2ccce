"""One case, run and checked in this process: what a test framework needs."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from crewtrace.capture.lifecycle import uninstrument
from crewtrace.rules.case_results import CaseResult
from crewtrace.store.location import locate
from crewtrace.suites import performing, target, verdicts
from crewtrace.suites.attempt import Attempt, Job, Recordings
from crewtrace.suites.runner import new_experiment
from crewtrace.suites.stored_outputs import resolved
from crewtrace.suites.suite import Suite


def run_case(
    suite: Suite, name: str, store: str | Path, recordings: Recordings | None = None
) -> CaseResult:
    """Capture is on for the call, and off after it. Bad input raises CrewtraceError.

    `requires` and `timeout` are the caller's to keep. Comparisons with a baseline need the whole
    suite, and are left out.
    """
    case, place = suite.cases[name], str(locate(store))
    is_replay = bool(recordings and recordings.replay)
    with tempfile.TemporaryDirectory(prefix="crewtrace-") as folder:
        job = Job(
            name,
            1,
            resolved(case, place),
            new_experiment(),
            place,
            recordings,
            Path(folder, "notes"),
        )
        job.notes.touch()
        try:
            with target.borrowed(
                target.load(suite.target, suite.path.parent, place, is_replay)
            ) as found:
                trouble = performing.perform(found, job)
        finally:
            uninstrument()
        attempt = Attempt(name, 1, job.run_ids(), trouble)
    outcome = verdicts.Outcome(job.experiment, 1, [attempt])
    return verdicts.alone(replace(suite, cases={name: case}), outcome, place, recordings)[name]
