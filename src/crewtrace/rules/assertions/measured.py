"""Defines the base of the assertions that bound one figure of a run."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from crewtrace.rules import missing_data
from crewtrace.rules.assertions.base import (
    Assertion,
    Ceiling,
    Check,
    Finding,
    LiveParts,
    Meter,
    Relative,
)
from crewtrace.rules.missing_data import MissingData
from crewtrace.rules.plan import Runs
from crewtrace.rules.quantity import COUNT, UNBOUNDED, Band, Bounds, UnitOfMeasure
from crewtrace.rules.scope import Scope

Locator = Callable[[Runs, float], Iterable[Finding]]


@dataclass(frozen=True)
class Figure:
    known: str  # SQL for the part of it that is certain
    missing: Sequence[MissingData]  # while one is present, it may be any amount larger
    locate: Locator  # for runs over the given limit: the span to look at, and a few words
    at_most: str | None = None  # a ceiling when content is missing, if that can raise it
    doubt: str = "NULL"  # SQL for which content is missing, and why

    @property
    def most(self) -> str:
        ceiling = self.at_most or self.known
        return f"CASE WHEN {missing_data.any_of(self.missing)} THEN {UNBOUNDED} ELSE {ceiling} END"


class Measured(Assertion):
    """An assertion with one key, whose value is a quantity."""

    unit: ClassVar[UnitOfMeasure] = COUNT
    sentence: ClassVar[str]  # what happened, with {} for the figure and (s) for a plural
    meter: ClassVar[Meter | None] = None  # for a budget, which the guard can enforce
    only_grows: ClassVar[bool] = False  # as a run goes on; every budget does

    @classmethod
    @abstractmethod
    def figure(cls, scope: Scope) -> Figure: ...

    @classmethod
    def exactly(cls, scope: Scope) -> str:
        """Give SQL for the figure, or NULL where data is missing."""
        figure = cls.figure(scope)
        return f"CASE WHEN {figure.most} = {figure.known} THEN CAST({figure.known} AS DOUBLE) END"

    def compile(self, scope: Scope) -> Check:
        [(key, limits)] = self
        figure = self.figure(scope)
        doubt = missing_data.first_message(figure.missing, figure.doubt)
        if isinstance(limits, Band):
            value = scope.plan.column(self.exactly(scope))
            relative = Relative(key, value, self.unit, limits)
            holds = f"CASE WHEN {value} IS NOT NULL THEN TRUE END"
            return Check(holds, doubt, lambda _: (), relative=relative)
        known = scope.plan.column(figure.known)
        return Check(
            limits.holds(known, figure.most),
            doubt,
            lambda runs: self._explain(runs, known, limits, figure.locate),
        )

    @property
    def stays_true(self) -> bool:
        return (self.only_grows or self.meter is not None) and self._limit == math.inf

    def live_parts(self) -> LiveParts:
        if self.meter is None or self._limit == math.inf:
            return super().live_parts()
        upper, afterwards = self._upper_limit_alone()
        return LiveParts(
            ceiling=Ceiling(upper.compile, self._limit, self.meter), afterwards=afterwards
        )

    @property
    def _limit(self) -> float:
        [(_, limits)] = self
        return limits.high if isinstance(limits, Bounds) else math.inf

    def _upper_limit_alone(self) -> tuple[Measured, list[str]]:
        """Give the assertion without its lower limit, and the words for what that leaves out."""
        [(key, limits)] = self
        if limits.low <= 0:
            return self, []
        upper = self.model_copy(update={key: replace(limits, low=-math.inf)})
        return upper, [f"the lower limit of {key}"]

    def _explain(
        self, runs: Runs, known: str, limits: Bounds, locate: Locator
    ) -> Iterator[Finding]:
        found = {}
        if 0 <= limits.high < math.inf:
            over = runs.where(f"{known} > {limits.high:.17e}")
            found = {finding.run_id: finding for finding in locate(over, limits.high)}
        for run in runs.rows(known):
            amount = self.unit.show(run[known])
            happened = self.sentence.replace("(s)", "" if amount == "1" else "s").format(amount)
            message = f"{happened}; expected {limits}"
            culprit = found.get(run["run_id"], Finding("", None, ""))
            detail = f". {culprit.message}" if culprit.message else ""
            yield Finding(run["run_id"], culprit.span_id, message + detail)


def crossing(source: str, amount: str = "1") -> Locator:
    """Locate the span that took the running total of `amount` past the limit."""

    def locate(runs: Runs, limit: float) -> Iterator[Finding]:
        in_order = "PARTITION BY run_id ORDER BY start_ns, span_id"
        totals = (
            f"(SELECT *, sum({amount}) OVER ({in_order}) AS so_far "
            f"FROM {source} WHERE {runs.membership})"
        )
        first = f"so_far > {limit:.17e} AND so_far - ({amount}) <= {limit:.17e}"
        for row in runs.rows_in(totals, "so_far", first):
            yield Finding(row["run_id"], row["span_id"], "")

    return locate
