"""Decides how much support makes a rule or a near-miss, and what chance alone would explain."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from crewtrace.suggest.sample import Crew, SampledRun

FEWEST_RUNS = 5
FEWEST_CASES = 3
NEAR = 0.9  # the share of runs in which a near-miss holds
_FEW_BREAKS, _NEAR_WITH_FEW = 2, 0.8  # among ten runs, two are already a fifth
_CHANCE = 0.01
_MOST_CASES_COMPARED = 60


@dataclass(frozen=True)
class Support:
    held: Sequence[SampledRun]
    broken: Sequence[SampledRun]

    @classmethod
    def of(cls, results: Iterable[tuple[SampledRun, bool]]) -> Support:
        pairs = list(results)
        return cls([run for run, held in pairs if held], [run for run, held in pairs if not held])

    @property
    def runs(self) -> int:
        return len(self.held) + len(self.broken)

    @property
    def cases(self) -> int:
        return len({run.case for run in self.held})

    @property
    def share(self) -> float:
        return len(self.held) / (self.runs or 1)

    @property
    def to_blame(self) -> str | None:
        """The one experiment that broke what the others kept to: a regression, however common."""
        experiments = {run.stored.experiment for run in self.broken}
        if len(experiments) != 1 or len(self.broken) < FEWEST_CASES:
            return None
        [name] = experiments
        elsewhere = sum(run.stored.experiment != name for run in self.held)
        return name if elsewhere >= max(FEWEST_RUNS, len(self.broken)) else None

    def is_enough(self, crew: Crew, fewest: int = FEWEST_RUNS, near: float = NEAR) -> bool:
        """Tell whether enough runs agree. A crew with fewer than are asked for needs all it has."""
        is_supported = len(self.held) >= max(FEWEST_RUNS, min(fewest, len(crew.runs)))
        is_varied = self.cases >= min(FEWEST_CASES, crew.cases)
        if len(self.broken) <= _FEW_BREAKS:
            near = min(near, _NEAR_WITH_FEW)
        return is_supported and is_varied and (self.share >= near or self.to_blame is not None)


def is_unlikely(hits: int, tries: int, chance: float) -> bool:
    """Tell whether luck would rarely give so many hits."""
    tail = (
        math.comb(tries, n) * chance**n * (1 - chance) ** (tries - n)
        for n in range(hits, tries + 1)
    )
    return sum(tail) <= _CHANCE


def is_carried(sightings: Iterable[tuple[SampledRun, str | None, Collection[str]]]) -> bool:
    """Tell whether a value really comes from among those on offer in its own run.

    A constant, a small number or a common word would be found in other cases' runs as well.
    """
    by_case = {run.case: (value, offered) for run, value, offered in sightings}
    cases = list(by_case.values())[:_MOST_CASES_COMPARED]
    if len(cases) < FEWEST_CASES:
        return False
    own = sum(value in offered for value, offered in cases)
    everywhere = sum(value in offered for value, _ in cases for _, offered in cases)
    chance = (everywhere - own) / (len(cases) * (len(cases) - 1))
    return chance < 0.6 and is_unlikely(own, len(cases), chance)
