"""Every case of a check at a glance: what the HTML report draws beside the verdicts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Tally(NamedTuple):
    applied: int
    violated: int
    undecided: int


class Spending(NamedTuple):
    """Means over a case's runs. None when no run of it has the figure."""

    runs: int
    tokens: float | None
    duration: float | None


@dataclass(frozen=True)
class Overview:
    """Mappings are by case, which is "" for runs that have none."""

    tallies: Mapping[str, Mapping[str, Tally]]  # by rule, then case; only where the rule applied
    candidate: Mapping[str, Spending]
    baseline: Mapping[str, Spending]  # empty without a baseline
