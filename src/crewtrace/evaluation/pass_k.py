"""Estimates pass^k: the chance that k runs of a case all pass."""

from __future__ import annotations

import math
from collections import Counter

from crewtrace.evaluation.engine import Counts

_MOST_K = 10


def pass_k(counts: Counts) -> tuple[float, ...]:
    """Give the chance for k = 1, 2, ..., up to the number of runs that half of the cases have.

    A case with fewer than k runs passes if all of them did, so that no broken run is left out.
    """
    cases = Counter(counts.cases)
    enough = (k for k in range(_MOST_K, 1, -1) if 2 * _with_runs(cases, k) >= cases.total() > 0)
    most = next(enough, 0)
    caseless_passes = counts.held - sum(passes * n for (_, passes), n in cases.items())
    caseless = counts.applied - sum(runs * n for (runs, _), n in cases.items())
    cases += Counter({(1, 1): caseless_passes, (1, 0): caseless - caseless_passes})
    return tuple(
        math.fsum(
            n * math.comb(passes, min(k, runs)) / math.comb(runs, min(k, runs))
            for (runs, passes), n in cases.items()
        )
        / cases.total()
        for k in range(1, most + 1)
    )


def _with_runs(cases: Counter[tuple[int, int]], least: int) -> int:
    return sum(n for (runs, _), n in cases.items() if runs >= least)
