"""Defines what `bisect`, `mutate`, `coverage` and a comparison of variants report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from crewtrace.model.results import Verdict

MutantKind = Literal["drop_instruction", "remove_tool", "tool_fails", "tool_returns_nothing"]
MutantVerdict = Literal["caught", "survived", "undecided"]
GapKind = Literal["tool", "sequence", "branch", "error"]
_EXIT_CODES = {"fail": 1, "elsewhere": 1, "undecided": 3}


@dataclass(frozen=True, kw_only=True)
class ExperimentReport:
    verdict: str
    summary: str
    experiment: str  # of the unchanged crew. A variant's is this, a colon and its name
    runs: int  # of cases, over all variants
    unmocked_tools: tuple[str, ...] = ()
    messages: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES.get(self.verdict, 0)


@dataclass(frozen=True)
class Tally:
    passed: int
    runs: int


@dataclass(frozen=True, kw_only=True)
class Edit:
    where: str  # "task write_digest: description"
    before: str  # the baseline's text; "" for a part that it lacks
    after: str


@dataclass(frozen=True, kw_only=True)
class Culprit(Edit):
    group: int  # edits of one group break the suite only together
    cases: tuple[str, ...]  # on which it was confirmed
    kept: Tally  # fresh runs with the edit
    undone: Tally  # and without
    experiment: str  # of those without


@dataclass(frozen=True, kw_only=True)
class BisectReport(ExperimentReport):
    verdict: Literal["found", "elsewhere", "pass", "undecided"]
    baseline: str
    culprits: tuple[Culprit, ...] = ()
    undo: tuple[Edit, ...] = ()  # the smallest set whose undoing mends the cases
    suspects: tuple[Edit, ...] = ()  # that the search came to, and no runs confirmed
    edits: tuple[Edit, ...] = ()  # all that were searched
    not_undone: tuple[Edit, ...] = ()  # differences that a variant cannot take back
    broken_cases: tuple[str, ...] = ()
    broken_rules: tuple[str, ...] = ()
    unexplained_cases: tuple[str, ...] = ()  # that fail with every edit undone


@dataclass(frozen=True, kw_only=True)
class Mutant(Edit):
    kind: MutantKind
    verdict: MutantVerdict
    reason: str
    cases: int  # that reach the part
    runs: int = 0
    experiment: str | None = None
    behaviour_changed: bool | None = None  # of a survivor that ran, unless noise hides it
    suggested_rule: str | None = None  # as YAML


@dataclass(frozen=True, kw_only=True)
class MutateReport(ExperimentReport):
    verdict: Literal["pass", "gaps", "fail", "undecided"]  # gaps: survivors, and no --min-score
    mutants: tuple[Mutant, ...] = ()
    score: float | None = None  # the share of mutants that were caught
    min_score: float | None = None


@dataclass(frozen=True, kw_only=True)
class Rate:
    name: str
    verdict: Verdict
    held: int
    applied: int
    rate: float | None
    interval: tuple[float, float] | None  # 95%


@dataclass(frozen=True, kw_only=True)
class VariantResult:
    name: str
    verdict: Literal["pass", "fail", "undecided"]
    experiment: str
    runs: int
    quality: Rate  # of runs in which every blocking rule held
    rules: tuple[Rate, ...]
    models: tuple[str, ...]  # that were called
    cost_usd: float | None  # these three are a run's mean, and None unless known for all
    tokens: float | None
    duration_s: float | None
    duration_p95_s: float | None
    failed_cases: tuple[str, ...]
    reasons: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class VariantsReport(ExperimentReport):
    verdict: Literal["pass", "fail", "undecided"]
    variants: tuple[VariantResult, ...]
    cheapest: str | None  # of those that pass and have a known price


@dataclass(frozen=True, kw_only=True)
class Gap:
    kind: GapKind
    name: str
    runs: int
    share: float  # of the production runs
    example: str  # a run's id


@dataclass(frozen=True, kw_only=True)
class CoverageReport(ExperimentReport):
    verdict: Literal["covered", "gaps", "undecided"]
    selection: str
    production_runs: int
    covered_share: float | None = None  # of production runs that have no gap
    gaps: tuple[Gap, ...] = ()  # largest first
    added: tuple[str, ...] = ()  # the names of new cases
