"""Runs a whole suite on each of several variants, and names the cheapest that passes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from crewtrace.compare.intervals import of_share
from crewtrace.errors import CrewtraceError
from crewtrace.experiments import survey
from crewtrace.experiments.survey import Survey
from crewtrace.model.case_results import SuiteReport
from crewtrace.model.experiment_results import Rate, VariantResult, VariantsReport
from crewtrace.model.overview import Overview
from crewtrace.model.results import RuleResult, Verdict, worst
from crewtrace.model.variant import EVERY, Variant
from crewtrace.report.phrases import first_reasons
from crewtrace.rules.names import did_you_mean
from crewtrace.suites.gate import Gate, run_and_check
from crewtrace.suites.harness import Harness
from crewtrace.suites.job import EndedJob
from crewtrace.suites.runner import Runner
from crewtrace.suites.suite_check import crash_message
from crewtrace.text import count, dollars, listing, one_line

OWN_RULES = "each case as expected"


def compare(harness: Harness, gate: Gate, variants: Sequence[Variant]) -> VariantsReport:
    results, unmocked = list[VariantResult](), set[str]()
    for variant in variants:
        runner = Runner(harness, variant)
        if not results:
            _look_ahead(harness, runner)
        checked, overview = run_and_check(runner, gate.check, harness.options.most_repeats)
        found = survey.of(harness, runner.progress.ended_jobs)
        if not runner.progress.stopped:
            _require_made(variant, runner.progress.ended_jobs, found)
        unmocked.update(found.unmocked)
        results.append(_result(harness, runner, checked, overview, found))
    return _report(harness, results, tuple(sorted(unmocked)))


def _look_ahead(harness: Harness, runner: Runner) -> None:
    """Run until one case has shown the crew, to warn of its tools and of a misspelt name."""
    jobs = runner.run(until=lambda: bool(runner.progress.ended_jobs)).ended_jobs
    found = survey.of(harness, jobs)
    if found.unmocked:
        harness.say(survey.unmocked_warning(found.unmocked))
    # Another case of a Flow may come to other crews.
    if runner.variant and [each.get("kind") for each in found.profile.definitions] == ["crew"]:
        _require_made(runner.variant, jobs, found)


def _require_made(variant: Variant, jobs: Sequence[EndedJob], found: Survey) -> None:
    """Refuse a variant that is not what its name says, since a change of it found no part."""
    made = {variant.changes[number] for job in jobs for number in job.changes}
    if all(job.job_error for job in jobs):
        return  # it may have broken off before it came to the part
    for change in variant.changes:
        if change.name != EVERY and change not in made:
            known = {
                n for each in found.profile.definitions for n in each.get(f"{change.kind}s", ())
            }
            raise CrewtraceError(
                f"no case came to the {change.kind} '{one_line(change.name)}', which the variant "
                f"{one_line(variant.name)} changes. {did_you_mean(change.name, known)}"
            )
    if variant.changes and not made:
        raise CrewtraceError(
            f"no case ran an agent, so the variant {one_line(variant.name)} changed nothing. "
            "A model that the code calls by itself is not replaced."
        )


def _result(
    harness: Harness, runner: Runner, checked: SuiteReport, overview: Overview, found: Survey
) -> VariantResult:
    def figures(name: str) -> list[float]:
        """Give each repeat's figure, or none: a mean of the known ones would look cheap."""
        sides = overview.candidate_runs.values()
        own = [value for side in sides for value in side.figures.get(name, ()) if value is not None]
        return sorted(own) if len(own) >= sum(bool(job.run_ids) for job in jobs) else []

    jobs = runner.progress.ended_jobs
    cost, tokens = figures("cost"), figures("tokens")
    durations = [] if checked.reuse and checked.reuse.reused_calls else figures("duration")
    return VariantResult(
        name=runner.variant.name if runner.variant else "",
        verdict=checked.verdict,
        experiment=checked.experiment,
        runs=len(jobs),
        quality=_quality(harness, jobs, checked),
        rules=tuple(_rates(checked)),
        models=tuple(sorted(found.reached["llm"])),
        cost_usd=fmean(cost) if cost else None,
        tokens=fmean(tokens) if tokens else None,
        duration_s=fmean(durations) if durations else None,
        duration_p95_s=durations[math.ceil(0.95 * len(durations)) - 1] if durations else None,
        failed_cases=tuple(case.name for case in checked.cases if case.verdict == "fail"),
        reasons=() if checked.passed else tuple(first_reasons(checked)),
    )


def _quality(harness: Harness, jobs: Sequence[EndedJob], checked: SuiteReport) -> Rate:
    blocking = (rule for rule in checked.rules if rule.severity == "error")
    troubled = {each.run_id for rule in blocking for each in (*rule.violations, *rule.doubts)}
    clean = sum(
        troubled.isdisjoint(job.run_ids) and not crash_message(harness.suite.cases[job.case], job)
        for job in jobs
    )
    return _rate("every blocking rule", checked.verdict, clean, len(jobs))


def _rates(checked: SuiteReport) -> Iterator[Rate]:
    def of(name: str, rules: Sequence[RuleResult]) -> Rate:
        applied = sum(rule.applied for rule in rules)
        held = applied - sum(rule.violated + rule.undecided for rule in rules)
        return _rate(name, worst(rule.verdict for rule in rules), max(held, 0), applied)

    own = {name for case in checked.cases for name in case.rules}
    yield from (of(rule.name, [rule]) for rule in checked.rules if rule.name not in own)
    if own:
        yield of(OWN_RULES, [rule for rule in checked.rules if rule.name in own])


def _rate(name: str, verdict: Verdict, held: int, applied: int) -> Rate:
    rate, interval = (held / applied, of_share(held, applied)) if applied else (None, None)
    return Rate(
        name=name, verdict=verdict, held=held, applied=applied, rate=rate, interval=interval
    )


def _report(
    harness: Harness, results: Sequence[VariantResult], unmocked: tuple[str, ...]
) -> VariantsReport:
    def named(chosen: Sequence[VariantResult]) -> str:
        return listing([one_line(each.name) for each in chosen])

    passing = [each for each in results if each.verdict == "pass"]
    open_ones = [each for each in results if each.verdict == "undecided"]
    unpriced = [each for each in passing if each.cost_usd is None]
    priced = (each for each in passing if each.cost_usd is not None)
    cheapest = min(priced, key=lambda each: each.cost_usd or 0, default=None)
    summary = f"{len(passing):,} of {count(len(results), 'variant')} passed."
    if cheapest:
        cost = dollars(cheapest.cost_usd or 0)
        summary += f" The cheapest that passes is {one_line(cheapest.name)}, at {cost} a run."
    messages = [
        f"The cost of {named(unpriced)} is not known. Give prices in the file that "
        "CREWTRACE_PRICES names."
    ] * bool(unpriced)
    messages += [f"Undecided, and so not ranked: {named(open_ones)}."] * bool(open_ones)
    return VariantsReport(
        verdict="pass" if passing else "undecided" if open_ones else "fail",
        summary=summary,
        experiment=harness.experiment,
        runs=harness.finished,
        unmocked_tools=unmocked,
        messages=tuple(messages),
        variants=tuple(results),
        cheapest=cheapest.name if cheapest else None,
    )
