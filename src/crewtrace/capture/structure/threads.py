"""Carries the current span into work that CrewAI starts elsewhere or later.

CrewAI 1.10 starts its threads with an empty context, and every version starts a stream's work
only when the stream is read. Only the OpenTelemetry context and our labels are carried: CrewAI's
own context variables stay as CrewAI leaves them.
"""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from opentelemetry import context

from crewtrace.capture.patches import Function
from crewtrace.capture.structure.seams import FLOW_EXECUTOR, Scope, Seams, scoped
from crewtrace.recording import labels

_POOL_USERS = (
    "crewai.agents.crew_agent_executor",
    FLOW_EXECUTOR,
    "crewai.flow.flow",
    "crewai.memory.encoding_flow",
    "crewai.memory.recall_flow",
)
_STREAMERS = (
    "crewai.crew",
    "crewai.flow.flow",
    "crewai.flow.runtime",
    "crewai.utilities.streaming",
)
_STREAMS = (
    "create_chunk_generator",
    "create_async_chunk_generator",
    "create_frame_generator",
    "create_async_frame_generator",
)


def install(seams: Seams) -> None:
    for module in _POOL_USERS:
        seams.wrap(f"{module}:ThreadPoolExecutor", _carrying_pool)
    for module in _STREAMERS:
        for name in _STREAMS:
            seams.wrap(f"{module}:{name}", _carrying_second_argument)
    seams.wrap("crewai.memory.unified_memory:Memory._submit_save", _carrying_second_argument)
    seams.wrap("crewai.utilities.agent_utils:_asummarize_chunks", _carrying_into_coroutine)

    tasks, timed = _Relay(), _Relay()
    seams.surround(lambda task, *_, **__: tasks.leave(task), "crewai.task:Task.execute_async")
    seams.surround(lambda task, *_, **__: tasks.take(task), "crewai.task:Task._execute_task_async")
    seams.surround(
        lambda _agent, task_prompt, task, *_, **__: timed.leave(task),
        "crewai.agent.core:Agent._execute_with_timeout",
    )
    seams.surround(
        lambda _agent, task_prompt, task, *_, **__: timed.take(task),
        "crewai.agent.core:Agent._execute_without_timeout",
    )


class _Here:
    """The current span and labels, to be taken up elsewhere."""

    def __init__(self) -> None:
        self.context = context.get_current()
        self.case, self.experiment = labels.case(), labels.experiment()


class _Resumed(Scope):
    def __init__(self, here: _Here) -> None:
        self.context = here.context
        self._labelled = ExitStack()
        self._labelled.enter_context(labels.label(case=here.case, experiment=here.experiment))

    def close(self, result: Any, error: BaseException | None) -> None:
        self._labelled.close()


def _carrying(function: Function) -> Function:
    here = _Here()
    return scoped(lambda *_, **__: _Resumed(here))(function)


class _CarryingPool(ThreadPoolExecutor):
    def submit(self, fn: Function, /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(_carrying(fn), *args, **kwargs)


def _carrying_pool(_original: Function) -> Function:
    return lambda *args, **kwargs: _CarryingPool(*args, **kwargs)


def _carrying_second_argument(original: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 1 and callable(args[1]):
            args = (args[0], _carrying(args[1]), *args[2:])
        return original(*args, **kwargs)

    return call


def _carrying_into_coroutine(original: Function) -> Function:
    return lambda *args, **kwargs: _carrying(original)(*args, **kwargs)


class _Relay:
    """For threads whose target cannot be wrapped: the context waits here, under the task."""

    def __init__(self) -> None:
        self._waiting: dict[int, _Here] = {}

    def leave(self, task: object) -> None:
        self._waiting[id(task)] = _Here()

    def take(self, task: object) -> Scope | None:
        here = self._waiting.pop(id(task), None)
        return _Resumed(here) if here else None
