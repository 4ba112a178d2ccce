"""Tests whether a rule passes less often than before, with a correction for many rules."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from crewtrace.compare.bands import ALPHA

# Eight cases broken and none fixed (p = 1/256) must fail, however many rules they break.
_MOST_SHARES = 12


class Stratum(NamedTuple):
    """One case's decided runs on each side, and how many of them violated the rule."""

    baseline_runs: int
    baseline_failures: int
    runs: int
    failures: int


class Chances(NamedTuple):
    observed: float
    least: float  # the smallest p-value that these runs could have given


def is_worse(strata: Iterable[Stratum]) -> bool:
    """Tell whether the candidate has more than its share of the failures."""
    excess = math.fsum(
        s.failures - s.runs * (s.failures + s.baseline_failures) / (s.runs + s.baseline_runs)
        for s in strata
    )
    return excess > 1e-9


def chances(strata: Iterable[Stratum]) -> Chances:
    """Return the chance of this many candidate failures, or more, if nothing had changed.

    Each case's failures would then fall on its runs at random, so the candidate's total is a sum
    of hypergeometric variables. With one run a side this is McNemar's exact test, and with one
    stratum it is Fisher's.
    """
    import numpy
    from scipy.stats import hypergeom

    weights, seen = numpy.ones(1), 0
    for stratum, cases in Counter(strata).items():
        failures = stratum.failures + stratum.baseline_failures
        possible = range(max(0, failures - stratum.baseline_runs), min(failures, stratum.runs) + 1)
        if len(possible) == 1:
            continue
        own = hypergeom.pmf(possible, stratum.runs + stratum.baseline_runs, failures, stratum.runs)
        seen += (stratum.failures - possible.start) * cases
        for _ in range(cases):
            weights = numpy.convolve(weights, own)
    return Chances(min(1.0, float(weights[seen:].sum())), float(weights[-1]))


def tarone_level(least_chances: Sequence[float]) -> float:
    """Return bonferroni's level, shared only among the rules that could possibly reach it."""
    for shares in range(1, _MOST_SHARES):
        if sum(is_within(least, ALPHA / shares) for least in least_chances) <= shares:
            return ALPHA / shares
    return ALPHA / _MOST_SHARES


def is_within(p_value: float, level: float) -> bool:
    """Compare a p-value with a level that it may equal exactly, as 1/20 for three against three."""
    return p_value <= level * (1 + 1e-9)
