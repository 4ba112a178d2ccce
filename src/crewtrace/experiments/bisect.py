"""Finds the edits that broke a suite, by putting the baseline's values back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from crewtrace.compare import changes, sources
from crewtrace.compare.snapshot import Snapshot
from crewtrace.errors import CrewtraceError
from crewtrace.experiments import edits, outcomes, survey
from crewtrace.experiments.edits import Undoable
from crewtrace.experiments.search import Edits, Outcomes, Search, runs_needed, smallest_undoing
from crewtrace.integrations.judge_client import connect
from crewtrace.model.case_results import RUNS_TO_ITS_END, SuiteReport
from crewtrace.model.experiment_results import BisectReport, Culprit
from crewtrace.model.variant import Variant
from crewtrace.rules.rule import Rule
from crewtrace.store.selection import Selection
from crewtrace.suites.gate import Gate, run_and_check
from crewtrace.suites.harness import Harness
from crewtrace.suites.job import EndedJob
from crewtrace.suites.runner import Runner
from crewtrace.text import case_name, count, listing, one_line

_ELSEWHERE = "The cause is elsewhere: in code, in data, or in the provider's model."

Broken = Mapping[str, set[str]]  # by case, the rules that held in the baseline and broke today


class _Stopped(Exception):
    """No more evidence can be had."""


def bisect(harness: Harness, gate: Gate) -> BisectReport:
    name = gate.baseline or ""
    rules = [rule for rule in gate.suite.all_rules if rule.settings.severity == "error"]
    baseline = sources.load(name, gate.store, rules, Selection(), connect)
    _require_comparable(baseline, name, gate)
    today, gate = Runner(harness), gate if gate.needs_baseline else replace(gate, baseline=None)
    checked, _ = run_and_check(today, gate.check, harness.options.most_repeats)
    jobs = today.progress.ended_jobs
    found = survey.of(harness, jobs)
    broken = _broken(harness, jobs, rules, baseline, checked)
    report = BisectReport(
        verdict="undecided",
        summary="",
        experiment=harness.experiment,
        runs=harness.finished,
        unmocked_tools=found.unmocked,
        baseline=name,
        broken_cases=tuple(broken),
        broken_rules=tuple(sorted(set().union(*broken.values()))),
    )
    if today.progress.stopped:
        return replace(report, summary=f"The search did not begin: {checked.messages[0]}.")
    if not broken:
        return _without_a_search(report, checked, baseline)
    ran = [case for case in broken if found.definitions(case)]
    undoable, others = edits.between(baseline.profile, found.profile, ran) if ran else ([], [])
    report = replace(
        report,
        edits=tuple(each.edit for each in undoable),
        not_undone=tuple(others),
        messages=tuple(f"{w}." for w in changes.between(baseline.profile, found.profile).warnings),
    )
    what = f"Searching {count(len(undoable), 'edit')} on {count(len(broken), 'broken case')}"
    survey.announce(harness, found, what, runs_needed(len(undoable), len(broken)))
    trials = _Trials(harness, undoable, broken, rules, baseline)
    rate = _usual_rate(baseline, [rule for rule in rules if rule.name in report.broken_rules])
    return _searched(report, Search(len(undoable), trials.run, rate, harness.options.jobs), trials)


class _Trials:
    """Runs the cases that broke, on variants that undo some edits."""

    def __init__(
        self,
        harness: Harness,
        undoable: Sequence[Undoable],
        broken: Broken,
        rules: Sequence[Rule],
        baseline: Snapshot,
    ) -> None:
        self.harness, self._undoable, self._broken = harness, undoable, broken
        self._rules = [rule for rule in rules if any(rule.name in own for own in broken.values())]
        self._baseline = baseline
        self._runners: dict[str, Runner] = {}

    def run(self, undone: Edits, cases: Sequence[str], fresh: bool) -> Outcomes:
        runner = self.runner(undone, fresh)
        jobs = runner.more(cases)
        if stop := runner.progress.stopped:
            raise _Stopped(f"{stop.reason}. --resume goes on from here")
        judged = outcomes.of(self.harness, jobs, self._rules, self._baseline)
        passes = [
            (job.case, outcomes.overall([own.get(r, True) for r in self._watched(job.case)]))
            for job, own in zip(jobs, judged, strict=True)
        ]
        if not (decided := [(case, held) for case, held in passes if held is not None]):
            experiment = one_line(runner.progress.experiment, 200)
            raise _Stopped(f"the rules could not judge the runs of experiment {experiment}")
        return decided

    def runner(self, undone: Edits, fresh: bool = True) -> Runner:
        numbers = "+".join(str(number + 1) for number in sorted(undone))
        name = f"undo-{'all' if len(undone) == len(self._undoable) else numbers}"
        name = name if undone else "again"
        name += "-reused" if self.harness.options.recordings and not fresh else ""
        if name not in self._runners:
            own = tuple(change for n in sorted(undone) for change in self._undoable[n].changes)
            self._runners[name] = Runner(
                self.harness, Variant(name, own), on_demand=True, fresh=fresh
            )
        return self._runners[name]

    def missed(self) -> list[str]:
        """Name the edits whose part no run had, when everything was to be undone."""
        runner = self.runner(frozenset(range(len(self._undoable))))
        jobs, own = runner.progress.ended_jobs, runner.variant.changes if runner.variant else ()
        made = {own[number] for job in jobs for number in job.changes}
        return [e.edit.where for e in self._undoable if jobs and made.isdisjoint(e.changes)]

    def _watched(self, case: str) -> set[str]:
        return {RUNS_TO_ITS_END, *self._broken[case]}


def _searched(report: BisectReport, search: Search, trials: _Trials) -> BisectReport:
    try:
        is_sure, why_not = search.find(report.broken_cases), "fresh runs confirmed no answer"
    except _Stopped as stop:
        is_sure, why_not = False, str(stop)
    unexplained = tuple(case for case in report.broken_cases if case in search.unexplained)
    report = replace(report, runs=trials.harness.finished, unexplained_cases=unexplained)
    named = sorted({edit for cause in search.causes for edit in cause.edits})
    if not is_sure:
        suspects = tuple(report.edits[number] for number in named)
        return replace(report, suspects=suspects, summary=f"The search did not end: {why_not}.")
    if not (named or unexplained):
        summary = (
            "The cases that broke passed again with nothing undone, too often to search. "
            "That may be chance: --repeat N gives today's runs more weight."
        )
        return replace(report, summary=summary)
    if not named:
        if missed := listing([one_line(each) for each in dict.fromkeys(trials.missed())]):
            summary = f"Undoing did not help, but a part that varies by run was missed: {missed}."
            return replace(report, summary=summary)
        tried = f"Undoing {'every' if len(report.edits) > 1 else 'the'} edit does not help."
        tried = tried if report.edits else "No prompt or setting was edited."
        return replace(report, verdict="elsewhere", summary=f"{tried} {_ELSEWHERE}")
    undo = tuple(report.edits[number] for number in sorted(smallest_undoing(search.causes)))
    mended = len(report.broken_cases) - len(unexplained)
    summary = (
        f"Undoing {len(undo):,} of {count(len(report.edits), 'edit')} mends "
        f"{f'{mended:,} of ' if unexplained else ''}the {count(len(report.broken_cases), 'case')} "
        "that broke."
    )
    if unexplained:
        rest = listing(list(map(case_name, unexplained)))
        summary += f" These fail with every edit undone: {rest}. {_ELSEWHERE}"
    culprits = tuple(_culprits(report, search, trials))
    return replace(report, verdict="found", summary=summary, culprits=culprits, undo=undo)


def _culprits(report: BisectReport, search: Search, trials: _Trials) -> Iterator[Culprit]:
    causes = sorted(search.causes, key=lambda cause: sorted(cause.edits))
    for group, cause in enumerate(causes, start=1):
        for number in sorted(cause.edits):
            without, with_it = search.arms(cause, number)
            yield Culprit(
                **vars(report.edits[number]),
                group=group,
                cases=tuple(sorted(cause.cases)),
                kept=search.tally(with_it, cause.cases),
                undone=search.tally(without, cause.cases),
                experiment=trials.runner(without).progress.experiment,
            )


def _require_comparable(baseline: Snapshot, name: str, gate: Gate) -> None:
    if baseline.cases.keys().isdisjoint(gate.suite.cases):
        raise CrewtraceError(
            f"the baseline {one_line(name)} has none of these cases, so it cannot say which "
            "passed. Save one on the old crew, with `crewtrace test SUITE --save-baseline FILE`."
        )
    if not baseline.profile.definitions:
        raise CrewtraceError(
            f"the baseline {one_line(name)} has no prompts to put back. Save it again on the old "
            "crew, with CREWTRACE_CONTENT=all."
        )


def _broken(
    harness: Harness,
    jobs: Sequence[EndedJob],
    rules: Sequence[Rule],
    baseline: Snapshot,
    checked: SuiteReport,
) -> Broken:
    """Find the rules that each case keeps less often than it did, and once kept as a rule."""
    # Single runs stray from a band by chance, so a band counts only once the gate doubts it.
    doubted = {each.name for each in checked.rules if each.verdict in ("fail", "undecided")}
    watched = {rule.name: rule for rule in rules if not rule.has_bands or rule.name in doubted}
    jobs = [job for job in jobs if job.case in baseline.cases]
    held: dict[tuple[str, str], list[bool]] = defaultdict(list)
    judged = outcomes.of(harness, jobs, list(watched.values()), baseline)
    for job, own in zip(jobs, judged, strict=True):
        for rule, is_held in own.items():
            held[job.case, rule] += [] if is_held is None else [is_held]
    broken: dict[str, set[str]] = defaultdict(set)
    for (case, name), own_runs in held.items():
        before = _held_before(baseline, watched[name]).get(case) if name in watched else None
        usual = fmean(before or [True])  # a rule that is newer than the baseline is taken as kept
        if own_runs and usual >= 0.5 and fmean(own_runs) < usual:
            broken[case].add(name)
    return {case: broken[case] for case in harness.suite.cases if case in broken}


def _held_before(baseline: Snapshot, rule: Rule) -> dict[str, list[bool]]:
    saved = (baseline.results_of(rule) if rule.decides_single_runs else None) or {}
    return {
        case: [each == "pass" for each in own if each in ("pass", "fail")]
        for case, own in saved.items()
    }


def _usual_rate(baseline: Snapshot, rules: Sequence[Rule]) -> float:
    pooled = ([h for own in _held_before(baseline, rule).values() for h in own] for rule in rules)
    return min(map(fmean, filter(None, pooled)), default=1)


def _without_a_search(
    report: BisectReport, checked: SuiteReport, baseline: Snapshot
) -> BisectReport:
    if checked.passed:
        return replace(
            report, verdict="pass", summary="The suite passes. There is nothing to find."
        )
    others = [case for case in checked.cases if case.verdict != "pass"]
    reasons = tuple(
        f"case {case_name(case.name)}{'' if case.name in baseline.cases else ', which is new'}: "
        + case.message.partition("\n")[0]
        for case in others[:5]
    )
    summary = "The suite does not pass, but no case that passed in the baseline was seen to break."
    return replace(report, summary=summary, messages=(*checked.messages, *reasons))
