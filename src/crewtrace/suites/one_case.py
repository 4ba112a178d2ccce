"""Runs and checks one case on its own, as a test framework needs."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from crewtrace.model.case_results import CaseResult
from crewtrace.store.location import locate
from crewtrace.suites import kickoff, suite_check, target
from crewtrace.suites.harness import new_experiment
from crewtrace.suites.job import EndedJob, Job, Recordings
from crewtrace.suites.pool import Pool
from crewtrace.suites.stored_outputs import resolved
from crewtrace.suites.suite import Suite
from crewtrace.testing.own_store import refuse_bad_settings, traced_into

_TICK_S = 0.1


def run_case(
    suite: Suite,
    name: str,
    store: str | Path,
    recordings: Recordings | None = None,
    *,
    pool: Pool | None = None,
    earlier_runs: str | Path | None = None,
) -> CaseResult:
    """Run a case here, or in `pool` if it has a time limit. Bad input raises CrewtraceError.

    `earlier_runs` is the store that `given` reads, if it is another. `requires` is the caller's
    to keep. Comparisons with a baseline need the whole suite, and are left out.
    """
    refuse_bad_settings()
    case, place = suite.cases[name], str(locate(store))
    setup = resolved(case, str(earlier_runs or place))
    with tempfile.TemporaryDirectory(prefix="crewtrace-") as folder:
        notes = Path(folder, "notes")
        job = Job(name, 1, setup, new_experiment(), place, recordings, notes, case.raw_name)
        ended_job = (
            _in_pool(pool, job, case.timeout_s) if pool and case.timeout_s else _here(suite, job)
        )
    if recordings:
        recordings.drop_repeats_after(name, 1)
    progress = suite_check.SuiteProgress(job.experiment, 1, [ended_job])
    return suite_check.alone(replace(suite, cases={name: case}), progress, place, recordings)[name]


def _here(suite: Suite, job: Job) -> EndedJob:
    job.notes.touch()
    with traced_into(job.store):
        loaded = target.load(suite.target, suite.path.parent, job.store, job.recordings)
        with target.borrowed(loaded) as found:
            job_error = kickoff.perform(found, job)
    return job.ended(job_error)


def _in_pool(pool: Pool, job: Job, timeout_s: float) -> EndedJob:
    try:
        while not pool.offer(job, timeout_s, waiting=1):
            pool.ended(_TICK_S)
        while not (ended := pool.ended(_TICK_S)):
            pass
    except BaseException:
        pool.close()
        raise
    return ended[0]
