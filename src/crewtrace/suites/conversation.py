"""Holds a case's conversation with its target, as one session of labelled turns."""

from __future__ import annotations

import copy
import json
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from crewtrace import conventions
from crewtrace.errors import CrewtraceError
from crewtrace.suites import target
from crewtrace.suites.completion import completed
from crewtrace.suites.job import Job
from crewtrace.suites.person import Person
from crewtrace.suites.simulated_user import Exchange, SimulatedUser
from crewtrace.suites.suite import HISTORY, MESSAGE, SESSION, Turn
from crewtrace.testing.mocks import mocked_tools
from crewtrace.testing.setup_errors import SetupErrors
from crewtrace.text import count
from crewtrace.tracing import labels
from crewtrace.tracing.serialize import Serialized


class Conversation:
    """`made` is the target as built for the first turn. `setup_errors` end it after any turn."""

    def __init__(
        self,
        found: object,
        made: Any,
        job: Job,
        person: Person,
        setup_errors: Sequence[SetupErrors],
    ) -> None:
        self._found, self._made, self._job = found, made, job
        self._person, self._setup_errors = person, setup_errors
        self._is_conversational = target.is_conversational(made)
        self._session = str(uuid.uuid4())  # a form that recordings do not match on
        self._so_far: list[Exchange] = []

    def hold(self) -> None:
        setup, log = self._job.setup, self._job.log
        role = setup.simulated_user
        user = role and SimulatedUser(role, log.pay)  # before any turn is paid for
        for turn in setup.turns or ():
            log.begin_turn(len(self._so_far) + 1)
            self._take(turn)
        if role and user:
            self._simulate(user, role.max_turns)
        log.begin_turn(None)
        if finalize := getattr(self._made, "finalize_session_traces", None):
            finalize()

    def _simulate(self, user: SimulatedUser, most: int) -> None:
        log = self._job.log
        for taken in range(most + 1):  # the last look only asks whether the user is done
            log.begin_turn(len(self._so_far) + 1)
            if (message := user.next_message(self._so_far)) is None:
                return
            if taken < most:
                self._take(Turn(message, {}))
        log.warn(f"the simulated user was not done after {count(most, 'turn')}, its `max_turns`")

    def _take(self, turn: Turn) -> None:
        number = len(self._so_far) + 1
        if self._so_far and not self._is_conversational:
            self._made = target.built(self._found)  # as a server does for each request
        self._person.begin_turn(turn.human)
        with ExitStack() as stack:
            stack.enter_context(
                labels.label(session=self._session, metadata={conventions.TURN: number})
            )
            if turn.tools:
                stack.enter_context(mocked_tools(turn.tools))
            try:
                reply = self._chat(turn) if self._is_conversational else self._kick_off(turn)
            except Exception as error:
                if isinstance(error, CrewtraceError) or not turn.may_raise:
                    raise
                reply = ""
        for error_ in filter(None, (each.first for each in self._setup_errors)):
            raise error_
        if self._person.failure:
            raise CrewtraceError(self._person.failure)
        if left_over := self._person.left_over(of_the_turn=True):
            self._job.log.warn(f"turn {number}: {left_over}")
        self._so_far.append(Exchange(turn.message or _as_text(turn.inputs), reply))

    def _kick_off(self, turn: Turn) -> str:
        inputs = {**self._job.setup.inputs, **turn.inputs}
        if turn.message is not None and MESSAGE not in inputs.values():
            inputs["message"] = MESSAGE
        result = target.kick_off(self._made, self._filled(inputs, turn))
        return _as_text(completed(self._made, result, self._person))

    def _chat(self, turn: Turn) -> str:
        made, is_agent = self._made, target.is_agent(self._made)
        # A Flow's state lasts from turn to turn, and the case's inputs must not reset it.
        lasting = self._job.setup.inputs if is_agent or not self._so_far else {}
        inputs = self._filled({**lasting, **turn.inputs}, turn)
        among_inputs = inputs.pop("message", None)
        if (message := turn.message or among_inputs) is None:
            raise CrewtraceError("the target is conversational, so each turn needs a `message`")
        if inputs:
            (made.interpolate_inputs if is_agent else made._initialize_state)(inputs)
        flow = made.as_flow() if is_agent else made
        result = made.handle_turn(str(message), session_id=self._session)
        result = completed(flow, result, self._person)
        last: dict[str, Any] = next(reversed(flow.conversation_messages), {})
        return _as_text(last["content"] if last.get("role") == "assistant" else result)

    def _filled(self, inputs: dict[str, Any], turn: Turn) -> dict[str, Any]:
        history = "\n".join(f"User: {said}\nAssistant: {reply}" for said, reply in self._so_far)
        values = {MESSAGE: turn.message, SESSION: self._session, HISTORY: history}
        if turn.message is None and MESSAGE in inputs.values():
            raise CrewtraceError(f"an input is {MESSAGE}, and this turn has no `message`")
        return {
            name: values.get(value, value) if isinstance(value, str) else copy.deepcopy(value)
            for name, value in inputs.items()
        }


def _as_text(result: Any) -> str:
    value = getattr(result, "raw", result)
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(Serialized(value).data, ensure_ascii=False)
