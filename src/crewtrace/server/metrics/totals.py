"""Holds the counters' values, under a bounded number of labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from crewtrace.server.metrics.catalogue import FAMILIES, Family
from crewtrace.text import one_line

Labels = tuple[str, ...]
Cell = str | int  # one of a counter's kinds, the place of a bucket, or SUM

SUM = "sum"
OTHER = "other"
MOST_VALUES = 100  # of a label
MOST_RULES = 1000
MOST_COMBINATIONS = 1000  # of a metric's labels
_LONGEST_VALUE = 200


class CounterValues:
    def __init__(self) -> None:
        self._cells: dict[Family, dict[Labels, dict[Cell, float]]] = {f: {} for f in FAMILIES}
        self._values: dict[str, set[str]] = defaultdict(set)
        self._scraped: set[tuple[Family, Labels]] = set()
        self._shown_as_zero: set[tuple[Family, Labels]] = set()

    def add(self, family: Family, labels: Labels, cell: Cell, amount: float) -> None:
        self._cells_of(family, labels)[cell] += amount

    def set(self, family: Family, labels: Labels, amount: float) -> None:
        self._cells_of(family, labels)[""] = amount

    def families(self, *, is_scraper: bool) -> Iterator[Metric]:
        """Give the metrics. A scraper gets a new series first as 0, for `increase()` to see."""
        for family, by_labels in self._cells.items():
            shown = dict(by_labels)
            if is_scraper:
                new = {labels for labels in shown if (family, labels) not in self._scraped}
                self._shown_as_zero.update((family, labels) for labels in new)
                shown.update(dict.fromkeys(new, {}))  # noqa: RUF024
            yield (_histogram if family.buckets else _counter)(family, shown)

    def scraped(self) -> None:
        """Note that the scraper took its answer, so new series can show their values."""
        self._scraped |= self._shown_as_zero
        self._shown_as_zero.clear()

    def _cells_of(self, family: Family, given: Labels) -> dict[Cell, float]:
        by_labels = self._cells[family]
        if given in by_labels:
            return by_labels[given]
        labels = tuple(map(self._bounded, family.labels, given))
        if labels not in by_labels and len(by_labels) >= MOST_COMBINATIONS:
            labels = tuple(
                value if name == "severity" else OTHER
                for name, value in zip(family.labels, labels, strict=True)
            )
        return by_labels.setdefault(labels, defaultdict(float))

    def _bounded(self, name: str, given: str) -> str:
        value, seen = one_line(given, _LONGEST_VALUE), self._values[name]
        if value not in seen and len(seen) >= (MOST_RULES if name == "rule" else MOST_VALUES):
            return OTHER
        seen.add(value)
        return value


def _counter(family: Family, by_labels: dict[Labels, dict[Cell, float]]) -> Metric:
    names = [*family.labels, family.kind_label] if family.kinds else family.labels
    metric = CounterMetricFamily(f"crewtrace_{family.name}", family.help, labels=names)
    for labels, cells in by_labels.items():
        for kind in family.kinds or [""]:
            metric.add_metric([*labels, kind] if kind else labels, cells.get(kind, 0))
    return metric


def _histogram(family: Family, by_labels: dict[Labels, dict[Cell, float]]) -> Metric:
    metric = HistogramMetricFamily(f"crewtrace_{family.name}", family.help, labels=family.labels)
    bounds = [*map(floatToGoString, family.buckets), "+Inf"]
    for labels, cells in by_labels.items():
        counts = accumulate(cells.get(place, 0) for place in range(len(bounds)))
        metric.add_metric(labels, list(zip(bounds, counts, strict=True)), cells.get(SUM, 0))
    return metric
