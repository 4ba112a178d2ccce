"""Checks the runs that a suite made, and tells the evaluation what became of each case."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

from crewtrace.compare.check import CheckRequest, check_store
from crewtrace.compare.snapshot import Snapshot
from crewtrace.evaluation.cases import CaseRuns, Crash, SuiteRuns, decide_cases
from crewtrace.evaluation.repeats import Look
from crewtrace.integrations.judge_client import connect
from crewtrace.judges.session import answers_in
from crewtrace.model.case_results import CaseResult, ReuseTotals, SuiteReport, Untaken
from crewtrace.model.overview import Overview
from crewtrace.model.results import Report, Violation
from crewtrace.model.run import Run
from crewtrace.rules.rule import Rule
from crewtrace.store.database import NoStore, reading
from crewtrace.store.runs import find
from crewtrace.store.selection import Selection
from crewtrace.store.spans import reuse_totals
from crewtrace.suites import branches
from crewtrace.suites.job import EndedJob, Recordings
from crewtrace.suites.spend_limit import Stop
from crewtrace.suites.suite import Case, Suite, turn_of
from crewtrace.text import count, one_line


@dataclass
class SuiteProgress:
    """The finished repeats and skipped cases of a suite, before any rule is checked."""

    experiment: str
    repeat: int  # of every case, to begin with
    ended_jobs: list[EndedJob] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # case -> why
    stopped: Stop | None = None
    added: Counter[str] = field(default_factory=Counter)  # repeats, by `--repeat auto`
    is_reusing: bool = False

    @property
    def run_ids(self) -> tuple[str, ...]:
        """The runs to judge. Half a conversation would break rules that the rest might keep."""
        whole = (each for each in self.ended_jobs if not each.is_undecided)
        return tuple(run for ended_job in whole for run in ended_job.run_ids)

    def repeats(self, case: str) -> int:
        return self.repeat + self.added[case]

    def finished(self) -> set[str]:
        repeats = Counter(ended_job.case for ended_job in self.ended_jobs)
        return {case for case, done in repeats.items() if done == self.repeats(case)}


def crash_message(case: Case, ended_job: EndedJob) -> str | None:
    if ended_job.job_error and not (ended_job.job_error.is_raised and case.expects_an_error):
        return ended_job.job_error.message
    return None if ended_job.run_ids else "no run was recorded. Try `crewtrace doctor`"


def why_skipped(required: str, verdict: str) -> str:
    ending = {"fail": "failed", "skipped": "was skipped"}.get(verdict, f"is {verdict}")
    return f"it requires '{one_line(required)}', which {ending}"


def judges_kept(recordings: Recordings | None) -> AbstractContextManager[None]:
    return answers_in(recordings.judges, recordings.mode) if recordings else nullcontext()


def alone(
    part: Suite,
    progress: SuiteProgress,
    store: str,
    recordings: Recordings | None,
    strict: bool = False,
) -> dict[str, CaseResult]:
    """Decide some cases before the rest have run. Baselines need all cases, and are left out."""
    own = replace(
        progress, ended_jobs=[each for each in progress.ended_jobs if each.case in part.cases]
    )
    with judges_kept(recordings):
        report, _ = check_suite(without_baseline(part), own, store, strict=strict)
    return {case.name: case for case in report.cases}


def without_baseline(suite: Suite) -> Suite:
    cases = {n: replace(case, rules=_run_by_run(case.rules)) for n, case in suite.cases.items()}
    return replace(suite, rules=_run_by_run(suite.rules), cases=cases)


def _run_by_run(rules: Sequence[Rule]) -> tuple[Rule, ...]:
    return tuple(rule.run_by_run() for rule in rules if rule.decides_single_runs)


def check_suite(
    suite: Suite,
    progress: SuiteProgress,
    store: str | None,
    *,
    baseline: str | None = None,
    strict: bool = False,
    is_wanted: Callable[[str], bool] | None = None,
    unpaired: bool = False,
    snapshot: Snapshot | None = None,
    look: Look | None = None,
) -> tuple[SuiteReport, Overview]:
    ended_jobs = defaultdict(list)
    for ended_job in sorted(progress.ended_jobs, key=lambda each: each.repeat):
        ended_jobs[ended_job.case].append(ended_job)
    runs, untaken = _stored(store, progress.run_ids)
    checked, overview = Report(verdict="undecided", runs=0, rules=()), Overview()
    if runs:
        judged = {each.case for each in progress.ended_jobs if not each.is_undecided}
        own = (rule for name, case in suite.cases.items() if name in judged for rule in case.rules)
        request = CheckRequest(
            [*suite.rules, *own],
            baseline=baseline,
            strict=strict,
            is_wanted=is_wanted,
            with_overview=True,
            unpaired=unpaired,
            look=look,
            snapshot=snapshot,
        )
        checked, overview = check_store(request, store, Selection(runs=tuple(runs)), connect)
    ran = SuiteRuns(
        source=str(suite.path),
        experiment=progress.experiment,
        cases=[_case(case, progress, ended_jobs[name], runs) for name, case in suite.cases.items()],
        stopped=_why_stopped(suite, progress),
        is_spend_unknown=bool(progress.stopped and progress.stopped.is_spend_unknown),
    )
    report, overview = decide_cases(ran, checked, overview, store)
    reuse = _reuse(store, runs.values()) if progress.is_reusing else None
    return replace(report, untaken=untaken, reuse=reuse), overview


def _stored(store: str | None, ids: Sequence[str]) -> tuple[dict[str, Run], tuple[Untaken, ...]]:
    try:
        with reading(store) as db:
            runs = find(db, Selection().among(ids))
            return {run.run_id: run for run in runs}, branches.untaken(db, runs)
    except NoStore:
        return {}, ()


def _reuse(store: str | None, runs: Collection[Run]) -> ReuseTotals:
    if not runs:
        return ReuseTotals()
    with reading(store) as db:
        return reuse_totals(db, runs)


def _case(
    case: Case, progress: SuiteProgress, ended_jobs: Sequence[EndedJob], runs: Mapping[str, Run]
) -> CaseRuns:
    stopped = progress.stopped.reason if progress.stopped else ""
    if not ended_jobs:
        reason = progress.skipped.get(case.name) or f"it was not run: {stopped}"
        return CaseRuns(name=case.name, source=case.place, skipped=reason)
    run_ids = tuple(run for ended_job in ended_jobs for run in ended_job.run_ids if run in runs)
    repeats = progress.repeats(case.name)
    short = [crash_message(case, each) for each in ended_jobs if each.is_undecided]
    if len(ended_jobs) < repeats:
        short.append(f"only {len(ended_jobs):,} of {count(repeats, 'repeat')} ran: {stopped}")
    return CaseRuns(
        name=case.name,
        source=case.place,
        rules=tuple(rule.name for rule in case.rules),
        run_ids=run_ids,
        duration_s=sum(runs[run].duration_s for run in run_ids) if run_ids else None,
        crashes=list(_crashes(case, ended_jobs, runs, repeats)),
        warnings=tuple(dict.fromkeys(text for each in ended_jobs for text in each.warnings)),
        turns={rule.name: turn for rule in case.rules if (turn := turn_of(rule))},
        cut_short=short[0] if short else None,
    )


def _crashes(
    case: Case, ended_jobs: Sequence[EndedJob], runs: Mapping[str, Run], repeats: int
) -> Iterator[Crash]:
    for ended_job in (each for each in ended_jobs if not each.is_undecided):
        job_error = crash_message(case, ended_job)
        if not job_error and not set(ended_job.run_ids) <= runs.keys():
            job_error = "its run did not reach the store. Try `crewtrace doctor`"
        elif not job_error and any(runs[run].case_id != case.name for run in ended_job.run_ids):
            job_error = "the target filed its run under another case. Remove its own `label(case=)`"
        if job_error:
            message = f"repeat {ended_job.repeat}: {job_error}" if repeats > 1 else job_error
            yield Crash(message, _violation(ended_job, message, runs))


def _violation(ended_job: EndedJob, message: str, runs: Mapping[str, Run]) -> Violation | None:
    if not (stored := [runs[run] for run in ended_job.run_ids if run in runs]):
        return None
    run_id, trace_id, top = stored[-1].run_id, stored[-1].trace_id, stored[-1].root_span_id
    return Violation(
        run_id=run_id, trace_id=trace_id, span_id=top, case=ended_job.case, message=message
    )


def _why_stopped(suite: Suite, progress: SuiteProgress) -> str | None:
    if progress.stopped is None:
        return None
    unrun = len(suite.cases) - len(progress.finished()) - len(progress.skipped)
    rest = f". {count(unrun, 'case')} did not finish; --resume goes on from here" if unrun else ""
    return f"{progress.stopped.reason}{rest}"
