"""Finds the cases that two sides can be compared on, and what is missing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

from crewtrace.evaluation.measures import NOT_APPLIED
from crewtrace.model.overview import NO_CASE
from crewtrace.text import listing, one_line

_Value = TypeVar("_Value")
# Every case, with a value for each run that the rule applied to: None where it is not known.
Side = Mapping[str, Sequence[_Value | None]]


class Pairing(Generic[_Value]):
    def __init__(self, baseline: Side[_Value], candidate: Side[_Value], noun: str) -> None:
        self.before, self.after = _known(baseline), _known(candidate)
        self.is_paired = bool((baseline.keys() & candidate.keys()) - {NO_CASE})
        self.shared = sorted(self.before.keys() & self.after.keys()) if self.is_paired else []
        self.is_possible = bool(self.shared if self.is_paired else self.before and self.after)
        self.doubts: list[str] = []  # any of these keeps the comparison from passing
        self.notes: list[str] = []

        applied = {case for case, values in baseline.items() if values}
        self.absent = sorted(applied - candidate.keys()) if self.is_paired else []
        if self.absent:
            self.doubts.append(
                f"the candidate has no run of the baseline's {cases_named(self.absent)}. "
                "Run every case, or choose some with --case"
            )
        # Unpaired, each case is just one more sample, and the known ones are enough.
        if (unknown := sorted(applied - self.before.keys())) and (
            self.is_paired or not self.before
        ):
            self.doubts.append(
                f"the baseline has no {noun} for {cases_named(unknown)}. Record it again"
            )
        if not (self.is_possible or self.doubts):
            self.doubts.append(
                "there are no runs on both sides to compare"
                if applied
                else "the rule applied to no run of the baseline. Record a new one"
            )
        if self.shared and (new := sorted(self.after.keys() - applied)):
            self.notes.append(f"left out, as the baseline has no such run: {cases_named(new)}")

    def groups(self) -> tuple[list[_Value], list[_Value]]:
        """Return the known values that are compared, on each side."""
        before, after = (
            [value for case in self.shared or side for value in side[case]]
            for side in (self.before, self.after)
        )
        return before, after


def applied_only(measured: Mapping[str, Sequence[float | str | None]]) -> Side[float]:
    return {
        case: [None if v is None else float(v) for v in values if v != NOT_APPLIED]
        for case, values in measured.items()
    }


def cases_named(cases: Sequence[str]) -> str:
    names = listing([one_line(case or "(none)", 40) for case in cases])
    return f"case{'s' if len(cases) > 1 else ''} {names}"


def chance(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def sentences(parts: Sequence[str]) -> str:
    return ". ".join([*parts[:1], *(part[0].upper() + part[1:] for part in parts[1:])])


def _known(side: Side[_Value]) -> dict[str, list[_Value]]:
    known = {case: [v for v in values if v is not None] for case, values in side.items()}
    return {case: values for case, values in known.items() if values}
