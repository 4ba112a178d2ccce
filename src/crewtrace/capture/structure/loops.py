"""Tells `steps` when an agent's loop asks its model, and when the loop is over."""

from __future__ import annotations

from typing import Any

from crewtrace.capture import steps
from crewtrace.capture.structure.seams import FLOW_EXECUTOR, Scope, Seams

# Where each version of CrewAI keeps its loops.
_EXECUTORS = (
    "crewai.agents.crew_agent_executor:CrewAgentExecutor",
    f"{FLOW_EXECUTOR}:AgentExecutor",
)
_ASKING = ("get_llm_response", "aget_llm_response", "handle_max_iterations_exceeded")


def install(seams: Seams) -> None:
    modules = [executor.partition(":")[0] for executor in _EXECUTORS]
    asking = [f"{module}:{name}" for module in modules for name in _ASKING]
    seams.surround(_turn, *asking, needed_for="step")
    seams.surround(_turn, *(f"crewai.lite_agent:{name}" for name in _ASKING))
    entries = ("invoke", "ainvoke", "invoke_async")
    seams.surround(_loop, *(f"{executor}.{name}" for executor in _EXECUTORS for name in entries))
    seams.surround(_loop, "crewai.lite_agent:LiteAgent._invoke_loop")
    seams.surround(_part_of_plan, "crewai.agents.step_executor:StepExecutor.execute")


class _Asking(Scope):
    """The step is current while the model is asked, and stays open for the tools it names."""

    def __init__(self, loop: steps.Loop) -> None:
        self._loop = loop
        self.context = loop.next_step().context()

    def close(self, result: Any, error: BaseException | None) -> None:
        if error is not None:
            self._loop.end_step(error)


class _Looping(Scope):
    def __init__(self, loop: steps.Loop) -> None:
        self._loop = loop
        self.context = loop.context()

    def close(self, result: Any, error: BaseException | None) -> None:
        self._loop.end_step(error)


def _turn(*_: Any, **__: Any) -> Scope | None:
    loop = steps.current_loop()
    return _Asking(loop) if loop else None


def _loop(*_: Any, **__: Any) -> Scope | None:
    loop = steps.current_loop()
    return _Looping(loop) if loop else None


def _part_of_plan(*_: Any, **__: Any) -> Scope | None:
    """Each part of an agent's plan has a loop of its own, and parts may run side by side."""
    main = steps.current_loop()
    if main is None:
        return None
    main.end_step()
    return _Looping(steps.Loop(main.agent, calls_model_directly=True))
