"""Turns results, and a baseline if there is one, into verdicts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from crewtrace.evaluation.engine import Counts
from crewtrace.evaluation.pass_k import pass_k
from crewtrace.evaluation.repeats import NOT_SETTLED, Look, is_share_settled
from crewtrace.evaluation.results import Results, RuleResults, State, Unit
from crewtrace.model.overview import Cell, Cells
from crewtrace.model.results import Comparison, Report, RuleResult, Verdict, worst
from crewtrace.rules.assertions.base import Finding
from crewtrace.rules.rule import AS_BASELINE, Rule
from crewtrace.text import count

_NO_BASELINE = "there is no baseline to compare with. Name one with --baseline"
_NOTHING_COMPARED = (
    "nothing was compared with the baseline, as no rule that applied asks for it. Add one, such as "
    "`tokens: within 20% of baseline` (a suite names its rule files under `rules:`), "
    "or leave out --baseline"
)
_NOTHING_COMPARABLE = "nothing was compared with the baseline. The rules that ask for it say why"
_NOTHING_APPLIED = "no rule applied to any run, so nothing was checked"


@dataclass(frozen=True)
class Compared:
    """A baseline's verdict on one rule, with its reasons."""

    verdict: Verdict = "untriggered"  # on how often the rule holds, where it asks that
    messages: Sequence[str] = ()
    rate_interval: tuple[float, float] | None = None
    comparisons: tuple[Comparison, ...] = ()  # one for each band
    outside_bands: Sequence[Finding] = ()
    broken_cases: tuple[str, ...] = ()
    fixed_cases: tuple[str, ...] = ()
    unsettled: frozenset[str] = frozenset()  # cases whose next run could change the verdict
    is_made: bool = False  # a band or a rate had something on both sides to compare


class Baseline(Protocol):
    @property
    def problem(self) -> str | None:
        """The reason why nothing can be compared with it, if there is one."""

    def compare(self, results: Results, look: Look | None) -> Mapping[str, Compared]:
        """Compare the results with the baseline's own, and answer by the rule's name."""


@dataclass(frozen=True)
class RuleDecision:
    """One rule's verdict over all the runs, and what that makes of each run."""

    results: RuleResults
    result: RuleResult
    is_compared: bool  # False while something that the rule compares with a baseline is open

    def by_unit(self) -> Iterator[tuple[Unit, Verdict]]:
        """Give each run's verdict. None passes while the rule as a whole is in doubt."""
        rule, typos = self.results.rule, self.results.typos
        offending = {violation.run_id for violation in self.result.violations}
        for unit in self.results.units:
            state = self.results.state(unit)
            if state is State.BROKEN or unit.run_id in offending:
                yield unit, "fail"
            elif state is State.NOT_APPLICABLE:
                # A misspelt scope applies to no run.
                is_doubted = typos and rule.case in (None, unit.case)
                yield unit, "undecided" if is_doubted else "untriggered"
            else:
                is_settled = state is State.HELD and self.is_compared and not typos
                yield unit, "pass" if is_settled else "undecided"


@dataclass(frozen=True)
class Decision:
    report: Report
    rules: Sequence[RuleDecision]
    unsettled: frozenset[str] = frozenset()  # cases whose next run could change the verdict

    def cells(self) -> Cells:
        return {each.result.name: _cells(each) for each in self.rules}


def decide(
    results: Results,
    baseline: Baseline | None = None,
    *,
    strict: bool = False,
    look: Look | None = None,
) -> Decision:
    """Give every verdict. With `strict`, a rule that applied to no run fails.

    At a `look` that is not the last, what more runs could still change is undecided.
    """
    problem = baseline.problem if baseline else _NO_BASELINE
    compared = baseline.compare(results, look) if baseline and not problem else {}
    unsettled = frozenset[str]().union(*(each.unsettled for each in compared.values()))
    decisions = []
    for each in results.rules:
        is_open = bool(look and not look.is_last and _is_share_open(each))
        result = _on_its_own(each, strict, is_open)
        if problem:
            decisions.append(_without_baseline(each, result, problem))
        else:
            decisions.append(_with_baseline(each, result, compared.get(result.name, Compared())))
        unsettled |= {unit.case for unit in each.units} if is_open else set()
    if unsettled and any(_has_share(e) and e.rule.case is None for e in results.rules):
        unsettled = frozenset(results.units_by_case)  # or some cases would weigh more in the share
    report = _overall([each.result for each in decisions], results)
    if baseline and not any(e.rule.needs_baseline and e.counts.applied for e in results.rules):
        messages = (*(report.messages if results.rules else ()), problem or _NOTHING_COMPARED)
        report = replace(report, verdict="undecided" if report.passed else report.verdict)
        report = replace(report, messages=messages)
    elif baseline and report.passed and not any(each.is_made for each in compared.values()):
        # Only warnings asked for it.
        report = replace(report, verdict="undecided", messages=(problem or _NOTHING_COMPARABLE,))
    return Decision(report, decisions, unsettled)


def without_runs(rules: Sequence[Rule], reason: str) -> Report:
    results = tuple(
        RuleResult(
            name=rule.name,
            severity=rule.settings.severity,
            verdict="undecided",
            applied=0,
            violated=0,
            undecided=0,
            source=rule.place,
        )
        for rule in rules
    )
    messages = (f"no runs to check: {reason}",)
    return Report(verdict="undecided", runs=0, rules=results, messages=messages)


def _overall(rules: Sequence[RuleResult], results: Results) -> Report:
    binding = [result for result in rules if result.severity == "error"]
    verdict = worst(result.verdict for result in binding or rules)
    report = Report(verdict="undecided", runs=results.plan.run_count, rules=tuple(rules))
    if verdict == "untriggered":
        return replace(report, messages=(_NOTHING_APPLIED,))
    return replace(report, verdict=verdict if binding else "pass")


def _has_share(results: RuleResults) -> bool:
    settings = results.rule.settings
    return settings.severity == "error" and settings.holds not in (AS_BASELINE, 1)


def _is_share_open(results: RuleResults) -> bool:
    counts = results.counts
    if not (_has_share(results) and counts.held + counts.violated):
        return False
    return not is_share_settled(float(results.rule.settings.holds), counts, results.repeat_counts)


def _on_its_own(results: RuleResults, strict: bool, is_open: bool) -> RuleResult:
    rule, counts = results.rule, results.counts
    messages = [*results.typos, *results.notes]
    verdicts: list[Verdict] = ["undecided"] if results.typos else []
    if not counts.applied:
        messages.append("it applied to no run" + (", which --strict fails" if strict else ""))
        verdicts.append("fail" if strict else "untriggered")
    elif rule.settings.holds == AS_BASELINE:
        verdicts.append("undecided" if counts.undecided else "pass")
    else:
        share = float(rule.settings.holds)
        verdicts.append("undecided" if is_open else _by_share(share, counts))
        messages += [_rate(share, counts, rule.settings.per)] if share < 1 else []
        messages += [NOT_SETTLED] if is_open else []
    return RuleResult(
        name=rule.name,
        severity=rule.settings.severity,
        verdict=worst(verdicts),
        applied=counts.applied,
        violated=counts.violated,
        undecided=counts.undecided,
        violations=tuple(results.violations),
        doubts=tuple(results.doubts),
        messages=tuple(dict.fromkeys(messages)),
        pass_k=pass_k(results.repeat_counts) if rule.decides_single_runs else (),
        source=rule.place,
        per=rule.settings.per,
    )


def _by_share(share: float, counts: Counts) -> Verdict:
    needed = round(share * counts.applied, 9)
    if counts.applied - counts.violated < needed:
        return "fail"
    return "pass" if counts.held >= needed else "undecided"


def _rate(share: float, counts: Counts, noun: str) -> str:
    rate = f"{counts.held:,} of {count(counts.applied, noun)} ({counts.held / counts.applied:.1%})"
    rate += f", and may have in {counts.undecided:,} more" if counts.undecided else ""
    return f"held in {rate}; expected {share * 100:g}%"


def _without_baseline(results: RuleResults, result: RuleResult, reason: str) -> RuleDecision:
    if not (result.applied and results.rule.needs_baseline):
        return RuleDecision(results, result, is_compared=True)
    result = replace(
        result,
        verdict=worst([result.verdict, "undecided"]),
        messages=(*result.messages, reason),
        undecided=result.applied - result.violated if results.bands else result.undecided,
    )
    return RuleDecision(results, result, is_compared=False)


def _with_baseline(results: RuleResults, result: RuleResult, compared: Compared) -> RuleDecision:
    verdicts = [compared.verdict, *(each.verdict for each in compared.comparisons)]
    violations = list(result.violations)
    if compared.outside_bands:
        violations += results.located(compared.outside_bands)
    broken = set(compared.broken_cases)
    result = replace(
        result,
        verdict=worst([result.verdict, *verdicts]),
        violated=len({each.run_id for each in violations}) if results.bands else result.violated,
        violations=tuple(sorted(violations, key=lambda each: each.case not in broken)),
        messages=(*result.messages, *compared.messages),
        comparisons=compared.comparisons,
        rate_interval=compared.rate_interval,
        broken_cases=compared.broken_cases,
        fixed_cases=compared.fixed_cases,
        pass_k=() if compared.outside_bands else result.pass_k,  # it knows nothing of bands
    )
    return RuleDecision(results, result, is_compared="undecided" not in verdicts)


def _cells(decision: RuleDecision) -> dict[str, Cell]:
    by_case: dict[str, Counter[Verdict]] = defaultdict(Counter)
    for unit, verdict in decision.by_unit():
        if verdict != "untriggered":
            by_case[unit.case][verdict] += 1
    return {
        case: Cell(verdicts.total(), verdicts["fail"], verdicts["undecided"])
        for case, verdicts in sorted(by_case.items())
    }
