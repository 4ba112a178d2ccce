"""Holds the wording that every format of a check's report shares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from crewtrace.model import results
from crewtrace.model.results import Report, RuleResult
from crewtrace.text import case_name, count, listing, one_line

_MOST_CASES = 10
_MOST_REPEATS = 8
STYLES = {
    "pass": "green",
    "fail": "bold red",
    "undecided": "bold yellow",
    "untriggered": "dim",
    "warn": "yellow",
}
VERDICT_WORDS = {
    "fail": "failed",
    "undecided": "undecided",
    "warn": "warned",
    "untriggered": "untriggered",
    "pass": "passed",
}


def shown_verdict(result: RuleResult) -> str:
    return results.shown_verdict(result.severity, result.verdict)


def worst_first(report: Report) -> list[RuleResult]:
    return sorted(report.rules, key=lambda result: list(VERDICT_WORDS).index(shown_verdict(result)))


def summary(report: Report) -> str:
    tally = Counter(map(shown_verdict, report.rules))
    counts = ", ".join(
        f"{tally[key]:,} {word}" for key, word in VERDICT_WORDS.items() if tally[key]
    )
    return f"{count(len(report.rules), 'rule')} on {count(report.runs, 'run')}: {counts}"


def extent(result: RuleResult) -> str:
    runs = count(result.applied, result.per)
    if result.violated:
        return f"broken in {result.violated:,} of {runs}"
    return f"undecided in {result.undecided:,} of {runs}" if result.undecided else runs


def findings(result: RuleResult) -> Iterator[str]:
    """Yield what was found of the rule as a whole, and against the baseline."""
    yield from result.messages
    if result.rate_interval:
        low, high = (round(100 * end) for end in result.rate_interval)
        yield f"95% interval of that change: {low:+} to {high:+} points"
    yield from (comparison.message for comparison in result.comparisons)


def notes(result: RuleResult) -> Iterator[str]:
    """Yield the notes on the rule as a whole."""
    yield from findings(result)
    yield from changed_cases(result.broken_cases, result.fixed_cases)
    if result.pass_k and 0 < result.pass_k[0] < 1:
        chances = enumerate(result.pass_k[:_MOST_REPEATS], start=1)
        yield ", ".join(f"pass^{k} {pass_chance(chance)}" for k, chance in chances)
    elif result.pass_k and result.pass_k[0] < 1:  # 1.000 would only repeat that no run broke it
        yield f"pass^{len(result.pass_k)} {pass_chance(result.pass_k[0])}"


def pass_chance(chance: float) -> str:
    """Show pass^k, which is 1.000 only if no run broke the rule."""
    return f"{chance if chance == 1 else min(chance, 0.999):.3f}"


def changed_cases(broken: Sequence[str], fixed: Sequence[str]) -> Iterator[str]:
    for verb, cases in (("broke", broken), ("fixed", fixed)):
        if cases:
            yield f"{verb} {count(len(cases), 'case')}: {case_names(cases, _MOST_CASES)}"


def case_names(cases: Sequence[str], most: int) -> str:
    return listing([case_name(case) for case in cases], most)


def first_reasons(report: Report) -> Iterator[str]:
    """Say in a line each why a report is no pass: what each blocking rule found, and the rest."""
    for rule in worst_first(report):
        if shown_verdict(rule) in ("fail", "undecided") and rule.applied:
            examples = (
                f"{each.message} (case {case_name(each.case)})"
                for each in (*rule.violations, *rule.doubts)
            )
            first = next(chain(findings(rule), examples), extent(rule))
            yield f"{rule.name}: {one_line(first, 300)}"
    yield from report.messages
