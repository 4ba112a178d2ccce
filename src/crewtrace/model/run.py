"""Defines a stored run, its stored verdicts, and what it spent."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Literal, NamedTuple

from crewtrace.model.span import UNTIMED

Liveness = Literal["running", "stuck", "dead"]


@dataclass(slots=True)
class Run:
    """One kickoff's labels and totals. The store's migrations say what each field means."""

    run_id: str
    trace_id: str
    root_span_id: str | None
    name: str | None
    case_id: str | None
    experiment: str | None
    status: str
    start_ns: int
    end_ns: int
    first_ns: int
    last_ns: int
    spans: int
    llm_calls: int
    tool_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    usage_complete: bool
    cost_complete: bool
    user_id: str | None
    session_id: str | None
    waiting: bool  # for a person, and not resumed yet
    first_run_id: str | None
    current_step: str | None  # while the top span is open
    progress_ns: int | None  # these three need a heartbeat too
    dead_ns: int | None
    stuck: bool

    @property
    def liveness(self) -> Liveness | None:
        """The run's state at this moment. None if it has ended, or sends no heartbeat."""
        if self.dead_ns is None:
            return None
        return "dead" if self.dead_ns <= time.time_ns() else "stuck" if self.stuck else "running"

    @property
    def is_alive(self) -> bool:
        return self.liveness in ("running", "stuck")

    @property
    def last_heard_ns(self) -> int | None:
        return None if self.has_ended else self.end_ns

    @property
    def is_timed(self) -> bool:
        return self.start_ns not in UNTIMED

    @property
    def duration_s(self) -> float:
        """How long it has lasted, or 0 if it is not timed."""
        if not self.is_timed:
            return 0
        end_ns = max(self.end_ns, time.time_ns()) if self.is_alive else self.end_ns
        return (end_ns - self.start_ns) / 1e9

    @property
    def idle_s(self) -> float:
        """How long no span had started or ended, when the run was last heard from."""
        return (self.end_ns - (self.progress_ns or self.end_ns)) / 1e9

    @property
    def shown_status(self) -> str:
        return "waiting" if self.waiting else self.liveness or self.status

    @property
    def has_ended(self) -> bool:
        return self.status != "incomplete"


@dataclass(slots=True)
class RunDetails(Run):
    """A run with its content and what capture may have missed, which a list of runs leaves out."""

    inputs: str | None
    inputs_cut: bool
    output: str | None
    output_cut: bool
    state: str | None
    state_cut: bool
    error: str | None
    git_commit: str | None
    llm_complete: bool
    tools_complete: bool
    unseen: str
    metadata: str | None


class RunVerdict(NamedTuple):
    """The live check's verdict on one run under one rule."""

    run_id: str
    trace_id: str
    rule: str
    severity: str
    verdict: str
    span_id: str | None
    message: str | None


class Spend(NamedTuple):
    """The tokens and dollars of one or more model calls. None is unknown."""

    model: str
    tokens: int | None
    dollars: float | None
