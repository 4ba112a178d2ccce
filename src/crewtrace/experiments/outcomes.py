"""Tells, for each finished repeat of a case, which of some rules it kept."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean

from crewtrace.compare import bands, intervals
from crewtrace.compare.snapshot import Snapshot
from crewtrace.evaluation.measures import measure_name
from crewtrace.evaluation.results import Results, RuleResults, State, Unit, evaluate
from crewtrace.integrations.judge_client import connect
from crewtrace.judges.session import with_judges
from crewtrace.model.case_results import RUNS_TO_ITS_END
from crewtrace.rules.judge_question import Judge
from crewtrace.rules.plan import Plan
from crewtrace.rules.rule import Rule
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.suites.harness import Harness
from crewtrace.suites.job import EndedJob
from crewtrace.suites.suite_check import crash_message

Outcome = Mapping[str, bool | None]  # by rule, for those that applied. None is undecided


def of(
    harness: Harness,
    jobs: Sequence[EndedJob],
    rules: Sequence[Rule],
    baseline: Snapshot | None = None,
) -> list[Outcome]:
    """Judge each job alone. A band holds if the job's own figure is inside it."""
    cases = {job.case for job in jobs}
    own = [rule for rule in rules if rule.case is None or rule.case in cases]
    run_ids = [run for job in jobs for run in job.run_ids]

    def judged(db: Store, judge: Judge) -> list[Outcome]:
        results = evaluate(Plan.of(db, Selection().among(run_ids), judge), own)
        return [_of_job(job, results, baseline) for job in jobs]

    found = with_judges(harness.store, connect, judged) if run_ids and own else [{}] * len(jobs)
    return [
        {RUNS_TO_ITS_END: None if job.is_undecided else False}
        if crash_message(harness.suite.cases[job.case], job)
        else {RUNS_TO_ITS_END: True, **outcome}
        for job, outcome in zip(jobs, found, strict=True)
    ]


def overall(held: Sequence[bool | None]) -> bool | None:
    return False if False in held else None if None in held else True


def _of_job(job: EndedJob, results: Results, baseline: Snapshot | None) -> Outcome:
    units = [unit for unit in results.units_by_case.get(job.case, ()) if unit.run_id in job.run_ids]
    if not units:
        return {RUNS_TO_ITS_END: None}
    outcome = {}
    for each in (each for each in results.rules if each.rule.case in (None, job.case)):
        if states := set(map(each.state, units)) - {State.NOT_APPLICABLE}:
            held = [None if state is State.UNKNOWN else state is State.HELD for state in states]
            held += _in_bands(each, results, units, baseline) if baseline else []
            outcome[each.rule.name] = overall(held)
    return outcome


def _in_bands(
    own: RuleResults, results: Results, units: Sequence[Unit], baseline: Snapshot
) -> list[bool | None]:
    held: list[bool | None] = []
    for relative in own.bands:
        measure = measure_name(own.rule, relative.key)
        usual = intervals.samples(baseline, measure).get(units[0].case)
        for value in results.measurements(units)[measure]:
            if usual and value is None:
                held.append(None)
            elif usual and isinstance(value, int | float):
                held.append(bands.is_inside(fmean(usual), value, relative.band))
    return held
