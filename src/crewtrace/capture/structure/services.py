"""Spans for what serves an agent: guardrails, memory, knowledge and its own planning."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from crewtrace import conventions as names
from crewtrace.capture.structure.crews import PLANNING
from crewtrace.capture.structure.definition import guardrail_name
from crewtrace.capture.structure.seams import Opener, Seams
from crewtrace.capture.structure.work import Work, output_of
from crewtrace.conventions import Kind
from crewtrace.recording import spans

_MEMORY = "crewai.memory.unified_memory:Memory"
_KNOWLEDGE = "crewai.knowledge.knowledge:Knowledge"
_GUARDED = ("crewai.task", "crewai.agent.core", "crewai.lite_agent")


def install(seams: Seams) -> None:
    checks = [f"{module}:process_guardrail" for module in _GUARDED]
    seams.surround(_guardrail, *checks, needed_for="guardrail")

    recall = _service("memory", "search", "query", _recalled)
    seams.surround(recall, f"{_MEMORY}.recall", needed_for="memory")
    seams.surround(_service("memory", "save", "content"), f"{_MEMORY}.remember")
    seams.surround(_service("memory", "save", "contents"), f"{_MEMORY}._background_encode_batch")
    seams.surround(_service("memory", "extract", "content", list), f"{_MEMORY}.extract_memories")

    search = _service("knowledge", "search", "query", _passages)
    seams.surround(search, f"{_KNOWLEDGE}.query", f"{_KNOWLEDGE}.aquery", needed_for="knowledge")
    load = _service("knowledge", "save")
    seams.surround(load, f"{_KNOWLEDGE}.add_sources", f"{_KNOWLEDGE}.aadd_sources")
    rewrite = _service("knowledge", "write query", "task_prompt", output_of)
    seams.surround(rewrite, "crewai.agent.core:Agent._get_knowledge_search_query")

    plan = _service("other", PLANNING, read=lambda result: result.plan.plan)
    seams.surround(plan, "crewai.utilities.reasoning_handler:AgentReasoning.handle_agent_reasoning")
    review = _service("other", "plan review", read=output_of)
    seams.surround(review, "crewai.agents.planner_observer:PlannerObserver.observe")


class _Guardrail(Work):
    """A rejection is the guardrail doing its job, so it is no error."""

    def outcome(self, result: Any) -> Mapping[str, Any]:
        verdict = output_of(result.result) if result.success else result.error
        return {names.GUARDRAIL_PASSED: bool(result.success), names.OUTPUT: verdict}


def _guardrail(output: Any, guardrail: Any, *_: Any, **__: Any) -> Work:
    inputs = {"output": output_of(output)}
    return _Guardrail("guardrail", guardrail_name(guardrail), {names.INPUTS: inputs})


def _service(
    kind: Kind, subject: str, argument: str | None = None, read: Callable[[Any], Any] | None = None
) -> Opener:
    """`argument` names the method's first one, and `read` picks what to keep of its result."""

    class Service(Work):
        def outcome(self, result: Any) -> Mapping[str, Any]:
            return {names.OUTPUT: read(result)} if read else {}

    def opener(_owner: Any, /, *args: Any, **kwargs: Any) -> Work | None:
        if spans.current() is None:
            return None
        inputs = {argument: args[0] if args else kwargs.get(argument)} if argument else None
        return Service(kind, subject, {names.INPUTS: inputs})

    return opener


def _recalled(matches: Any) -> list[dict[str, Any]]:
    return [{"content": match.record.content, "score": match.score} for match in matches]


def _passages(results: Any) -> list[dict[str, Any]]:
    return [{"content": found.get("content"), "score": found.get("score")} for found in results]
