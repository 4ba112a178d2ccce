"""Crew spans. `kickoff_for_each`, `train` and `test` kick off copies, each a run of its own."""

from __future__ import annotations

from typing import Any

from crewai import Crew

from crewtrace.capture.structure import definition
from crewtrace.capture.structure.kickoff import Kickoff, SideTable, hands_over
from crewtrace.capture.structure.seams import Scope, Seams
from crewtrace.capture.structure.work import Work

PLANNING = "planning"
_DEFAULT_NAME = "crew"
_class_names: SideTable[str] = SideTable()


def install(seams: Seams) -> None:
    seams.surround(_kickoff, "crewai.crew:Crew.kickoff", needed_for="crew")
    seams.surround(_kickoff, "crewai.crew:Crew.kickoff_async", "crewai.crew:Crew.akickoff")
    seams.surround(_replay, "crewai.crew:Crew.replay")
    seams.surround(_planning, "crewai.crew:Crew._handle_crew_planning")
    seams.surround(_built_by_class, "crewai.project.annotations:_call_method")
    seams.surround(_copied, "crewai.crew:Crew.copy")


def _kickoff(
    crew: Any,
    inputs: Any = None,
    input_files: Any = None,
    from_checkpoint: Any = None,
    *_: Any,
    **__: Any,
) -> Kickoff | None:
    return None if hands_over(crew, from_checkpoint) else _start(crew, inputs)


def _replay(crew: Any, task_id: str, inputs: Any = None, *_: Any, **__: Any) -> Kickoff:
    if inputs is None:
        stored = crew._task_output_handler.load() or ()
        inputs = next((task["inputs"] for task in stored if task["task_id"] == str(task_id)), None)
    return _start(crew, inputs)


def _start(crew: Any, inputs: Any) -> Kickoff:
    name = crew.name or _DEFAULT_NAME
    if name == _DEFAULT_NAME:
        name = _class_names.get(crew) or name
    return Kickoff("crew", name, crew, inputs, definition.of_crew)


def _planning(*_: Any, **__: Any) -> Work:
    return Work("other", PLANNING)


class _Naming(Scope):
    """Names a `@CrewBase` crew after its class, as newer versions of CrewAI do themselves."""

    def __init__(self, name: str) -> None:
        self._name = name

    def close(self, result: Any, error: BaseException | None) -> None:
        if isinstance(result, Crew):
            _class_names.put(result, self._name)


def _built_by_class(_method: Any, instance: Any = None, /, *_: Any, **__: Any) -> Scope | None:
    name = getattr(instance, "_crew_name", None)
    return _Naming(name) if name else None


def _copied(crew: Any, *_: Any, **__: Any) -> Scope | None:
    name = _class_names.get(crew)
    return _Naming(name) if name else None
