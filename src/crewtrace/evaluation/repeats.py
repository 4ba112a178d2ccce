"""Says when `--repeat auto` has seen enough, by rules that stay valid under repeated looks."""

from __future__ import annotations

import math
from dataclasses import dataclass

from crewtrace.evaluation.engine import Counts

NOT_SETTLED = "the runs stopped before they settled this"
STEADY_RUNS = 3  # that must agree before a case is taken to have no noise
_EARLY_SHARE = 0.25  # of the chance of a false failure, for all looks before the last
_WALDS_ODDS = 20
_ODDS_THAT_MATTER = 2


@dataclass(frozen=True)
class Look:
    """One look at the runs so far. A fixed number of runs is looked at once, with no Look."""

    number: int  # from 1
    is_last: bool

    @property
    def share(self) -> float:
        """This look's share of the chance of a false failure. All looks' shares add up to 1."""
        if self.is_last:
            return 1 if self.number == 1 else 1 - _EARLY_SHARE
        return _EARLY_SHARE / (self.number * (self.number + 1))


def is_share_settled(share: float, counts: Counts, of_repeats: Counts | None = None) -> bool:
    """Apply Wald's test to `in N% of runs`: twice the odds of N% against half of them.

    `of_repeats` counts each conversation once. Its turns weigh as one, as they are not independent.
    """
    shapes = (of_repeats or counts).cases.keys()
    if shapes and all(runs >= STEADY_RUNS and passes in (0, runs) for runs, passes in shapes):
        return True
    if not share:
        return True
    odds = share / (1 - share)
    high, low = (each / (1 + each) for each in (odds * _ODDS_THAT_MATTER, odds / _ODDS_THAT_MATTER))
    evidence = counts.held * math.log(high / low)
    evidence += counts.violated * math.log((1 - high) / (1 - low))
    evidence *= of_repeats.applied / counts.applied if of_repeats else 1
    is_met = counts.held >= round(share * (counts.held + counts.violated), 9)
    return (evidence if is_met else -evidence) >= math.log(_WALDS_ODDS)
