"""Traces crews. `kickoff_for_each`, `train` and `test` kick off copies, each a run of its own."""

from __future__ import annotations

from typing import Any

from crewai import Agent, Crew

from crewtrace.integrations.call_scopes import CallScope
from crewtrace.integrations.crewai import definition
from crewtrace.integrations.crewai.call_spans import CallSpan
from crewtrace.integrations.crewai.kickoff import Kickoff, SideTable, hands_over, restored

PLANNING = "planning"
_DEFAULT_NAME = "crew"
_class_names: SideTable[str] = SideTable()
# The `@agent` method that made each agent, which is its key in agents.yaml too.
method_names: SideTable[str] = SideTable()


def kickoff(
    crew: Any,
    inputs: Any = None,
    input_files: Any = None,
    from_checkpoint: Any = None,
    *_: Any,
    **__: Any,
) -> Kickoff | None:
    if hands_over(crew, from_checkpoint):
        return None
    if inputs is None and restored.get(crew):
        inputs = crew.checkpoint_inputs  # even a checkpoint that was made untraced has these
    return _start(crew, inputs)


def replay(crew: Any, task_id: str, inputs: Any = None, *_: Any, **__: Any) -> Kickoff:
    if inputs is None:
        stored = crew._task_output_handler.load() or ()
        inputs = next((task["inputs"] for task in stored if task["task_id"] == str(task_id)), None)
    return _start(crew, inputs)


def name_of(crew: Any) -> str:
    name = crew.name or _DEFAULT_NAME
    return _class_names.get(crew) or name if name == _DEFAULT_NAME else str(name)


def _start(crew: Any, inputs: Any) -> Kickoff:
    return Kickoff("crew", name_of(crew), crew, inputs, definition.of_crew)


def planning(*_: Any, **__: Any) -> CallSpan:
    return CallSpan("other", PLANNING)


class _Naming(CallScope):
    """Names a `@CrewBase` crew after its class, as newer versions of CrewAI do themselves."""

    def __init__(self, name: str, method: str) -> None:
        self._name, self._method = name, method

    def close(self, result: Any, error: BaseException | None) -> None:
        if isinstance(result, Crew):
            _class_names.put(result, self._name)
        elif isinstance(result, Agent):
            method_names.put(result, self._method)


def built_by_class(method: Any, instance: Any = None, /, *_: Any, **__: Any) -> CallScope | None:
    name = getattr(instance, "_crew_name", None)
    return _Naming(name, getattr(method, "__name__", "")) if name else None


class _Copying(CallScope):
    """Gives a copy of a `@CrewBase` crew, and its agents, the names of the original's."""

    def __init__(self, name: str, agents: list[Any]) -> None:
        self._name, self._methods = name, list(map(method_names.get, agents))

    def close(self, result: Any, error: BaseException | None) -> None:
        if isinstance(result, Crew):
            _class_names.put(result, self._name)
            for agent, method in zip(result.agents, self._methods, strict=False):
                method_names.put(agent, method or "")


def copied(crew: Any, *_: Any, **__: Any) -> CallScope | None:
    name = _class_names.get(crew)
    return _Copying(name, crew.agents) if name else None
