"""Each rule's verdict over all the runs, with or without a baseline."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from crewtrace.compare import comparisons, exact_tests, rates
from crewtrace.compare.pairs import Pairing
from crewtrace.compare.snapshot import (
    Evaluated,
    Snapshot,
    fingerprint,
    has_results,
    measure_name,
)
from crewtrace.evaluation.engine import Compiled, Counts, Evaluation
from crewtrace.model.results import RuleResult, Verdict, worst
from crewtrace.rules.rule import AS_BASELINE
from crewtrace.text import count

_NO_BASELINE = "there is no baseline to compare with. Name one with --baseline"
_FILTERED_OUT = "the baseline has no run of the chosen cases and crews"


@dataclass(frozen=True)
class Sides:
    baseline: Snapshot
    candidate: Snapshot


def of(evaluated: Evaluated, sides: Sides | None, strict: bool) -> tuple[RuleResult, ...]:
    evaluation = evaluated.evaluation
    counted = zip(evaluated.rules, evaluation.counts(evaluated.rules), strict=True)
    results = [_alone(evaluation, each, counts, strict) for each, counts in counted]
    broken = [n for n, result in enumerate(results) if result.violated]
    explained = evaluation.violations_of_each([evaluated.rules[n] for n in broken])
    for n, violations in zip(broken, explained, strict=True):
        results[n] = replace(results[n], violations=tuple(violations))
    if sides is None or not sides.baseline.cases:
        reason = _FILTERED_OUT if sides else _NO_BASELINE
        return tuple(
            _without_baseline(result, each, reason)
            for result, each in zip(results, evaluated.rules, strict=True)
        )
    return tuple(_against(sides, evaluated, results))


def _alone(evaluation: Evaluation, compiled: Compiled, counts: Counts, strict: bool) -> RuleResult:
    """What can be said with no baseline, but for the violations."""
    rule = compiled.rule
    applied, violated, undecided = counts.applied, counts.violated, counts.undecided
    messages = [*compiled.name_check.typos.values(), *compiled.name_check.notes.values()]
    verdicts: list[Verdict] = ["undecided"] if compiled.name_check.typos else []
    if not applied:
        messages.append("it applied to no run" + (", which --strict fails" if strict else ""))
        verdicts.append("fail" if strict else "untriggered")
    elif rule.settings.holds == AS_BASELINE:
        verdicts.append("undecided" if undecided else "pass")
    else:
        share = float(rule.settings.holds)
        verdicts.append(_by_share(share, applied, violated, undecided))
        if share < 1:
            held = applied - violated - undecided
            rate = f"{held:,} of {count(applied, 'run')} ({held / applied:.1%})"
            rate += f", and may have in {undecided:,} more" if undecided else ""
            messages.append(f"held in {rate}; expected {share * 100:g}%")
    return RuleResult(
        name=rule.name,
        severity=rule.settings.severity,
        verdict=worst(verdicts),
        applied=applied,
        violated=violated,
        undecided=undecided,
        doubts=tuple(evaluation.doubts(compiled) if undecided else ()),
        messages=tuple(dict.fromkeys(messages)),
        pass_k=exact_tests.pass_k(counts.cases) if has_results(rule) else (),
        source=rule.place,
    )


def _without_baseline(result: RuleResult, compiled: Compiled, reason: str) -> RuleResult:
    if not (result.applied and compiled.rule.needs_baseline):
        return result
    if compiled.relatives:
        result = replace(result, undecided=result.applied - result.violated)
    return _also(result, "undecided", reason)


def _against(sides: Sides, evaluated: Evaluated, results: list[RuleResult]) -> Iterator[RuleResult]:
    rules = [each.rule for each in evaluated.rules]
    pairings = {
        rule.name: pairing
        for rule in rules
        if has_results(rule)
        and (pairing := rates.paired_up(fingerprint(rule), sides.baseline, sides.candidate))
    }
    as_often = [r for r in rules if r.settings.holds == AS_BASELINE and has_results(r)]
    outcomes: dict[str, rates.RateVerdict] = {}
    for severity in ("error", "warn"):  # a warning must not make a blocking rule more lenient
        family = {rule.name for rule in as_often if rule.settings.severity == severity}
        outcomes |= rates.as_often({n: own for n, own in pairings.items() if n in family})
    for compiled, result in zip(evaluated.rules, results, strict=True):
        pairing = pairings.get(result.name)
        if not result.applied:
            yield _untriggered(result, compiled, pairing, sides)
            continue
        if outcome := outcomes.get(result.name):
            result = _also(result, outcome.verdict, *outcome.messages)
        elif compiled.rule.settings.holds == AS_BASELINE and has_results(compiled.rule):
            result = _also(result, "undecided", comparisons.NOT_SAVED)
        result = _with_bands(result, compiled, evaluated.evaluation, sides)
        yield _with_cases(result, rates.changed(pairing)) if pairing else result


def _untriggered(
    result: RuleResult, compiled: Compiled, pairing: Pairing[bool] | None, sides: Sides
) -> RuleResult:
    """The cases that would have triggered the rule may be the very ones that were not run."""
    rule = compiled.rule
    figures = (
        comparisons.paired_up(measure_name(rule, r.key), r.key, sides.baseline, sides.candidate)
        for r in compiled.relatives
    )
    for each in (pairing if rule.settings.holds == AS_BASELINE else None, *figures):
        if each and each.absent:
            return _also(result, "undecided", each.doubts[0])
    return result


def _with_bands(
    result: RuleResult, compiled: Compiled, evaluation: Evaluation, sides: Sides
) -> RuleResult:
    for relative in compiled.relatives:
        measure = measure_name(compiled.rule, relative.key)
        comparison, findings = comparisons.compare(
            relative, measure, sides.baseline, sides.candidate
        )
        violations = result.violations
        if findings:
            violations += tuple(evaluation.located(evaluation.runs, findings))
        result = replace(
            _also(result, comparison.verdict),
            comparisons=(*result.comparisons, comparison),
            violations=violations,
            violated=len({violation.run_id for violation in violations}),
        )
    return result


def _with_cases(result: RuleResult, cases: rates.CaseChanges) -> RuleResult:
    broken = set(cases.broken)
    return replace(
        result,
        broken_cases=cases.broken,
        fixed_cases=cases.fixed,
        violations=tuple(sorted(result.violations, key=lambda each: each.case not in broken)),
    )


def _also(result: RuleResult, verdict: Verdict, *messages: str) -> RuleResult:
    return replace(
        result, verdict=worst([result.verdict, verdict]), messages=(*result.messages, *messages)
    )


def _by_share(share: float, applied: int, violated: int, undecided: int) -> Verdict:
    needed = round(share * applied, 9)
    if applied - violated < needed:
        return "fail"
    return "pass" if applied - violated - undecided >= needed else "undecided"
