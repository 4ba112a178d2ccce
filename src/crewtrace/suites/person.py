"""Answers the questions that a crew puts to a person, from a case's `human` list."""

from __future__ import annotations

import builtins
import inspect
import io
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from unittest import mock

from crewtrace.integrations.lifecycle import patched
from crewtrace.integrations.patches import Function, Wrap
from crewtrace.integrations.seams import SEAMS
from crewtrace.redaction import redact
from crewtrace.text import count, listing, one_line


class Question(NamedTuple):
    text: str
    about: object = None  # what the person is shown
    is_repeated: bool = False  # after each answer, until an empty one accepts the result

    def __str__(self) -> str:
        return _quoted(self.text) + ("" if self.about is None else f" about {_quoted(self.about)}")


_asked: ContextVar[Question | None] = ContextVar("crewtrace.question", default=None)


class Person:
    def __init__(self, answers: Sequence[str]) -> None:
        self.failure: str | None = None  # kept, since CrewAI may swallow the error of a read
        self._answers = deque(answers)
        self._of_the_turn: deque[str] = deque()
        self._repeated: list[tuple[Question, deque[str]]] = []  # each with its source of answers
        self._lock = threading.Lock()

    def answer(self, question: Question | None) -> str | None:
        """Give the next answer. With none left, note the question as the case's failure.

        A repeated question takes the answers up to an empty one. With none ahead, it takes one.
        """
        with self._lock:
            for asked, source in self._repeated:
                if asked is question:
                    return source.popleft() if any(not each.strip() for each in source) else ""
            if waiting := self._of_the_turn or self._answers:
                self._repeated += [(question, waiting)] if question and question.is_repeated else []
                return waiting.popleft()
            self.failure = self.failure or (
                "the crew asked a person for input, and the case has no answer left"
                + (f" for {question}" if question else "")
                + ". Add one under `human`"
            )
            return None

    def begin_turn(self, answers: Sequence[str]) -> None:
        """Give these answers before the case's, until the next turn."""
        self._of_the_turn = deque(answers)

    def left_over(self, *, of_the_turn: bool = False) -> str | None:
        if not (left := self._of_the_turn if of_the_turn else self._answers):
            return None
        quoted = listing([_quoted(each, 40) for each in left], 3)
        return f"the crew never asked for {count(len(left), 'answer')} under `human`: {quoted}"

    @contextmanager
    def at_the_console(self) -> Iterator[None]:
        """Be the standard input, and learn what each read of it asks."""
        wraps = {
            seam.target: _noting(_QUESTIONS[seam.name])
            for seam in SEAMS
            if "human input" in seam.needed_for and seam.is_expected()
        }
        with (
            mock.patch.object(sys, "stdin", _Console(self)),
            mock.patch.object(builtins, "input", _noting_prompt(builtins.input)),
            patched() as installation,
            installation.patching(wraps),
        ):
            yield


class _Console(io.TextIOBase):
    def __init__(self, person: Person) -> None:
        self._person = person

    def readline(self, _size: int | None = -1, /) -> str:  # type: ignore[override]
        if ".listeners.tracing" in _caller():  # CrewAI's offer to show its traces
            return ""
        answer = self._person.answer(_asked.get())
        return "" if answer is None else f"{answer}\n"

    read = readline


def of_review(context: Any, *_: Any, **__: Any) -> Question:
    """Read the question of a `@human_feedback` provider's context."""
    return Question(context.message, context.method_output)


def _of_task(_answer: Any, context: Any) -> Question:
    task = getattr(context, "task", None)
    return Question(
        "Provide feedback on the Final Result",
        task and (task.name or task.description),
        is_repeated=True,
    )


_QUESTIONS: dict[str, Callable[..., Question]] = {
    "_request_human_feedback": lambda message, output, *_, **__: Question(message, output),
    "request_feedback": of_review,
    "request_input": lambda message, *_, **__: Question(message),
    "handle_feedback": _of_task,
    "handle_feedback_async": _of_task,
}


def _noting(question_of: Callable[..., Question]) -> Wrap:
    def wrap(method: Function) -> Function:
        def wrapper(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            with _asking(question_of(*args, **kwargs)):
                return method(owner, *args, **kwargs)

        async def awaiting(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            with _asking(question_of(*args, **kwargs)):
                return await method(owner, *args, **kwargs)

        return awaiting if inspect.iscoroutinefunction(method) else wrapper

    return wrap


def _noting_prompt(read: Function) -> Function:
    def wrapper(*prompt: object) -> Any:
        # CrewAI prints its question, and prompts with no more than "Your feedback:".
        is_own = any(prompt) and not _caller().startswith("crewai.")
        with _asking(Question(str(prompt[0])) if is_own else _asked.get()):
            return read(*prompt)

    return wrapper


@contextmanager
def _asking(question: Question | None) -> Iterator[None]:
    token = _asked.set(question)
    try:
        yield
    finally:
        _asked.reset(token)


def _caller() -> str:
    """Name the nearest module on the stack besides this one."""
    frame = inspect.currentframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    return str(frame.f_globals.get("__name__", "")) if frame else ""


def _quoted(value: object, width: int = 200) -> str:
    return f'"{one_line(redact(str(value)), width)}"'
