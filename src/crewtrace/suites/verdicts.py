"""Checks the runs that a suite made, and says what that means for each case."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from crewtrace.compare import check
from crewtrace.compare.sources import is_among
from crewtrace.evaluation.overview import Overview
from crewtrace.judges.session import answers_in
from crewtrace.model.case_results import RUNS_TO_ITS_END, CaseResult, SuiteReport, Untaken
from crewtrace.model.results import Report, RuleResult, Verdict, Violation, worst
from crewtrace.report.phrases import show_command, whereabouts
from crewtrace.rules.plan import Row
from crewtrace.rules.rule import AS_BASELINE, Rule
from crewtrace.store.database import NoStore, reading
from crewtrace.store.selection import Selection
from crewtrace.suites import branches
from crewtrace.suites.attempt import Attempt, Recordings
from crewtrace.suites.spend_limit import Stop
from crewtrace.suites.suite import Case, Suite
from crewtrace.text import count, one_line

_MOST_FINDINGS = 3  # for one rule in one case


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


class _Finding(NamedTuple):
    verdict: Verdict
    reason: str
    is_tolerated: bool = False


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
        report, _ = judge(without_baseline(part), own, store, strict=strict)
    return {case.name: case for case in report.cases}


def without_baseline(suite: Suite) -> Suite:
    cases = {n: replace(case, rules=_run_by_run(case.rules)) for n, case in suite.cases.items()}
    return replace(suite, rules=_run_by_run(suite.rules), cases=cases)


def _run_by_run(rules: Sequence[Rule]) -> tuple[Rule, ...]:
    """A rule that need only hold as often as before is shown, and blocks nothing."""
    return tuple(
        replace(
            rule,
            assertions=assertions,
            settings=rule.settings.model_copy(update={"holds": 1.0, "severity": "warn"})
            if rule.settings.holds == AS_BASELINE
            else rule.settings,
        )
        for rule in rules
        if (assertions := tuple(each for each in rule.assertions if not each.needs_baseline))
    )


def judge(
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
    ran = [case for case in suite.cases.values() if case.name in attempts]
    rules = [*suite.rules, *(rule for case in ran for rule in case.rules)]
    checked, overview = Report(verdict="undecided", runs=0, rules=()), Overview({}, {}, {})
    if runs:  # a selection of no ids would be every run in the store
        request = check.CheckRequest(
            rules, baseline=baseline, strict=strict, is_wanted=is_wanted, with_overview=True
        )
        checked, overview = check.judge(request, store, Selection(runs=tuple(runs)))
    troubles = {c.name: list(_troubles(c, attempts[c.name], runs, outcome.repeat)) for c in ran}
    findings = _findings(rules, checked.rules, overview, store)
    # What rules say of a run that broke off follows from that, and would bury the cause.
    findings |= {
        name: [_broken_off(attempt, message, runs, store) for attempt, message in own]
        for name, own in troubles.items()
        if own
    }
    cases = tuple(
        _case(case, outcome, attempts[case.name], findings[case.name], runs)
        for case in suite.cases.values()
    )
    results = (_ending(suite, troubles, runs), *checked.rules)
    verdict, messages = _overall(results, cases, outcome)
    # With no rule of their own, cases have still been held to running to their end.
    messages += [m for m in checked.messages if checked.rules]
    if checked.rules and checked.verdict == "undecided" and verdict == "pass":
        verdict = "undecided"
    fields: dict[str, Any] = vars(checked) | {
        "verdict": verdict,
        "rules": results,
        "messages": tuple(messages),
    }
    fields["selection"] = f"runs of experiment {one_line(outcome.experiment)}"
    report = SuiteReport(**fields, experiment=outcome.experiment, cases=cases, untaken=untaken)
    return report, overview


def _stored(store: str | None, ids: Sequence[str]) -> tuple[dict[str, Row], tuple[Untaken, ...]]:
    try:
        with reading(store) as db:
            runs = db.dicts(
                "SELECT run_id, trace_id, root_span_id, case_id, status, error, "
                f"(end_ns - start_ns) / 1e9 AS duration_s FROM stored_runs WHERE {is_among(ids)}"
            )
            return {run["run_id"]: run for run in runs}, branches.untaken(db, ids)
    except NoStore:
        return {}, ()


def _troubles(
    case: Case, attempts: Sequence[Attempt], runs: Mapping[str, Row], repeats: int
) -> Iterator[tuple[Attempt, str]]:
    for attempt in attempts:
        trouble = trouble_of(case, attempt)
        if not trouble and not set(attempt.run_ids) <= runs.keys():
            trouble = "its run did not reach the store. Try `crewtrace doctor`"
        elif not trouble and any(runs[run]["case_id"] != case.name for run in attempt.run_ids):
            trouble = "the target filed its run under another case. Remove its own `label(case=)`"
        if trouble:
            yield attempt, f"repeat {attempt.repeat}: {trouble}" if repeats > 1 else trouble


def _violation(attempt: Attempt, message: str, runs: Mapping[str, Row]) -> Violation | None:
    if not (stored := [runs[run] for run in attempt.run_ids if run in runs]):
        return None
    ids = {key: stored[-1][key] for key in ("run_id", "trace_id")}
    return Violation(**ids, span_id=stored[-1]["root_span_id"], case=attempt.case, message=message)


def _broken_off(
    attempt: Attempt, message: str, runs: Mapping[str, Row], store: str | None
) -> _Finding:
    violation = _violation(attempt, message, runs)
    whole_run = violation and show_command(replace(violation, span_id=None), store)
    return _Finding("fail", f"{message}\n  {whole_run}" if whole_run else message)


def _ending(
    suite: Suite, troubles: Mapping[str, list[tuple[Attempt, str]]], runs: Mapping[str, Row]
) -> RuleResult:
    violations, messages = [], []
    for case, own in troubles.items():
        for attempt, message in own:
            if violation := _violation(attempt, message, runs):
                violations.append(violation)
            else:
                messages.append(f"case {one_line(case)}: {message}")
    return RuleResult(
        name=RUNS_TO_ITS_END,
        severity="error",
        verdict="fail" if violations or messages else "pass" if runs else "undecided",
        applied=len(runs) + len(messages),
        violated=len(violations) + len(messages),
        undecided=0,
        violations=tuple(violations),
        messages=tuple(messages),
        source=str(suite.path),
    )


def _findings(
    rules: Sequence[Rule], results: Sequence[RuleResult], overview: Overview, store: str | None
) -> dict[str, list[_Finding]]:
    found: dict[str, list[_Finding]] = defaultdict(list)
    by_name = {rule.name: rule for rule in rules}
    triggered = {by_name[result.name].case for result in results if result.applied}
    for result in results:
        rule = by_name[result.name]
        if result.severity == "warn":
            continue
        title = "expect" if rule.case else result.name
        general = "; ".join([*result.messages, *(each.message for each in result.comparisons)])
        broken, doubted = _told(title, result.violations, store), _told(title, result.doubts, store)
        if rule.case:
            idle = result.verdict == "untriggered" and rule.case not in triggered
            verdict: Verdict = "undecided" if idle else result.verdict
            if verdict in ("fail", "undecided"):
                reasons = [*broken[rule.case], *doubted[rule.case]]
                reasons += [f"{title}: {general}"] if general else []
                found[rule.case] += [_Finding(verdict, reason) for reason in reasons or [title]]
            continue
        for case in overview.tallies.get(result.name, ()):
            found[case] += [_Finding("fail", r, result.verdict == "pass") for r in broken[case]]
            found[case] += [
                _Finding("undecided", r, result.verdict == "pass") for r in doubted[case]
            ]
            if result.verdict == "undecided" and not (result.doubts or broken[case]):
                found[case].append(_Finding("undecided", f"{title}: {general}"))
    return found


def _told(title: str, violations: Sequence[Violation], store: str | None) -> dict[str, list[str]]:
    by_case: dict[str, list[Violation]] = defaultdict(list)
    for violation in violations:
        by_case[violation.case or ""].append(violation)
    told: dict[str, list[str]] = defaultdict(list)
    for case, own in by_case.items():
        for each in own[:_MOST_FINDINGS]:
            where = whereabouts(replace(each, case=None))
            where = f" ({where})" if where else ""
            told[case].append(f"{title}: {each.message}{where}\n  {show_command(each, store)}")
        if len(own) > _MOST_FINDINGS:
            told[case].append(f"{title}: and {len(own) - _MOST_FINDINGS:,} more")
    return told


def _case(
    case: Case,
    outcome: SuiteProgress,
    attempts: Sequence[Attempt],
    findings: Sequence[_Finding],
    runs: Mapping[str, Row],
) -> CaseResult:
    stopped = outcome.stopped.reason if outcome.stopped else ""
    if not attempts:
        reason = outcome.skipped.get(case.name) or f"it was not run: {stopped}"
        return CaseResult(name=case.name, verdict="skipped", reasons=(reason,), source=case.place)
    if len(attempts) < outcome.repeat:
        short = f"only {len(attempts):,} of {count(outcome.repeat, 'repeat')} ran: {stopped}"
        findings = [*findings, _Finding("undecided", short)]
    verdict = worst(each.verdict for each in findings)
    run_ids = tuple(run for attempt in attempts for run in attempt.run_ids if run in runs)
    return CaseResult(
        name=case.name,
        verdict="pass" if verdict == "untriggered" else verdict,
        reasons=tuple(dict.fromkeys(each.reason for each in findings)),
        run_ids=run_ids,
        tolerated=bool(findings) and all(each.is_tolerated for each in findings),
        duration_s=sum(runs[run]["duration_s"] for run in run_ids) if run_ids else None,
        source=case.place,
        rules=tuple(rule.name for rule in case.rules),
    )


def _overall(
    results: Sequence[RuleResult], cases: Sequence[CaseResult], outcome: SuiteProgress
) -> tuple[Verdict, list[str]]:
    verdicts: list[Verdict] = [each.verdict for each in results if each.severity == "error"]
    verdicts += [
        "undecided" if case.verdict == "skipped" else case.verdict
        for case in cases
        if not case.tolerated
    ]
    messages = []
    if stop := outcome.stopped:
        unrun = len(cases) - len(outcome.finished()) - len(outcome.skipped)
        rest = (
            f". {count(unrun, 'case')} did not finish; --resume goes on from here" if unrun else ""
        )
        messages.append(f"{stop.reason}{rest}")
        verdicts += ["undecided"] if stop.is_blind else []
    return worst(verdicts), messages
