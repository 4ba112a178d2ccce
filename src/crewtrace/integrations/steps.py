"""Traces steps: turns of an agent's loop, each a model call and the tools that it asked for.

A step opens when the loop asks its model, and lasts until the loop asks again or is over.
CrewAI runs the tools from another call frame, often on another thread, so the open step is
kept on the loop, and tool calls ask for it here.
"""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass

from opentelemetry.context import Context, create_key

from crewtrace import conventions as names
from crewtrace.tracing import context, spans
from crewtrace.tracing.faults import swallow
from crewtrace.tracing.spans import LiveSpan

_SIDE_LOOP = create_key("crewtrace.loop")
_ACTION = re.compile(r"(?<!\S)\**Action ?\d*\**:")
_FINAL_ANSWER = re.compile(r"(?<!\S)\**Final Answer\**:")
_THOUGHT_LABEL = re.compile(r"^[\s`*#]*Thought\**\s*:\**")


@dataclass
class _Turn:
    span: LiveSpan
    text: str | None = None
    reasoning: str | None = None
    answered: bool = False
    used_tools: bool = False

    def thought(self) -> str | None:
        if self.reasoning and self.reasoning.strip():
            return self.reasoning.strip()
        if not (text := self.text):
            return None
        is_labelled = "Thought" in text and _THOUGHT_LABEL.match(text)
        has_final_answer = "Final Answer" in text and _FINAL_ANSWER.search(text)
        if not (self.used_tools or is_labelled or has_final_answer):
            return None  # the text is the answer itself
        text = _FINAL_ANSWER.split(_ACTION.split(text, 1)[0], 1)[0]
        return _THOUGHT_LABEL.sub("", text).strip("` \t\r\n") or None


class Loop:
    """The turns of one conversation. An agent that follows a plan holds several at once."""

    def __init__(self, agent: LiveSpan, *, calls_model_directly: bool = False) -> None:
        self.agent = agent
        self.calls_model_directly = calls_model_directly
        self.turn: _Turn | None = None
        self._numbers = agent.notes.setdefault("step numbers", itertools.count(1))

    def next_step(self) -> LiveSpan:
        self.end_step()
        number = next(self._numbers)
        span = spans.start("step", str(number), {names.STEP_NUMBER: number})
        self.turn = span.notes["turn"] = _Turn(span)
        return span

    def end_step(self, error: BaseException | str | None = None) -> None:
        turn, self.turn = self.turn, None
        if turn and not turn.span.ended:
            if thought := turn.thought():
                turn.span.set({names.THOUGHT: thought})
            turn.span.end(error)
            del turn.span.notes["turn"]

    def context(self) -> Context:
        """Return the present context, in which this loop stands in for the agent's main one."""
        return Context({**context.present(), _SIDE_LOOP: self})


def current_loop() -> Loop | None:
    """Return the current agent's loop, or None inside its tools, guardrails and so on."""
    held = context.present()
    agent = spans.current(held)
    if agent is None or agent.kind != "agent":
        return None
    side = held.get(_SIDE_LOOP)
    if isinstance(side, Loop) and side.agent is agent:
        return side
    loop: Loop = agent.notes.get("loop") or agent.notes.setdefault("loop", Loop(agent))
    return loop


def parent_of_model_call() -> LiveSpan | None:
    """Return the step for a model call that is starting, or None if no agent's loop is asking."""
    try:
        if (span := spans.current()) and span.kind == "step":
            return span
        if loop := current_loop():
            if loop.calls_model_directly:
                return loop.next_step()
            if loop.turn and not loop.turn.span.ended:
                # A helper call within the turn, such as the one that repairs a tool's arguments.
                loop.turn.answered = True
                return loop.turn.span
    except Exception as error:
        swallow(error, "starting a step")
    return None


def model_answered(call: LiveSpan, text: str | None, reasoning: str | None) -> None:
    """Give the call's step its thought: the model's reasoning, or the text beside its action."""
    turn: _Turn | None = call.parent.notes.get("turn") if call.parent else None
    if turn and not turn.answered:
        turn.text, turn.reasoning = text, reasoning


def parent_of_tool_call() -> LiveSpan | None:
    """Return the step that asked for a tool call that is starting, or None for the current span."""
    loop = current_loop()
    turn = loop.turn if loop else None
    if turn is None:
        return None
    turn.used_tools = True
    return turn.span
