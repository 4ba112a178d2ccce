"""Plays the user of a conversation with a model, which is called as a judge's is: untraced."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from crewtrace.errors import CrewtraceError
from crewtrace.integrations.crewai import interception
from crewtrace.integrations.judge_client import connect
from crewtrace.integrations.patches import Function, shaped_like
from crewtrace.judges.endpoint import MODEL_VARIABLE, URL_VARIABLE, endpoint, model_named
from crewtrace.model.run import Spend
from crewtrace.redaction import redact
from crewtrace.rules.judge_question import NoJudgement
from crewtrace.suites.suite import UserRole
from crewtrace.text import one_line

_END = "[END]"
_TIMEOUT_S = 120.0
_ROLE = f"""\
You are playing a person who is talking to an AI assistant, in order to test it.

Who you are: {{persona}}
What you want: {{goal}}

Write only your next message to the assistant, in this person's own words. Keep it short, and give \
details when you are asked for them. Never play the assistant, and never say that this is a test.
When you have what you want, or it is clear that you will not get it, reply with {_END} alone."""
_OPENING = "(The assistant is waiting. Write your first message.)"


class Exchange(NamedTuple):
    """What the user said in one turn, and what the crew replied."""

    message: str
    reply: str


class UserUnavailable(CrewtraceError):
    """The error for a conversation that broke off through no fault of the crew."""


class SimulatedUser:
    def __init__(self, role: UserRole, pay: Callable[[Spend], None]) -> None:
        if not (model := model_named(role.model)):
            raise CrewtraceError(
                f"no model is named to play the user. Give `model` under `simulated_user`, or set "
                f"{MODEL_VARIABLE}"
            )
        try:
            where = endpoint(model, role.base_url, _TIMEOUT_S)
        except NoJudgement:
            raise CrewtraceError(
                f"the simulated user would send replies and credentials to "
                f"{one_line(role.base_url or '')}. If you trust that address, set {URL_VARIABLE} "
                "to it"
            ) from None
        self._role, self._name = role, f"the simulated user ({one_line(model)})"
        self._is_billed = False
        self._ask = connect(where, lambda bill: pay(bill) if self._is_billed else None)

    def next_message(self, so_far: Sequence[Exchange]) -> str | None:
        """Give the user's next message, or None when the user is done."""
        role = _ROLE.format(persona=self._role.persona or "a customer", goal=self._role.goal)
        messages = [("system", role), ("user", _OPENING)]
        for message, reply in so_far:  # the model speaks as the user, so the roles change places
            messages += [("assistant", redact(message)), ("user", redact(reply) or "(no reply)")]
        try:
            with self._noting_real_calls():
                text = self._ask([{"role": who, "content": said} for who, said in messages]).strip()
        except CrewtraceError:
            raise
        except Exception as error:
            problem = "its reply was cut off" if isinstance(error, NoJudgement) else repr(error)
            raise UserUnavailable(
                f"{self._name} did not answer: {one_line(redact(problem), 200)}"
            ) from None
        if not text or (_END in text.upper() and not so_far):
            raise CrewtraceError(f"{self._name} wrote no message. Reword its `goal`")
        return None if _END in text.upper() else text

    @contextmanager
    def _noting_real_calls(self) -> Iterator[None]:
        """Bill only a call that gets past any recording, whose answers report their usage too."""

        def noting(method: Function) -> Function:
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                self._is_billed = True
                return method(*args, **kwargs)

            return shaped_like(method, wrapper)

        self._is_billed = False
        interception.models.insert(0, noting)
        try:
            yield
        finally:
            interception.models.remove(noting)
