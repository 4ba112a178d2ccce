"""Ways in which a run's data can be missing, each with its remedy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from crewtrace.store.sql_text import literal


@dataclass(frozen=True)
class Gap:
    present: str  # SQL, for a run
    message: str


NO_ROOT = Gap(
    "r.root_span_id IS NULL",
    "the run's top span is missing. Check again once it has arrived, or import the whole trace",
)
UNFINISHED = Gap(
    "r.status = 'incomplete'",
    "the run is incomplete: it is still going, was killed, or lost spans. "
    "Check again when it has ended, or run it again",
)
TOOLS_UNSEEN = Gap(
    "NOT r.tools_complete",
    "tool calls may have gone unrecorded. `crewtrace doctor` says what capture cannot see; "
    "another tool's instrumentation must record tool spans",
)
MODELS_UNSEEN = Gap(
    "NOT r.llm_complete",
    "model calls may have gone unrecorded. `crewtrace doctor` says what capture cannot see; "
    "another tool's instrumentation must record model spans",
)
NO_STEPS = Gap(
    "r.steps IS NULL",
    "the trace records no steps or retries. Capture the crew with crewtrace, or bound `llm_calls`",
)
UNENDED_CALL = "a tool call never ended, so its outcome is unknown. Run the case again"
NO_USAGE = "a model call has no token counts. Make the provider or custom LLM report its usage"
NO_FINISH_REASON = (
    "a model call does not say why its answer ended. A custom LLM can report `finish_reason` "
    "with its usage, and a recording without it must be made again"
)
NO_PRICE = "a model has no known price. Give it one in the file named by CREWTRACE_PRICES"
NO_CONTENT = (
    "content that the rule reads was not recorded, or was cut or redacted. Leave "
    "CREWTRACE_CONTENT unset, and for exported spans set "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"
)

OF_RUN = (NO_ROOT, UNFINISHED)
OF_TOOLS = (*OF_RUN, TOOLS_UNSEEN)
OF_MODELS = (*OF_RUN, MODELS_UNSEEN)


def any_of(gaps: Iterable[Gap]) -> str:
    return "(" + (" OR ".join(gap.present for gap in gaps) or "FALSE") + ")"


def first_message(gaps: Iterable[Gap], otherwise: str = NO_CONTENT) -> str:
    """SQL for why a run cannot be decided."""
    cases = "".join(f"WHEN {gap.present} THEN {literal(gap.message)} " for gap in gaps)
    return f"CASE {cases}ELSE {literal(otherwise)} END" if cases else literal(otherwise)
