"""Checks the runs that a suite made, and tells the evaluation what became of each case."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

from crewtrace.compare.check import CheckRequest, check_store
from crewtrace.evaluation.cases import CaseRuns, Crash, SuiteRuns, decide_cases
from crewtrace.integrations.judge_client import connect
from crewtrace.judges.session import answers_in
from crewtrace.model.case_results import CaseResult, SuiteReport, Untaken
from crewtrace.model.overview import Overview
from crewtrace.model.results import Report, Violation
from crewtrace.model.run import Run
from crewtrace.rules.rule import Rule
from crewtrace.store.database import NoStore, reading
from crewtrace.store.runs import find
from crewtrace.store.selection import Selection
from crewtrace.suites import branches
from crewtrace.suites.attempt import Attempt, Recordings
from crewtrace.suites.spend_limit import Stop
from crewtrace.suites.suite import Case, Suite
from crewtrace.text import count, one_line


@dataclass
class SuiteProgress:
    """What became of the cases, before any rule is checked."""

    experiment: str
    repeat: int
    attempts: list[Attempt] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # case -> why
    stopped: Stop | None = None

    @property
    def run_ids(self) -> tuple[str, ...]:
        return tuple(run for attempt in self.attempts for run in attempt.run_ids)

    def finished(self) -> set[str]:
        repeats = Counter(attempt.case for attempt in self.attempts)
        return {case for case, done in repeats.items() if done == self.repeat}


def trouble_of(case: Case, attempt: Attempt) -> str | None:
    if attempt.trouble and not (attempt.trouble.is_raised and case.expects_an_error):
        return attempt.trouble.message
    return None if attempt.run_ids else "no run was recorded. Try `crewtrace doctor`"


def why_skipped(required: str, verdict: str) -> str:
    ending = {"fail": "failed", "skipped": "was skipped"}.get(verdict, f"is {verdict}")
    return f"it requires '{one_line(required)}', which {ending}"


def judges_kept(recordings: Recordings | None) -> AbstractContextManager[None]:
    return answers_in(recordings.judges, replay=recordings.replay) if recordings else nullcontext()


def alone(
    part: Suite,
    outcome: SuiteProgress,
    store: str,
    recordings: Recordings | None,
    strict: bool = False,
) -> dict[str, CaseResult]:
    """Verdicts before the rest has run. Baselines are compared over all cases, so they wait."""
    own = replace(outcome, attempts=[each for each in outcome.attempts if each.case in part.cases])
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
    outcome: SuiteProgress,
    store: str | None,
    *,
    baseline: str | None = None,
    strict: bool = False,
    is_wanted: Callable[[str], bool] | None = None,
) -> tuple[SuiteReport, Overview]:
    attempts = defaultdict(list)
    for attempt in sorted(outcome.attempts, key=lambda each: each.repeat):
        attempts[attempt.case].append(attempt)
    runs, untaken = _stored(store, outcome.run_ids)
    checked, overview = Report(verdict="undecided", runs=0, rules=()), Overview()
    if runs:
        own = (
            rule for name, case in suite.cases.items() if name in attempts for rule in case.rules
        )
        request = CheckRequest(
            [*suite.rules, *own],
            baseline=baseline,
            strict=strict,
            is_wanted=is_wanted,
            with_overview=True,
        )
        checked, overview = check_store(request, store, Selection(runs=tuple(runs)), connect)
    ran = SuiteRuns(
        source=str(suite.path),
        experiment=outcome.experiment,
        cases=[_case(case, outcome, attempts[name], runs) for name, case in suite.cases.items()],
        stopped=_why_stopped(suite, outcome),
        is_spend_unknown=bool(outcome.stopped and outcome.stopped.is_blind),
    )
    report, overview = decide_cases(ran, checked, overview, store)
    return replace(report, untaken=untaken), overview


def _stored(store: str | None, ids: Sequence[str]) -> tuple[dict[str, Run], tuple[Untaken, ...]]:
    try:
        with reading(store) as db:
            runs = find(db, Selection().among(ids))
            return {run.run_id: run for run in runs}, branches.untaken(db, runs)
    except NoStore:
        return {}, ()


def _case(
    case: Case, outcome: SuiteProgress, attempts: Sequence[Attempt], runs: Mapping[str, Run]
) -> CaseRuns:
    stopped = outcome.stopped.reason if outcome.stopped else ""
    if not attempts:
        reason = outcome.skipped.get(case.name) or f"it was not run: {stopped}"
        return CaseRuns(name=case.name, source=case.place, skipped=reason)
    run_ids = tuple(run for attempt in attempts for run in attempt.run_ids if run in runs)
    short = f"only {len(attempts):,} of {count(outcome.repeat, 'repeat')} ran: {stopped}"
    return CaseRuns(
        name=case.name,
        source=case.place,
        rules=tuple(rule.name for rule in case.rules),
        run_ids=run_ids,
        duration_s=sum(runs[run].duration_s for run in run_ids) if run_ids else None,
        crashes=list(_crashes(case, attempts, runs, outcome.repeat)),
        cut_short=short if len(attempts) < outcome.repeat else None,
    )


def _crashes(
    case: Case, attempts: Sequence[Attempt], runs: Mapping[str, Run], repeats: int
) -> Iterator[Crash]:
    for attempt in attempts:
        trouble = trouble_of(case, attempt)
        if not trouble and not set(attempt.run_ids) <= runs.keys():
            trouble = "its run did not reach the store. Try `crewtrace doctor`"
        elif not trouble and any(runs[run].case_id != case.name for run in attempt.run_ids):
            trouble = "the target filed its run under another case. Remove its own `label(case=)`"
        if trouble:
            message = f"repeat {attempt.repeat}: {trouble}" if repeats > 1 else trouble
            yield Crash(message, _violation(attempt, message, runs))


def _violation(attempt: Attempt, message: str, runs: Mapping[str, Run]) -> Violation | None:
    if not (stored := [runs[run] for run in attempt.run_ids if run in runs]):
        return None
    run_id, trace_id, top = stored[-1].run_id, stored[-1].trace_id, stored[-1].root_span_id
    return Violation(
        run_id=run_id, trace_id=trace_id, span_id=top, case=attempt.case, message=message
    )


def _why_stopped(suite: Suite, outcome: SuiteProgress) -> str | None:
    if outcome.stopped is None:
        return None
    unrun = len(suite.cases) - len(outcome.finished()) - len(outcome.skipped)
    rest = f". {count(unrun, 'case')} did not finish; --resume goes on from here" if unrun else ""
    return f"{outcome.stopped.reason}{rest}"
