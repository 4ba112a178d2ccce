"""Lists the ways in which a run's data can be missing, each with its remedy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from crewtrace.conventions import OVERLAP
from crewtrace.ingest.content import is_withheld
from crewtrace.model.span import UNTIMED
from crewtrace.store.sql_text import literal


@dataclass(frozen=True)
class MissingData:
    present: str  # SQL, for a run
    message: str


NO_ROOT = MissingData(
    "r.root_span_id IS NULL",
    "the run's top span is missing. Check again once it has arrived, or import the whole trace",
)
UNFINISHED = MissingData(
    "r.status = 'incomplete'",
    "the run is incomplete: it is still going, was killed, or lost spans. "
    "Check again when it has ended, or run it again",
)
TOOLS_UNSEEN = MissingData(
    "NOT r.tools_complete",
    "tool calls may have gone unrecorded. The crew's log said why, and `crewtrace doctor` may; "
    "another tool's instrumentation must record tool spans",
)
MODELS_UNSEEN = MissingData(
    "NOT r.llm_complete",
    "model calls may have gone unrecorded. The crew's log said why, and `crewtrace doctor` may; "
    "another tool's instrumentation must record model spans",
)
EMBEDDINGS_UNSEEN = MissingData(
    "contains(r.unseen, 'embedding')",
    "embeddings may have gone unrecorded. `crewtrace doctor` says what capture cannot see",
)
MAYBE_REPEATED = MissingData(
    f"contains(r.unseen, '{OVERLAP}')",
    "tokens were left out because other spans may state them too, so the "
    "total may be too low. Trace each model call with one instrumentation, inside its agent's span",
)
NO_TIMES = MissingData(
    f"r.start_ns BETWEEN {UNTIMED.start} AND {UNTIMED[-1]}",
    "the run came from a chat transcript, which has no times. Check times on a traced run",
)
CHECKED_SEPARATELY = ("tool", "llm")  # so a rule can still fail on the calls that were seen
NO_STEPS = MissingData(
    "r.steps IS NULL",
    "the trace records no steps or retries. Capture the crew with crewtrace, or bound `llm_calls`",
)
STILL_GOING = "the run is still going. Check again when it has ended"
UNENDED_CALL = "a tool call never ended, so its outcome is unknown. Run the case again"
NO_USAGE = "a model call has no token counts. Make the provider or custom LLM report its usage"
NO_FINISH_REASON = (
    "a model call does not say why its answer ended. A custom LLM can report `finish_reason` "
    "with its usage, and a recording without it must be made again"
)
NO_PRICE = (
    "a model, an embedding or a hosted tool has no known price or token count. "
    "Give it a price in the file named by CREWTRACE_PRICES"
)
# Each of these three follows the name of a value.
UNRECORDED = (
    " was not recorded. Leave CREWTRACE_CONTENT unset, and for exported spans set "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"
)
CUT = (
    " was cut: a value over the size limit is kept only in part, and the rest could change the "
    "answer. Have the crew make it smaller, or write the rule about a smaller value"
)
REDACTED = (
    " is redacted, in whole or in part, and what is hidden could change the answer. "
    "Write the rule about a value that holds no secret"
)
NO_CONTENT = (
    "content that the rule reads is not all there: it was cut at the size limit, redacted, "
    "or left out by CREWTRACE_CONTENT"
)

# Words that a group of runs has among its `unseen`.
WAITING, LOST = "waiting", "lost"
OF_GROUPS = {
    WAITING: MissingData(
        f"contains(r.unseen, '{WAITING}')",
        "the run is waiting for a person. Check again once it has been resumed",
    ),
    LOST: MissingData(
        f"contains(r.unseen, '{LOST}')",
        "earlier runs of this session, or the part before its pause, are not in the store. "
        "Keep runs for longer, or import the rest",
    ),
}

OF_RUN = (NO_ROOT, UNFINISHED)
OF_TOOLS = (*OF_RUN, TOOLS_UNSEEN)
OF_MODELS = (*OF_RUN, MODELS_UNSEEN)


def unseen(kinds: Iterable[str]) -> list[MissingData]:
    """List the conditions under which capture may have missed spans of these kinds."""
    advice = "`crewtrace doctor` says what capture cannot see"
    return [
        MissingData(
            f"contains(r.unseen, '{kind}')", f"{kind} spans may have gone unrecorded. {advice}"
        )
        for kind in sorted(kinds)
    ]


def any_of(missing: Iterable[MissingData]) -> str:
    return "(" + (" OR ".join(each.present for each in missing) or "FALSE") + ")"


def first_message(missing: Iterable[MissingData], otherwise: str = "NULL") -> str:
    """Give SQL for why a run cannot be decided.

    `otherwise` is SQL too, for when none is missing.
    """
    cases = "".join(f"WHEN {each.present} THEN {literal(each.message)} " for each in missing)
    last = f"coalesce({otherwise}, {literal(NO_CONTENT)})"
    return f"CASE {cases}ELSE {last} END" if cases else last


def why_lost(label: str, text: str | None, is_cut: bool) -> str:
    """Say why a recorded value is not all there, as `Content.why_lost` does in SQL."""
    if text is None:
        return label + UNRECORDED
    return label + (CUT if is_cut and not is_withheld(text) else REDACTED)
