"""Lays out the templates' SVG charts: tokens and duration by case, and quality against cost."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from crewtrace.model.experiment_results import VariantResult, VariantsReport
from crewtrace.model.overview import Overview
from crewtrace.model.results import Report
from crewtrace.report.html.summary import MEASURES, Measure, change, shared_cases
from crewtrace.text import dollars

MOST_POINTS = 500
MOST_BARS = 10
MOST_NAMED = 5
_FAR = 1.5  # a case is named at this many times its baseline, or the inverse
_LABEL_HEIGHT = 7  # positions and sizes are percentages of the plot
_LABEL_WIDTH = 40


class Point(NamedTuple):
    case: str
    text: str
    x: float
    y: float
    is_outlier: bool


class ChartBar(NamedTuple):
    case: str
    text: str
    length: float


@dataclass(frozen=True)
class Scatter:
    title: str
    cases: int
    ticks: list[tuple[float, str]]
    points: list[Point]
    outliers: list[Point]
    labelled: list[Point]
    kind = "scatter"


@dataclass(frozen=True)
class Ranking:
    """A bar chart of the highest cases, for when no case has a baseline to stand against."""

    title: str
    cases: int
    ticks: list[tuple[float, str]]
    bars: list[ChartBar]
    means: list[ChartBar]  # the candidate's, then the baseline's if there is one
    kind = "ranking"


class VariantPoint(NamedTuple):
    name: str
    verdict: str
    text: str
    x: float
    y: float
    low: float
    high: float
    label_y: float


class QualityPlot(NamedTuple):
    measure: str
    ticks: list[tuple[float, str]]
    points: list[VariantPoint]
    left_out: list[str]


def quality_by_cost(report: VariantsReport) -> QualityPlot | None:
    """Place each variant by its cost, or by its tokens if no model's price is known."""
    is_priced = any(each.cost_usd is not None for each in report.variants)
    measure = Measure("cost", "Cost", dollars) if is_priced else MEASURES[0]
    known = [
        (each, amount)
        for each in report.variants
        if (amount := each.cost_usd if is_priced else each.tokens) is not None
    ]
    if not known:
        return None
    top, ticks = _axis(measure, max(amount for _, amount in known))
    points: list[VariantPoint] = []

    def outermost_first(pair: tuple[VariantResult, float]) -> tuple[float, float]:
        # Names point to the middle, so at one height the innermost has room beside its dot.
        return -abs((pair[0].quality.rate or 0) - 0.5), abs(pair[1] - top / 2)

    for each, amount in sorted(known, key=outermost_first):
        x, y = _percent(amount, top), _percent(each.quality.rate or 0, 1)
        low, high = (_percent(end, 1) for end in each.quality.interval or (0, 0))
        near = [p.label_y for p in points if abs(p.x - x) < _LABEL_WIDTH]
        label_y = y
        while any(abs(label_y - taken) < _LABEL_HEIGHT for taken in near):
            label_y += -1 if y >= 50 else 1  # towards the middle, and so clear of the axis
        text = f"{y:.0f}% at {measure.show(amount)}"
        points.append(VariantPoint(each.name, each.verdict, text, x, y, low, high, label_y))
    drawn = {point.name for point in points}
    left_out = [each.name for each in report.variants if each.name not in drawn]
    return QualityPlot(measure.key, ticks, points, left_out)


def charts(report: Report, overview: Overview) -> Iterator[Scatter | Ranking]:
    for measure in MEASURES:
        before, after = measure.by_case(overview.baseline), measure.by_case(overview.candidate)
        if shared := shared_cases(before, after):
            pairs = {case: (before[case], after[case]) for case in shared}
            yield _scatter(measure, pairs, _flagged(report, measure))
        elif after:
            yield _ranking(measure, before, after)


def _flagged(report: Report, measure: Measure) -> set[str | None]:
    comparisons = (c for rule in report.rules for c in rule.comparisons if c.measure == measure.key)
    return {each.case for comparison in comparisons for each in comparison.cases if each.outlier}


def _scatter(
    measure: Measure, pairs: Mapping[str, tuple[float, float]], flagged: Collection[str | None]
) -> Scatter:
    top, ticks = _axis(measure, max(map(max, pairs.values())))
    points = []
    for case in sorted(pairs, key=lambda c: (c not in flagged, -abs(pairs[c][1] - pairs[c][0]))):
        before, after = pairs[case]
        text = f"{measure.show(before)} → {measure.show(after)} ({change(before, after)})"
        # Twice a few milliseconds is a large ratio, but the point still sits on the diagonal.
        is_far = max(before, after) > _FAR * min(before, after) and abs(after - before) > top / 20
        x, y = _percent(before, top), _percent(after, top)
        points.append(Point(case, text, x, y, case in flagged or is_far))
    outliers = [point for point in points if point.is_outlier]
    labelled: list[Point] = []
    for point in outliers[:MOST_NAMED]:
        if not any(_collide(point, other) for other in labelled):
            labelled.append(point)
    return Scatter(measure.title, len(pairs), ticks, _thinned(points), outliers, labelled)


def _thinned(points: list[Point]) -> list[Point]:
    """Keep the points that moved most, and an even sample of the rest."""
    if len(points) <= MOST_POINTS:
        return points
    kept = MOST_POINTS // 5
    stride = math.ceil((len(points) - kept) / (MOST_POINTS - kept))
    return points[:kept] + points[kept::stride]


def _collide(one: Point, other: Point) -> bool:
    return abs(one.y - other.y) < _LABEL_HEIGHT and abs(one.x - other.x) < 2 * _LABEL_WIDTH


def _ranking(measure: Measure, before: Mapping[str, float], after: Mapping[str, float]) -> Ranking:
    highest = sorted(after.items(), key=lambda item: (-item[1], item[0]))[:MOST_BARS]
    sides = {"mean": after, "baseline mean": before}
    means = [(name, fmean(side.values())) for name, side in sides.items() if side]
    top, ticks = _axis(measure, max(figure for _name, figure in highest + means))

    def bars(figures: list[tuple[str, float]]) -> list[ChartBar]:
        return [ChartBar(name, measure.show(n), _percent(n, top)) for name, n in figures]

    return Ranking(measure.title, len(after), ticks, bars(highest), bars(means))


def _axis(measure: Measure, highest: float) -> tuple[float, list[tuple[float, str]]]:
    """Return the end of an axis that starts at zero, and up to six round ticks."""
    is_time, is_cost = measure.key == "duration", measure.key == "cost"
    least = max(highest * 1.02 / 5, 0.001 if is_time else 1e-6 if is_cost else 1)
    power = 10 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
    steps = max(math.ceil(highest * 1.02 / step), 1)
    units: dict[float, str]
    units = {1: "s", 0.001: "ms"} if is_time else {10**9: "B", 10**6: "M", 1000: "k", 1: ""}
    unit = next((size for size in units if size <= steps * step), min(units))
    labels = ["0", *(f"{n * step / unit:,g}{units[unit]}" for n in range(1, steps + 1))]
    labels = [dollars(n * step) for n in range(steps + 1)] if is_cost else labels
    return steps * step, [(_percent(n, steps), label) for n, label in enumerate(labels)]


def _percent(part: float, whole: float) -> float:
    return round(100 * max(part, 0) / whole, 2)
