"""Defines the per-case overview of a check: verdict counts by rule, and what each case spent."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from crewtrace.model.results import Verdict

NO_CASE = ""  # stands for the runs that have none
FIGURES = ("tokens", "duration", "cost", "llm_calls", "tool_calls")


class Cell(NamedTuple):
    """The runs of one case, counted by their verdict under one rule."""

    applied: int = 0
    violated: int = 0
    undecided: int = 0

    @classmethod
    def total(cls, cells: Iterable[Cell]) -> Cell:
        return cls(*map(sum, zip(*cells, strict=True)))

    @property
    def verdict(self) -> Verdict:
        if self.violated or self.undecided:
            return "fail" if self.violated else "undecided"
        return "pass" if self.applied else "untriggered"


class CaseMeans(NamedTuple):
    """Means over a case's runs. A figure is None when no run of the case has it."""

    runs: int
    tokens: float | None
    duration: float | None


class CaseSide(NamedTuple):
    """One case's runs, in the candidate or in the baseline."""

    run_ids: Sequence[str]  # oldest first
    figures: Mapping[str, Sequence[float | None]]  # for each of FIGURES, a value for each run
    sequences: Sequence[tuple[str, ...]] = ()  # each order of tools; read only with a baseline
    best_run: str | None = None  # of a baseline: the newest that broke the fewest rules


Cells = Mapping[str, Mapping[str, Cell]]  # by rule, then case; only where the rule applied


@dataclass(frozen=True)
class Overview:
    cells: Cells = field(default_factory=dict)
    candidate: Mapping[str, CaseMeans] = field(default_factory=dict)  # by case
    baseline: Mapping[str, CaseMeans] = field(default_factory=dict)
    baseline_cells: Cells = field(default_factory=dict)  # for the rules whose results it kept
    past_band: Mapping[str, frozenset[str]] = field(default_factory=dict)  # cases, by rule
    candidate_runs: Mapping[str, CaseSide] = field(default_factory=dict)  # by case
    baseline_runs: Mapping[str, CaseSide] = field(default_factory=dict)
    unsettled: frozenset[str] = frozenset()  # cases whose next run could change the verdict
