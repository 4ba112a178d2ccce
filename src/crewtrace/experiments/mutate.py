"""Tests a suite: weakens the crew in one way at a time, and sees whether the suite notices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

from crewtrace.compare import sources
from crewtrace.errors import CrewtraceError
from crewtrace.evaluation.repeats import Look
from crewtrace.experiments import mutants, outcomes, survey
from crewtrace.experiments.mutants import Planned
from crewtrace.experiments.survivors import Survivors
from crewtrace.integrations.judge_client import connect
from crewtrace.model.case_results import RUNS_TO_ITS_END, SuiteReport
from crewtrace.model.experiment_results import Mutant, MutateReport
from crewtrace.model.overview import Overview
from crewtrace.model.variant import ANSWER, Variant
from crewtrace.report.phrases import first_reasons
from crewtrace.store.selection import Selection
from crewtrace.suites.gate import Gate, run_and_check
from crewtrace.suites.harness import Harness
from crewtrace.suites.job import EndedJob
from crewtrace.suites.runner import Runner
from crewtrace.suites.suite_check import SuiteProgress, without_baseline
from crewtrace.text import case_name, count, listing, one_line

MOST_MUTANTS = 1000
_RETRIES = 2
_STEADY_RUNS = 5  # none failing, against a mutant's two in a row, is 1 in 21 by chance


def mutate(
    harness: Harness, gate: Gate, only: Sequence[str], min_score: float | None
) -> MutateReport:
    control = Runner(harness)
    first = gate if gate.baseline else replace(gate, suite=without_baseline(gate.suite))
    checked, _ = run_and_check(control, first.check, harness.options.most_repeats)
    found = survey.of(harness, control.progress.ended_jobs)
    report = MutateReport(
        verdict="fail" if checked.verdict == "fail" else "undecided",
        summary="The unchanged crew does not pass its suite, so no mutant was tried.",
        experiment=harness.experiment,
        runs=harness.finished,
        unmocked_tools=found.unmocked,
        min_score=min_score,
    )
    if not (checked.passed or (control.progress.stopped and checked.verdict != "fail")):
        return replace(report, messages=tuple(first_reasons(checked)))
    every = list(enumerate(mutants.of(found, list(gate.suite.cases)), start=1))
    planned = [(number, each) for number, each in every if _is_chosen(each, only)]
    if checked.passed:
        _require_some([each for _, each in every], len(planned))
        most = sum(len(each.cases) for _, each in planned) * harness.options.repeat
        survey.announce(
            harness, found, f"Trying {count(len(planned), 'mutant')}", most + _STEADY_RUNS
        )
    trials = _Trials(harness, gate, control)
    tried = tuple(trials.tried(number, each) for number, each in planned)
    stop = harness.budget.stop()
    messages = (f"Stopped: {stop.reason}. --resume goes on from here.",) if stop else ()
    return _scored(replace(report, mutants=tried, runs=harness.finished, messages=messages))


def _is_chosen(planned: Planned, only: Sequence[str]) -> bool:
    text = " ".join(f"{planned.edit.where} {planned.edit.before}".casefold().split())
    return not only or any(part.casefold() in text for part in only)


def _require_some(every: Sequence[Planned], chosen: int) -> None:
    if not every:
        raise CrewtraceError(
            "the suite's runs have no prompt or tool to change. Prompts are stored only with "
            "CREWTRACE_CONTENT=all."
        )
    if not chosen:
        places = listing(list(dict.fromkeys(one_line(each.edit.where) for each in every)), 10)
        raise CrewtraceError(f"no mutant has what --only names. They are in: {places}.")
    if chosen > MOST_MUTANTS:
        raise CrewtraceError(
            f"there are {chosen:,} mutants, and the most is {MOST_MUTANTS:,}. Choose some "
            "with --only, or fewer cases with -k."
        )


def _scored(report: MutateReport) -> MutateReport:
    tally, total = Counter(each.verdict for each in report.mutants), len(report.mutants)
    if not total:
        return replace(report, summary="No mutant was tried.")
    score, best = tally["caught"] / total, 1 - tally["survived"] / total
    summary = f"The suite caught {tally['caught']:,} of {count(total, 'mutant')} ({score:.0%})"
    summary += "".join(f", {tally[v]:,} {v}" for v in ("survived", "undecided") if tally[v]) + "."
    report = replace(report, summary=summary, score=score, verdict="undecided")
    if (least := report.min_score) is None:
        done: Literal["gaps", "pass"] = "gaps" if tally["survived"] else "pass"
        return report if tally["undecided"] else replace(report, verdict=done)
    report = replace(report, summary=f"{summary} --min-score is {least * 100:g}%.")
    if round(score, 9) >= least:
        return replace(report, verdict="pass")
    return replace(report, verdict="fail") if round(best, 9) < least else report


class _Trials:
    def __init__(self, harness: Harness, gate: Gate, control: Runner) -> None:
        self._harness, self._asked, self._control = harness, gate, control
        self._unchanged = list(control.progress.ended_jobs)
        self._rules = [rule for rule in gate.suite.all_rules if rule.settings.severity == "error"]
        self._survivors = Survivors(harness.store, control)
        self._catches: Counter[str] = Counter()  # by case

    @cached_property
    def _gate(self) -> Gate:
        """The gate for mutants. Where no baseline is named, the unchanged crew's runs are one."""
        gate = self._asked
        if gate.baseline or not gate.needs_baseline:
            return gate
        runs = Selection().among(run for job in self._unchanged for run in job.run_ids)
        saved = sources.of_runs(runs, gate.store, gate.suite.all_rules, connect)
        return replace(gate, baseline=self._harness.experiment, snapshot=saved)

    def tried(self, number: int, planned: Planned) -> Mutant:
        mutant = Mutant(
            **vars(planned.edit),
            kind=planned.kind,
            verdict="undecided",
            reason="",
            cases=len(planned.cases),
        )
        if stop := self._harness.budget.stop():
            return replace(mutant, reason=f"it was not run: {stop.reason}")
        if not planned.cases:
            verb = "reaches this part" if planned.kind == "drop_instruction" else "calls this tool"
            return replace(mutant, verdict="survived", reason=f"no case {verb}")
        variant = Variant(f"mutant-{number}", tuple(planned.changes))
        runner = Runner(self._harness, variant, on_demand=True)
        mutant = self._judged(mutant, runner, planned.cases)
        jobs = runner.progress.ended_jobs
        is_made = variant.changes[0].field == ANSWER or any(job.changes for job in jobs)
        if jobs and not is_made:
            reason = "no run had this part, as it varies from run to run"
            mutant = replace(mutant, verdict="undecided", reason=reason)
        elif mutant.verdict == "survived":
            mutant = self._survivors.described(mutant, jobs)
        return replace(mutant, runs=len(jobs), experiment=runner.progress.experiment)

    def _judged(self, mutant: Mutant, runner: Runner, cases: Sequence[str]) -> Mutant:
        options, doubted = self._harness.options, set[str]()

        def check(progress: SuiteProgress, look: Look | None) -> tuple[SuiteReport, Overview]:
            return self._gate.check(self._whole(progress, doubted), look)

        first_look = Look(1, options.most_repeats == 1) if options.most_repeats else None
        for batch in self._batches(cases):
            jobs = runner.more(batch * options.repeat)
            if stop := runner.progress.stopped:
                return replace(mutant, reason=f"it was cut short: {stop.reason}")
            judged = outcomes.of(self._harness, jobs, self._rules)
            if any(False in each.values() for each in judged):
                checked, _ = check(runner.progress, first_look)
                if reason := self._catch(checked, runner, doubted):
                    return replace(mutant, verdict="caught", reason=reason)
        checked, _ = run_and_check(runner, check, options.most_repeats)
        if reason := self._catch(checked, runner, doubted):
            return replace(mutant, verdict="caught", reason=reason)
        if doubted:
            named = listing(sorted(map(case_name, doubted)), 3)
            return replace(mutant, reason=f"{named} failed, but not reliably or not only here")
        if not checked.passed:
            return replace(mutant, reason=next(first_reasons(checked), "the suite is undecided"))
        return replace(mutant, verdict="survived")

    def _batches(self, cases: Sequence[str]) -> Iterator[list[str]]:
        """Yield ever more cases at a time, beginning with those that have caught most."""
        left, size = (
            sorted(cases, key=lambda case: -self._catches[case]),
            self._harness.options.jobs,
        )
        while left:
            yield left[:size]
            left, size = left[size:], size * 2

    def _whole(self, own: SuiteProgress, doubted: set[str]) -> SuiteProgress:
        """Fill in the cases that a mutant has not run with the unchanged crew's runs of them."""
        jobs = [job for job in own.ended_jobs if job.case not in doubted]
        ran = {job.case for job in jobs}
        jobs += [job for job in self._unchanged if job.case not in ran]
        repeats = Counter(job.case for job in jobs)
        return SuiteProgress(own.experiment, 0, jobs, stopped=own.stopped, added=repeats)

    def _catch(self, checked: SuiteReport, runner: Runner, doubted: set[str]) -> str | None:
        """Say how the suite caught the mutant. A failure that may be chance goes into `doubted`."""
        if checked.verdict != "fail":
            return None
        failed = [r for r in checked.rules if r.severity == "error" and r.verdict == "fail"]
        by_chance = {r.name for r in self._rules if not r.needs_baseline} | {RUNS_TO_ITS_END}
        blamed = [case.name for case in checked.cases if case.verdict == "fail"]
        blamed = [case for case in blamed if runner.progress.repeats(case) and case not in doubted]
        # A comparison with the baseline has already allowed for chance.
        is_caught = any(rule.name not in by_chance for rule in failed)
        for case in blamed:
            if is_caught := is_caught or self._fails_again(case, runner):
                break
            doubted.add(case)
        self._catches.update(blamed if is_caught else ())
        return next(first_reasons(checked)) if is_caught else None

    def _fails_again(self, case: str, runner: Runner) -> bool:
        """Tell whether the mutant fails a case a second time, while the unchanged crew does not."""

        def unchanged() -> list[EndedJob]:
            return [job for job in self._control.progress.ended_jobs if job.case == case]

        if self._fails(unchanged()):
            return False
        if not any(self._fails(runner.more([case])) for _ in range(_RETRIES)):
            return False
        added = self._control.more([case] * (_STEADY_RUNS - len(unchanged())))
        return len(unchanged()) >= _STEADY_RUNS and not self._fails(added)

    def _fails(self, jobs: Sequence[EndedJob]) -> bool:
        rules = [rule for rule in self._rules if not rule.needs_baseline]
        return any(False in each.values() for each in outcomes.of(self._harness, jobs, rules))
