"""Defines the results of running a suite."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from crewtrace.model.results import Report
from crewtrace.text import count, listing, one_line

CaseVerdict = Literal["pass", "fail", "undecided", "skipped"]
RUNS_TO_ITS_END = "every case runs to its end"  # the rule that every suite has


@dataclass(frozen=True, kw_only=True)
class CaseResult:
    name: str
    verdict: CaseVerdict
    reasons: tuple[str, ...] = ()  # why it did not pass; one may have several lines
    run_ids: tuple[str, ...] = ()
    tolerated: bool = False  # the rules that it broke still hold as often as they must
    duration_s: float | None = None  # of all its runs together
    source: str = ""  # file and line
    rules: tuple[str, ...] = ()  # the names of those in the report that are its `expect`
    warnings: tuple[str, ...] = ()  # which do not change its verdict

    @property
    def message(self) -> str:
        return "\n".join(self.reasons)


@dataclass(frozen=True)
class Untaken:
    """The router labels and methods of a Flow that no run went through."""

    flow: str
    labels: tuple[str, ...]
    methods: tuple[str, ...]

    def __str__(self) -> str:
        parts = [
            f"{verb} {listing([one_line(name) for name in names], 30)}"
            for verb, names in (("took the branch", self.labels), ("ran", self.methods))
            if names
        ]
        return f"In {one_line(self.flow)}, no case {', and none '.join(parts)}."


@dataclass(frozen=True)
class ReuseTotals:
    """The model calls of a suite's runs and their tokens, and the part that was not paid for."""

    calls: int = 0
    reused_calls: int = 0
    tokens: int = 0
    reused_tokens: int = 0

    def __str__(self) -> str:
        return (
            f"Reused {self.reused_calls:,} of {count(self.calls, 'model call')} "
            f"and {self.reused_tokens:,} of {count(self.tokens, 'token')}; "
            f"{self.calls - self.reused_calls:,} went to the model."
        )


@dataclass(frozen=True, kw_only=True)
class SuiteReport(Report):
    experiment: str
    cases: tuple[CaseResult, ...]
    untaken: tuple[Untaken, ...] = ()
    reuse: ReuseTotals | None = None  # with --reuse
