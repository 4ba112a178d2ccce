"""Finds the cases that two sides can be compared on, and what is missing."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Generic, TypeVar

from crewtrace.compare.power import MoreRuns
from crewtrace.compare.snapshot import Snapshot
from crewtrace.evaluation.measures import NOT_APPLIED, rounded
from crewtrace.evaluation.reuse import Reuse
from crewtrace.model.overview import NO_CASE
from crewtrace.text import case_name, count, listing

_Value = TypeVar("_Value")
# Every case, with a value for each run that the rule applied to: None where it is not known.
Side = Mapping[str, Sequence[_Value | None]]


def shared_cases(before: Collection[str], after: Collection[str]) -> list[str]:
    """Give the cases to pair by: none, unless they are most of one side's.

    Two days of production share a greeting or two, and those say nothing of the rest.
    """
    shared = {*before} & {*after} - {NO_CASE}
    fewest = min(len({*side} - {NO_CASE}) for side in (before, after))
    return sorted(shared) if 2 * len(shared) > fewest else []


@dataclass(frozen=True)
class Sides:
    before: Snapshot
    after: Snapshot
    is_paired: bool
    twinned: frozenset[str] = frozenset()  # cases whose runs match the baseline's one for one
    has_reused: bool = False

    @classmethod
    def of(
        cls,
        before: Snapshot,
        after: Snapshot,
        reused: Mapping[str, Reuse] = MappingProxyType({}),
        *,
        unpaired: bool = False,
    ) -> Sides:
        """Pair the sides. A run that reused answers is set against the run that gave them."""
        shared = [] if unpaired else shared_cases(before.cases, after.cases)
        twinned = {}
        for name in shared if reused else ():
            old, new = before.cases[name], after.cases[name]
            recorded = [
                reused[run].recorded_tokens if run in reused else None for run in new.repeats
            ]
            if twins := _twins(old.measurements.get("tokens", ()), recorded):
                twinned[name] = old.at(twins)
        if twinned:
            before = before.model_copy(update={"cases": before.cases | twinned})
        return cls(before, after, bool(shared), frozenset(twinned), bool(reused))


def _twins(baseline: Sequence[object], recorded: Sequence[int | None]) -> list[int] | None:
    """Find a different baseline run for each recording, by its tokens, if all have one."""
    free, twins = dict(enumerate(baseline)), []
    for tokens in recorded:
        saved = tokens and rounded(float(tokens))
        if (twin := next((n for n, own in free.items() if saved and own == saved), None)) is None:
            return None
        del free[twin]
        twins.append(twin)
    return twins


class Pairing(Generic[_Value]):
    def __init__(
        self, baseline: Side[_Value], candidate: Side[_Value], noun: str, is_paired: bool = True
    ) -> None:
        self.before, self.after = known(baseline), known(candidate)
        self.is_paired = is_paired
        self.shared = sorted(self.before.keys() & self.after.keys()) if self.is_paired else []
        self.is_possible = bool(self.shared if self.is_paired else self.before and self.after)
        self.doubts: list[str] = []  # any of these keeps the comparison from passing
        self.notes: list[str] = []

        applied = {case for case, values in baseline.items() if values}
        known_before = self.after.keys() & baseline.keys() if self.shared else ()
        self.newly_applied = sorted({*known_before} - applied)
        self.absent = sorted(applied - candidate.keys()) if self.is_paired else []
        if self.absent:
            self.doubts.append(
                f"the candidate has no run of the baseline's {cases_named(self.absent)}. "
                "Run every case, choose some with --case (-k for a suite), or compare with "
                "--unpaired. After removing a case, save the baseline again"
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
        # Runs that have no case are not repeats of one, so each counts.
        sizes = {case: len(own) if case == NO_CASE else 1 for case, own in candidate.items()}
        unseen, whole = sum(sizes[case] for case in sizes.keys() - baseline), sum(sizes.values())
        if self.is_paired and 2 * unseen > whole:
            self.doubts.append(
                f"{unseen:,} of {count(whole, 'case')} are not in the baseline. "
                "Save it again, or compare with --unpaired"
            )
        elif self.shared and (new := sorted(self.after.keys() - applied)):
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
    names = listing([case_name(case) for case in cases])
    return f"case{'s' if len(cases) > 1 else ''} {names}"


def chance(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def more_runs(more: MoreRuns, is_paired: bool, *, is_sure: bool = True) -> str:
    runs = count(more.candidate, "more run") + (" a case" if is_paired else "")
    if not more.candidate:
        return f"About {count(more.baseline, 'more run')} a case in the baseline would settle it"
    baseline = f", and {more.baseline:,} more in the baseline," if more.baseline else ""
    return f"About {runs}{baseline} {'would' if is_sure else 'may'} settle it"


def sentences(parts: Sequence[str]) -> str:
    return ". ".join([*parts[:1], *(part[0].upper() + part[1:] for part in parts[1:])])


def known(side: Side[_Value]) -> dict[str, list[_Value]]:
    kept = {case: [v for v in values if v is not None] for case, values in side.items()}
    return {case: values for case, values in kept.items() if values}
