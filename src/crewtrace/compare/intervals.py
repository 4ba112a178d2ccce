"""Estimates how far a figure moved between two sets of runs, with no verdict."""

from __future__ import annotations

import math
from collections.abc import Mapping
from statistics import NormalDist, fmean
from typing import NamedTuple

from crewtrace.compare import noise
from crewtrace.compare.noise import CaseChange, Sample
from crewtrace.compare.snapshot import Snapshot

Samples = Mapping[str, Sample]  # by case


class Shift(NamedTuple):
    """The change in a mean, over the cases that both sides have if there are any."""

    baseline: float
    change: float
    margin: float | None  # of a 95% interval; None with too few runs to tell the noise

    @property
    def is_clear(self) -> bool:
        return self.margin is not None and abs(self.change) > self.margin


def samples(snapshot: Snapshot, measure: str) -> Samples:
    known = {
        name: [v for v in case.measurements.get(measure, ()) if isinstance(v, int | float)]
        for name, case in snapshot.cases.items()
    }
    return {name: values for name, values in known.items() if values}


def mean(side: Samples) -> float | None:
    """Give the mean over cases of each case's mean."""
    return fmean(map(fmean, side.values())) if side else None


def of_share(held: int, runs: int) -> tuple[float, float]:
    """Give Wilson's 95% interval of the share of runs that hold."""
    z = NormalDist().inv_cdf(1 - noise.INTERVAL_TAIL)
    centre = (held + z**2 / 2) / (runs + z**2)
    reach = z * math.sqrt(held * (runs - held) / runs + z**2 / 4) / (runs + z**2)
    return (centre - reach if held else 0, centre + reach if held < runs else 1)


def shift(before: Samples, after: Samples) -> Shift | None:
    if not (before and after):
        return None
    if shared := sorted(before.keys() & after.keys()):
        cases = [CaseChange.of_runs(before[case], after[case]) for case in shared]
        found = noise.within_cases(cases) or noise.between_cases(cases)
        return Shift(
            fmean(fmean(before[case]) for case in shared),
            fmean(case.change for case in cases),
            found.spread().margin() if found else None,
        )
    old, new = ([fmean(own) for own in side.values()] for side in (before, after))
    margin = noise.between_groups(old, new).margin() if min(len(old), len(new)) > 1 else None
    return Shift(fmean(old), fmean(new) - fmean(old), margin)
