"""Finds the edits that broke a suite, by putting the baseline's values back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Literal

from crewtrace.compare import changes, sources
from crewtrace.compare.snapshot import Snapshot
from crewtrace.errors import CrewtraceError
from crewtrace.experiments import edits, outcomes, survey
from crewtrace.experiments.edits import Undoable
from crewtrace.experiments.search import Edits, Outcomes, Search, runs_needed, smallest_undoing
from crewtrace.integrations.judge_client import connect
from crewtrace.model.case_results import RUNS_TO_ITS_END, SuiteReport
from crewtrace.model.experiment_results import BisectReport, Culprit, Edit
from crewtrace.model.variant import Variant
from crewtrace.report.phrases import case_names
from crewtrace.rules.rule import Rule
from crewtrace.store.selection import Selection
from crewtrace.suites.gate import Gate, run_and_check
from crewtrace.suites.harness import Harness
from crewtrace.suites.job import EndedJob
from crewtrace.suites.runner import Runner
from crewtrace.suites.suite_check import crash_message
from crewtrace.text import case_name, count, listing, one_line

_ELSEWHERE = "The cause is elsewhere: in code, in data, or in the provider's model"

# By case, the rules that broke today, and whether the baseline shows that each held.
Broken = Mapping[str, Mapping[str, bool]]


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
    warnings = changes.between(baseline.profile, found.profile).warnings
    report = replace(
        report,
        edits=tuple(each.edit for each in undoable),
        not_undone=tuple(others),
        messages=tuple(f"{each[:1].upper()}{each[1:]}." for each in warnings),
    )
    what = f"Searching {count(len(undoable), 'edit')} on {count(len(broken), 'broken case')}"
    survey.announce(harness, found, what, runs_needed(len(undoable), len(broken)))
    trials = _Trials(harness, undoable, broken, rules, baseline)
    rate = _usual_rate(baseline, [rule for rule in rules if rule.name in report.broken_rules])
    searched = _searched(report, trials, rate, checked)
    if searched.unexplained_cases and (fatal := trials.set_aside_crashing()):
        left = tuple(each.edit for each in trials.undoable)
        report = replace(report, edits=left, not_undone=(*fatal, *others))
        searched = _searched(report, trials, rate, checked)
    return replace(searched, runs=harness.finished)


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
        self.harness, self.undoable, self.broken = harness, undoable, broken
        self._numbered = undoable  # those set aside too, so that a name means one variant
        self._crashes: dict[str, str] = {}  # by the place of each edit that was set aside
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
            (job.case, outcomes.overall([own.get(r, True) for r in watched]))
            for job, own in zip(jobs, judged, strict=True)
            for watched in [{RUNS_TO_ITS_END, *self.broken[job.case]}]
        ]
        if not (decided := [(case, held) for case, held in passes if held is not None]):
            experiment = one_line(runner.progress.experiment, 200)
            raise _Stopped(f"the rules could not judge the runs of experiment {experiment}")
        return decided

    def runner(self, undone: Edits, fresh: bool = True) -> Runner:
        chosen = [self.undoable[number] for number in sorted(undone)]
        numbers = "+".join(str(self._numbered.index(each) + 1) for each in chosen)
        name = f"undo-{'all' if len(chosen) == len(self._numbered) else numbers}"
        name = name if undone else "again"
        name += "-reused" if self.harness.options.recordings and not fresh else ""
        if name not in self._runners:
            own = tuple(change for each in chosen for change in each.changes)
            self._runners[name] = Runner(
                self.harness, Variant(name, own), on_demand=True, fresh=fresh
            )
        return self._runners[name]

    def set_aside_crashing(self) -> list[Edit]:
        """Leave out the edits whose undoing crashes the crew, as a retired model or input does."""
        fatal = []
        for case in list(self._new_crashes(self._all_undone))[:1]:
            for number, each in enumerate(self.undoable):
                runner = self.runner(frozenset([number]))
                runner.more([case])
                if crash := self._new_crashes(runner).get(case):
                    self._crashes[each.edit.where] = crash
                    fatal.append(each)
        self.undoable = [each for each in self.undoable if each not in fatal]
        return [each.edit for each in fatal]

    def untried(self) -> str | None:
        """Say why the runs with everything undone were not those of the old crew, if so."""
        runner = self._all_undone
        if crashes := self._crashes or self._new_crashes(runner):
            what = listing(list(map(one_line, self._crashes))) or "every edit"
            crash = one_line(next(iter(crashes.values())), 300).rstrip(".")
            return f"Undoing {what} could not be tried, as the crew then crashes: {crash}."
        jobs, own = runner.progress.ended_jobs, runner.variant.changes if runner.variant else ()
        made = {own[number] for job in jobs for number in job.changes}
        missed = {one_line(e.edit.where) for e in self.undoable if made.isdisjoint(e.changes)}
        if jobs and missed:
            return f"A part that varies by run could not be undone: {listing(sorted(missed))}."
        return None

    @property
    def _all_undone(self) -> Runner:
        return self.runner(frozenset(range(len(self.undoable))))

    def _new_crashes(self, runner: Runner) -> dict[str, str]:
        """Find the cases that run to their end today, and never did on this variant."""
        seen = defaultdict(list)
        for job in runner.progress.ended_jobs:
            seen[job.case].append(crash_message(self.harness.suite.cases[job.case], job) or "")
        ending = {case for case, rules in self.broken.items() if RUNS_TO_ITS_END not in rules}
        return {case: own[0] for case, own in seen.items() if case in ending and all(own)}


def _searched(
    report: BisectReport, trials: _Trials, usual_rate: float, checked: SuiteReport
) -> BisectReport:
    search = Search(len(report.edits), trials.run, usual_rate, trials.harness.options.jobs)
    try:
        is_sure, why_not = search.find(report.broken_cases), "fresh runs confirmed no answer"
    except _Stopped as stop:
        is_sure, why_not = False, str(stop)
    unexplained = tuple(case for case in report.broken_cases if case in search.unexplained)
    named = sorted({edit for cause in search.causes for edit in cause.edits})
    if not is_sure:
        suspects = tuple(report.edits[number] for number in named)
        return replace(report, suspects=suspects, summary=f"The search did not end: {why_not}.")
    if not (named or unexplained):
        summary = "The cases that broke passed again with nothing undone, too often to search."
        if checked.passed:
            return replace(report, verdict="pass", summary=f"The suite passes. {summary}")
        advice = "That may be chance: --repeat N gives today's runs more weight."
        return replace(report, summary=f"{summary} {advice}")
    report = replace(report, unexplained_cases=unexplained)
    untried = trials.untried() if unexplained else None
    why = untried or _elsewhere(report, trials.broken)
    if not named:
        tried = f"Undoing {'every' if len(report.edits) > 1 else 'the'} edit does not help."
        tried = "No undoing that could be tried helps." if untried else tried
        tried = tried if report.edits or untried else "There is no edit to undo."
        verdict: Literal["undecided", "elsewhere"] = "undecided" if untried else "elsewhere"
        return replace(report, verdict=verdict, summary=f"{tried} {why}")
    undo = tuple(report.edits[number] for number in sorted(smallest_undoing(search.causes)))
    mended = len(report.broken_cases) - len(unexplained)
    summary = (
        f"Undoing {len(undo):,} of {count(len(report.edits), 'edit')} mends "
        f"{f'{mended:,} of ' if unexplained else ''}the {count(len(report.broken_cases), 'case')} "
        "that broke."
    )
    if not mended:
        summary = f"Undoing {len(undo):,} of {count(len(report.edits), 'edit')} helps."
    if unexplained:
        summary += f" No undoing mends {case_names(unexplained, 5)}. {why}"
    culprits = tuple(_culprits(report, search, trials))
    return replace(report, verdict="found", summary=summary, culprits=culprits, undo=undo)


def _elsewhere(report: BisectReport, broken: Broken) -> str:
    said = _ELSEWHERE + (", or in an edit that cannot be undone." if report.not_undone else ".")
    if assumed := [case for case in report.unexplained_cases if not any(broken[case].values())]:
        named = case_names(assumed, 5)
        said += f" The baseline does not say that {named} passed, so this may be no new failure."
    return said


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
    broken: dict[str, dict[str, bool]] = defaultdict(dict)
    for (case, name), own_runs in held.items():
        before = _held_before(baseline, watched[name]).get(case) if name in watched else None
        usual = fmean(before or [True])  # a rule that is newer than the baseline is taken as kept
        if own_runs and usual >= 0.5 and fmean(own_runs) < usual:
            is_known = name not in watched or watched[name].has_bands or bool(before)
            broken[case][name] = is_known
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
