"""Takes a kickoff to its end: reads its stream, and resumes its pauses with a case's answers."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from crewtrace.errors import CrewtraceError
from crewtrace.suites.person import Person, of_review


def completed(made: Any, result: Any, person: Person) -> Any:
    """Give the final result of `made`, whose kickoff or turn has returned `result`."""
    if getattr(made, "stream", False) is True:
        for _chunk in result:  # nothing runs until the stream is read
            pass
        result = result.result
    while type(result).__name__ == "HumanFeedbackPending":
        if (answer := person.answer(of_review(result.context))) is None:
            raise CrewtraceError(person.failure)
        _restore_pause(made, result.context)
        result = made.resume(answer)
    return result


def _restore_pause(flow: Any, context: Any) -> None:
    """Do as `from_pending` does, to the same Flow: a new one would lack what its factory set."""
    saved = flow.persistence.load_pending_feedback(context.flow_id)
    context = saved[1] if saved else context
    with suppress(AttributeError, KeyError):  # an LLM class of the user's cannot be restored
        context.llm = flow._definition.methods[context.method_name].human_feedback.llm
    flow._pending_feedback_context, flow._is_execution_resuming = context, True
