"""Tests whether a rule passes less often than before, with a correction for many rules."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_ROUNDING = 1 + 1e-9


class Stratum(NamedTuple):
    """One case's decided runs on each side, and how many of them violated the rule."""

    baseline_runs: int
    baseline_failures: int
    runs: int
    failures: int


class Chances(NamedTuple):
    observed: float
    possible: Sequence[float]  # every p-value that these runs could have given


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

    weights, seen = numpy.ones(1), 0
    for stratum, cases in Counter(strata).items():
        failures = stratum.failures + stratum.baseline_failures
        possible = range(max(0, failures - stratum.baseline_runs), min(failures, stratum.runs) + 1)
        if len(possible) == 1:
            continue
        # Each term from the one before: SciPy's hypergeom takes seconds for thousands of runs.
        k = numpy.array(possible[:-1], dtype=float)
        ratios = (failures - k) * (stratum.runs - k)
        ratios /= (k + 1) * (stratum.baseline_runs - failures + k + 1)
        logs = numpy.concatenate([[0], numpy.log(ratios).cumsum()])
        own = numpy.exp(logs - logs.max())
        own /= own.sum()
        seen += (stratum.failures - possible.start) * cases
        for _ in range(cases):
            weights = numpy.convolve(weights, own)
    tails = numpy.minimum(weights[::-1].cumsum()[::-1], 1).tolist()
    return Chances(tails[seen], tails)


def corrected(family: Sequence[Chances]) -> list[float]:
    """Apply Holm's correction, counting for each rule only the p-values that it could have given.

    So rules that nearly always hold, which could never fail by chance, cost the others nothing.
    """
    order = sorted(range(len(family)), key=lambda index: family[index].observed)
    found, highest = [1.0] * len(family), 0.0
    for rank, index in enumerate(order):
        seen = family[index].observed
        rivals = (family[each].possible for each in order[rank:])
        total = sum(next((p for p in own if is_within(p, seen)), 0) for own in rivals)
        found[index] = highest = min(max(highest, total), 1)
    return found


def chance_of_a_clean_fall(held: int, broke: int) -> float:
    """Give the most that chance could make a rule hold in these runs and break in those."""
    share = held / (held + broke)
    return share**held * (1 - share) ** broke


def chance_of_at_least(hits: int, tries: int, share: float) -> float:
    """Give the chance of so many hits, or more, if each try hits with this chance."""
    from scipy.special import bdtrc  # slow to import

    return float(bdtrc(hits - 1, tries, share))


def is_within(p_value: float, level: float) -> bool:
    """Compare a p-value with a level that it may equal exactly, as 1/20 for three against three."""
    return p_value <= level * _ROUNDING
