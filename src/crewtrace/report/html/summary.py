"""Builds the first screen: the verdict in words, and a few figures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import NamedTuple

from crewtrace.model.overview import CaseMeans, Overview
from crewtrace.model.results import Report
from crewtrace.report.phrases import VERDICT_WORDS, shown_verdict
from crewtrace.text import count, seconds


class Measure(NamedTuple):
    key: str  # a field of Spending, and the rule key that compares it
    title: str
    show: Callable[[float], str]

    def by_case(self, side: Mapping[str, CaseMeans]) -> dict[str, float]:
        figures = ((case, getattr(spending, self.key)) for case, spending in side.items())
        return {case: figure for case, figure in figures if figure is not None}


MEASURES = (
    Measure("tokens", "Tokens", "{:,.0f}".format),
    Measure("duration", "Duration", seconds),
)


class Tile(NamedTuple):
    title: str
    figure: str
    note: str


def headline(report: Report) -> str:
    tally = Counter(map(shown_verdict, report.rules))
    rules = count(len(report.rules), "rule")
    if not report.runs:
        return "There were no runs to check"
    if report.verdict == "undecided":
        number = tally["undecided"]
        return f"{number:,} of {rules} could not be decided" if number else "Nothing was decided"
    return f"{tally[report.verdict]:,} of {rules} {VERDICT_WORDS[report.verdict]}"


def tiles(report: Report, overview: Overview) -> list[Tile]:
    if not report.runs:
        return []
    tally = Counter(map(shown_verdict, report.rules))
    counts = ", ".join(f"{tally[key]:,} {w}" for key, w in VERDICT_WORDS.items() if tally[key])
    broken = {violation.run_id for rule in report.rules for violation in rule.violations}
    cases = len(overview.candidate.keys() - {""})
    runs = [count(cases, "case")] * bool(cases) + [f"{len(broken):,} broke a rule"] * bool(broken)
    return [
        Tile("Rules", f"{len(report.rules):,}", counts),
        Tile("Runs", f"{report.runs:,}", "; ".join(runs)),
        *(_spending(measure, overview) for measure in MEASURES),
    ]


def shared_cases(before: Mapping[str, float], after: Mapping[str, float]) -> list[str]:
    return sorted((before.keys() & after.keys()) - {""})


def change(before: float, after: float) -> str:
    if not before:
        return "up" if after else "±0%"
    share = f"{after / before - 1:+,.0%}"
    return "±0%" if share[1:] == "0%" else share.replace("-", "\N{MINUS SIGN}")


def _spending(measure: Measure, overview: Overview) -> Tile:
    before, after = measure.by_case(overview.baseline), measure.by_case(overview.candidate)
    title = f"{measure.title} a run"
    if not after:
        return Tile(title, "unknown", "no run recorded it")
    shared = shared_cases(before, after)
    now = fmean(after[case] for case in shared or after)
    if not before:
        return Tile(title, measure.show(now), "mean over cases")
    then = fmean(before[case] for case in shared or before)
    basis = f", over {count(len(shared), 'shared case')}" if len(shared) < len(after) else ""
    note = f"{change(then, now)} from {measure.show(then)}{basis if shared else ', unpaired'}"
    return Tile(title, measure.show(now), note)
