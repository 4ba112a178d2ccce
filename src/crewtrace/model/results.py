"""Defines the results of a check. They are public: `crewtrace.check` returns a Report."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["pass", "fail", "undecided", "untriggered"]
_WORST_FIRST: tuple[Verdict, ...] = ("fail", "undecided", "pass", "untriggered")


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=_WORST_FIRST.index, default="untriggered")


def shown_verdict(severity: str, verdict: str) -> str:
    """Give the verdict as it is shown: "warn" for one that would block at severity `error`."""
    return "warn" if severity == "warn" and verdict in ("fail", "undecided") else verdict


@dataclass(frozen=True, kw_only=True)
class Violation:
    run_id: str
    trace_id: str
    span_id: str | None
    case: str | None
    message: str
    task: str | None = None
    agent: str | None = None
    step: int | None = None
    turn: int | None = None  # of a suite's conversation


@dataclass(frozen=True, kw_only=True)
class CaseFigures:
    case: str | None
    baseline: float
    candidate: float
    outlier: bool = False


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One figure against the baseline. The two totals are means over cases."""

    measure: str
    verdict: Verdict
    message: str
    baseline: float | None = None
    candidate: float | None = None
    p_value: float | None = None
    paired: bool = True
    cases: tuple[CaseFigures, ...] = ()
    interval: tuple[float, float] | None = None  # 95%, of candidate over baseline
    more_runs: int | None = None  # a case, that would settle it if noise left it undecided
    more_baseline_runs: int | None = None


@dataclass(frozen=True, kw_only=True)
class TextChange:
    """An edit to the crew's definition."""

    subject: str  # "task write_digest", "agent Writer", "tool web_search"
    field: str  # "description", "backstory", "llm.temperature"
    lines: tuple[str, ...]  # each starts with "-", "+" or " "


@dataclass(frozen=True, kw_only=True)
class TokenShift:
    """Mean tokens a run that went to one task, agent or tool."""

    kind: Literal["task", "agent", "tool"]
    name: str
    baseline: float
    candidate: float


@dataclass(frozen=True, kw_only=True)
class Departure:
    """The point where the tool sequence of some cases first leaves the baseline's."""

    cases: tuple[str, ...]
    after: tuple[str, ...]  # the calls that both sides began with
    baseline: str | None  # the next call; None where the sequence ended
    candidate: str | None


@dataclass(frozen=True, kw_only=True)
class Changes:
    """The differences from the baseline, most telling first."""

    edits: tuple[TextChange, ...] = ()
    tokens: tuple[TokenShift, ...] = ()
    departures: tuple[Departure, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class RuleResult:
    name: str
    severity: Literal["error", "warn"]
    verdict: Verdict
    applied: int
    violated: int
    undecided: int
    violations: tuple[Violation, ...] = ()
    doubts: tuple[Violation, ...] = ()  # each undecided run, with the reason and the remedy
    messages: tuple[str, ...] = ()  # about the rule as a whole
    comparisons: tuple[Comparison, ...] = ()
    broken_cases: tuple[str, ...] = ()  # where the rule holds less often than in the baseline
    fixed_cases: tuple[str, ...] = ()
    pass_k: tuple[float, ...] = ()  # where cases repeat: the chance that 1, 2, ... runs all pass
    source: str = ""  # file and line
    rate_interval: tuple[float, float] | None = None  # 95%, of the change in how often it holds
    per: Literal["run", "session"] = "run"  # what `applied`, `violated` and `undecided` count


@dataclass(frozen=True, kw_only=True)
class Report:
    verdict: Literal["pass", "fail", "undecided"]
    runs: int
    rules: tuple[RuleResult, ...]
    selection: str = ""
    left_out: int = 0  # stored runs that were not selected
    baseline: str | None = None
    changes: Changes | None = None  # when there is a baseline, and the verdict is not a pass
    messages: tuple[str, ...] = ()  # why the verdict is undecided, when no one rule says

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def exit_code(self) -> int:
        return {"pass": 0, "fail": 1, "undecided": 3}[self.verdict]

    def __bool__(self) -> bool:
        """Return whether it passed, so that `assert crewtrace.check(...)` can fail."""
        return self.passed
