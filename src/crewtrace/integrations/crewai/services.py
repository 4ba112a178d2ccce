"""Traces what serves an agent: guardrails, memory, knowledge and its own planning."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from crewtrace import conventions as names
from crewtrace.conventions import Kind
from crewtrace.integrations.call_scopes import Opener, scoped
from crewtrace.integrations.crewai import interception, knowledge_sources
from crewtrace.integrations.crewai.call_spans import CallSpan, output_of
from crewtrace.integrations.crewai.crews import PLANNING
from crewtrace.integrations.crewai.definition import guardrail_name
from crewtrace.integrations.patches import Function, Wrap
from crewtrace.model.span import present
from crewtrace.tracing import spans


class _Guardrail(CallSpan):
    """A guardrail's span. A rejection is the guardrail doing its job, so it is no error."""

    def attributes_of(self, result: Any) -> Mapping[str, Any]:
        verdict = output_of(result.result) if result.success else result.error
        return {names.GUARDRAIL_PASSED: bool(result.success), names.OUTPUT: verdict}


def guardrail(output: Any, guardrail: Any, *_: Any, **__: Any) -> CallSpan:
    inputs = {"output": output_of(output)}
    return _Guardrail("guardrail", guardrail_name(guardrail), {names.INPUTS: inputs})


def _service(
    kind: Kind, subject: str, argument: str | None = None, read: Callable[[Any], Any] | None = None
) -> Opener:
    """Make an opener. `argument` names the method's first, and `read` picks from its result."""

    class Service(CallSpan):
        def attributes_of(self, result: Any) -> Mapping[str, Any]:
            return {names.OUTPUT: read(result)} if read else {}

    def opener(_owner: Any, /, *args: Any, **kwargs: Any) -> CallSpan | None:
        # A crew loads its knowledge as it is built. That is billed too, though to no run.
        if spans.current() is None and (kind, subject) != ("knowledge", "save"):
            return None
        inputs = {argument: args[0] if args else kwargs.get(argument)} if argument else None
        return Service(kind, subject, {names.INPUTS: inputs})

    return opener


class _Search(CallSpan):
    """A search of knowledge, which is its `owner`."""

    def attributes_of(self, result: Any) -> Mapping[str, Any]:
        passages = [
            {"content": found.get("content"), "score": found.get("score")}
            | present(sources=knowledge_sources.of_passage(self.owner, found))
            for found in result
        ]
        return {names.OUTPUT: passages}


def search(knowledge: Any, /, query: Any = None, *_: Any, **__: Any) -> CallSpan | None:
    if spans.current() is None:
        return None
    inputs = {"query": query} | present(sources=knowledge_sources.declared(knowledge))
    return _Search("knowledge", "search", {names.INPUTS: inputs}, owner=knowledge)


def _recalled(matches: Any) -> list[dict[str, Any]]:
    return [
        {"content": match.record.content, "score": match.score, "scope": match.record.scope}
        | present(metadata=_filled(match.record.metadata))  # the agent is shown this too
        for match in matches
    ]


def _filled(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in metadata.items() if value not in (None, [])}


def of_memory(opener: Opener) -> Wrap:
    """Open the scope around a method that reads or writes memories, which a replay answers."""

    def make_wrapper(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            return interception.memory_method(original)(*args, **kwargs)

        return scoped(opener)(call)

    return make_wrapper


recall = _service("memory", "search", "query", _recalled)
remember = _service("memory", "save", "content")
remember_many = _service("memory", "save", "contents")
extract = _service("memory", "extract", "content", list)
load = _service("knowledge", "save")
write_query = _service("knowledge", "write query", "task_prompt", output_of)
plan = _service("other", PLANNING, read=lambda result: result.plan.plan)
plan_review = _service("other", "plan review", read=output_of)
