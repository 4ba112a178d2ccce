"""Estimates pass^k: the chance that k runs of a case all pass."""

from __future__ import annotations

import math
from collections.abc import Mapping

_MOST_K = 10


def pass_k(cases: Mapping[tuple[int, int], int]) -> tuple[float, ...]:
    """Give the chance for k = 1, 2, ..., from the number of cases by (runs, passes).

    k goes up to the number of runs that half of the cases have. Cases with fewer are left out.
    """
    total = sum(cases.values())
    for most in range(_MOST_K, 1, -1):
        repeated = {shape: n for shape, n in cases.items() if shape[0] >= most}
        if repeated and 2 * (size := sum(repeated.values())) >= total:
            return tuple(
                math.fsum(
                    n * math.comb(passes, k) / math.comb(runs, k)
                    for (runs, passes), n in repeated.items()
                )
                / size
                for k in range(1, most + 1)
            )
    return ()
