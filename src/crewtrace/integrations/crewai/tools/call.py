"""Follows one tool call: its span, what was seen while it ran, and its outcome."""

from __future__ import annotations

import copy
import re
from collections import deque
from collections.abc import Callable
from functools import partial
from types import CoroutineType
from typing import Any

from crewtrace import conventions as names
from crewtrace.conventions import Outcome
from crewtrace.errors import BudgetExceeded, ToolBlocked
from crewtrace.integrations.completion import Undo, follow, watching
from crewtrace.integrations.crewai.tools import schemas
from crewtrace.integrations.crewai.tools.arguments import Arguments, body_of, by_name, parsed
from crewtrace.integrations.missed_calls import MissedCallDetector
from crewtrace.integrations.patches import Function
from crewtrace.integrations.tool_identity import Identity, mcp_tools, tool_name, underlying
from crewtrace.tracing import context, spans
from crewtrace.tracing.spans import LiveSpan

_NOTE = "tool call"
_DELEGATION_TOOLS = ("delegate_work_to_coworker", "ask_question_to_coworker")

# CrewAI's words are the only sign of a refusal that all its versions and executors share.
_REFUSAL = re.compile(
    r"Tool execution blocked by hook\.|Tool '.*' has reached its (maximum )?usage limit"
)

# CrewAI caches a failure that came back as plain text. Served again, it is still a failure.
_failure_texts: deque[int] = deque(maxlen=1024)

# Each is given a tool's body, and returns what to call instead. The last one has the first word.
body_interceptors: list[Callable[[LiveToolCall, Function], Function]] = []


class LiveToolCall:
    def __init__(
        self,
        name: str,
        arguments: Any,
        *,
        call_id: str | None = None,
        parent: LiveSpan | None = None,
        identity: Identity | None = None,
        asked_as: str | None = None,  # the model's near miss of the name
    ) -> None:
        self.name = tool_name(name)  # as the model is offered it
        self.identity = identity or mcp_tools.get(self.name) or Identity(self.name)
        self.is_delegation = self.name in _DELEGATION_TOOLS  # to a coworker, who runs inside it
        self.tool: Any = None
        self.function: Function | None = None  # the body, where that is no tool's
        self.executions = 0
        self._is_stood_in_for = False
        self.in_body = False
        self.in_own_run = False  # in a subclass's `run`, which is the body unless it leads to one
        self.cached: Any = None
        self.failure: BaseException | str | None = None  # of the latest attempt
        self.answer_is_failure = False  # the body returns its failure as ordinary text
        self.answer_before_hooks: str | None = None
        self.format_reminder = ""
        self.objection: BudgetExceeded | ToolBlocked | None = None  # the guard's
        self._has_asked_guard = False
        self.is_guard_waiting = False  # for arguments that only CrewAI's validation will give
        self.if_blocked: Undo = []  # takes back what CrewAI does on its way to the body
        self.may_be_cached = False
        self._returned: Any = None
        typed = parsed(arguments)
        spans.note_call("tool")
        self.span = spans.start(
            "tool",
            self.identity.name,
            {
                names.TOOL_CALL_ID: call_id,
                names.TOOL_ARGUMENTS: typed,
                names.TOOL_EXECUTIONS: 0,
                names.TOOL_DELEGATION: self.is_delegation or self.identity.is_remote_agent or None,
                names.TOOL_ALIAS: self.name if self.name != self.identity.name else None,
                names.TOOL_SERVER: self.identity.server,
            },
            parent=parent,
        )
        self.arguments = Arguments(self.span, self.identity, typed)
        self.span.notes[_NOTE] = self
        if self.span.run:
            MissedCallDetector.of(self.span.run).saw_call(asked_as or self.name, call_id)

    @staticmethod
    def current() -> LiveToolCall | None:
        """Return the call in progress, unless another span has begun inside it."""
        span = spans.current()
        call: LiveToolCall | None = span.notes.get(_NOTE) if span and not span.ended else None
        return call

    def is_for(self, tool: Any) -> bool:
        return underlying(tool) is self.tool or tool_name(tool.name) == self.name

    def enter(self, undo: Undo) -> None:
        if spans.current() is not self.span:
            undo.append(partial(context.reset, context.attach(self.span.context())))

    def run(self, work: Callable[[], Any]) -> Any:
        """Do the whole of the call inside its span, and end the span."""
        if objection := self.ask_guard():
            self.skip(str(objection))
            raise objection
        return follow(work, self.enter, self.finish)

    def ask_guard(self, *, can_wait: bool = True) -> BudgetExceeded | ToolBlocked | None:
        """Return the error that stops the call, if any. Ask once the hooks have run.

        If the arguments depend on the user's validators, it waits until CrewAI has run them.
        """
        run = self.span.run
        if run and run.guards and not self._has_asked_guard:
            self._record_progress()
            if self._guard_reads_arguments():
                with watching:
                    self.is_guard_waiting = can_wait and self._is_yet_to_be_validated()
                    if self.is_guard_waiting:
                        return None
                    self._foresee()
            self._has_asked_guard = True
            objections = (guard.objection(self.span) for guard in run.guards)
            stop = run.stop_before("tool", self.span)
            self.objection = stop or next(filter(None, objections), None)
        return self.objection

    def execute(self, body: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the tool's body once. Every execution of every kind of tool passes through here."""
        if self.in_body:
            return body(*args, **kwargs)
        if not self.identity.is_remote_agent:
            with watching:
                self._note_received(body, args, kwargs)
        # CrewAI runs a body again after an error, and that error may have been the run's stop.
        if objection := self.ask_guard(can_wait=False) or (self.span.run and self.span.run.stop):
            while self.if_blocked and not self.executions:
                self.if_blocked.pop()()
            raise copy.copy(objection)

        def work() -> Any:
            result = _intercepted(self, body)(*args, **kwargs)
            if type(result) is CoroutineType:
                self.executions -= 1  # counted again if it is ever awaited
            return result

        return follow(work, self._enter_body, self._leave_body)

    def stand_in(self, mark: str) -> None:
        """Note that something else answers for the body. `mark` is the attribute to set."""
        self._is_stood_in_for = True
        self.span.set({mark: True})
        self._record_progress()

    def reach_tool(self) -> None:
        """Note an entry into the tool. A subclass's `run` that led here was no execution."""
        if self.in_own_run and self.in_body:
            self.executions -= 1
            self.in_body = False
        self.in_own_run = False

    def _enter_body(self, undo: Undo) -> None:
        self.executions += 1
        self.in_body = True
        undo.append(partial(setattr, self, "in_body", False))
        self.failure, self.answer_is_failure = None, False
        self.enter(undo)  # CrewAI 1.10 runs some bodies in a thread that has no context
        self._record_progress()

    def _leave_body(self, result: Any, error: BaseException | None) -> None:
        self._returned = result
        self.failure = error if error is not None else _reported_failure(result)
        if self.failure is None and self.answer_is_failure:
            self.failure = str(result)
            _failure_texts.append(hash((self.name, self.failure)))

    def _record_progress(self) -> None:
        self.span.set({names.TOOL_EXECUTIONS: 0 if self._is_stood_in_for else self.executions})
        self.arguments.note_hooks_edits()

    def _note_received(self, body: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.arguments.note_hooks_edits()
        is_crewais = str(getattr(body, "__module__", "")).startswith("crewai.")
        function = body_of(self.tool) if is_crewais and self.tool else body
        given = by_name(function, args, kwargs)
        if self.in_own_run:  # which has yet to validate them
            if self.is_guard_waiting:
                self._foresee()
            given = self.arguments.received or given
        is_news = self.arguments.receive(self.tool, function, given)
        if is_news and not (self.objection or self.executions) and self._guard_reads_arguments():
            self._has_asked_guard = False  # its word was about other arguments
        if self.may_be_cached:
            self.arguments.keep_for_cache(self.tool)

    def _foresee(self) -> None:
        self.arguments.foresee(self.tool, self.function, is_cached=self.cached is not None)

    def _is_yet_to_be_validated(self) -> bool:
        # A class with an `invoke` of its own might reach its body with no word to the guard.
        invoke = getattr(type(self.tool), "invoke", None)
        is_watched = invoke is None or invoke.__module__.startswith("crewai.")
        return (
            is_watched and self.cached is None and schemas.runs_code(schemas.schema_of(self.tool))
        )

    def _guard_reads_arguments(self) -> bool:
        guards = self.span.run.guards if self.span.run else ()
        return any(guard.reads_arguments(self.span) for guard in guards)

    def finish(self, answer: Any, error: BaseException | None) -> None:
        """Record the outcome and end the span. The caller gets `answer`, or else `error`."""
        reported = _reported_failure(answer)
        answer = reported or answer
        outcome = self._outcome(answer, error or reported)
        self._record_progress()
        if outcome in ("cached", "blocked"):
            self._foresee()
        self.span.set({names.TOOL_OUTCOME: outcome, names.TOOL_RESULT: self._result(answer)})
        if outcome == "error":
            self.span.end(error or self.failure or _text(answer) or "The tool did not run.")
        else:
            self.span.end()
        self.span.notes.pop(_NOTE, None)  # or the two would wait for the collector

    def skip(self, reason: str) -> None:
        self.span.set({names.TOOL_OUTCOME: "blocked", names.TOOL_RESULT: reason})
        self.span.end()

    def _outcome(self, answer: Any, error: BaseException | str | None) -> Outcome:
        if self.objection:
            return "blocked"
        failed = error is not None or self.failure is not None
        if self.executions:
            return "error" if failed else "ok"
        said = self.answer_before_hooks or _text(answer) or str(error or self.failure or "")
        if _REFUSAL.match(said):
            return "blocked"
        if failed or self.cached is None or hash((self.name, _text(self.cached))) in _failure_texts:
            return "error"
        return "cached"

    def _result(self, answer: Any) -> Any:
        if not isinstance(answer, str):
            return answer
        answer = answer.removesuffix(self.format_reminder)
        value = self._returned if self.executions else self.cached
        # CrewAI hands the model the repr of a dict or list. JSON says the same and can be queried.
        return value if isinstance(value, dict | list) and answer == str(value) else answer


def _reported_failure(result: Any) -> str | None:
    """Return the message of a `ToolFailure`, a class that older versions of CrewAI lack."""
    if type(result) is str:
        return None
    for cls in type(result).__mro__:
        if cls.__name__ == "ToolFailure" and cls.__module__.startswith("crewai."):
            return str(result.as_agent_message()) or cls.__name__
    return None


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _intercepted(call: LiveToolCall, body: Function) -> Function:
    for intercept in body_interceptors:
        body = intercept(call, body)
    return body
