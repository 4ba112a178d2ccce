"""Converts a span to a row of the store, and back again with nothing lost."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json

from crewtrace import conventions as names
from crewtrace.ingest.content import Definitions, is_cut, is_withheld, parsed, value_digest
from crewtrace.ingest.dialects import langfuse
from crewtrace.ingest.dialects.values import first_text
from crewtrace.ingest.span_fields import SpanFields, text_of
from crewtrace.ingest.tree import Node
from crewtrace.model.span import Attributes, Span, json_text
from crewtrace.model.usage import Usage

MOST_LINEAGE = 64  # beyond this depth, the middle of a lineage is left out

_IN_LINEAGE = frozenset({"crew", "flow", "method", "task", "agent"})
_MESSAGES = (names.INPUT_MESSAGES, names.OUTPUT_MESSAGES, names.SYSTEM_INSTRUCTIONS)
_NO_USAGE = Usage()


class SpanRow(NamedTuple):
    """A span as the store holds it. The migrations say what each column means."""

    trace_id: str
    span_id: str
    parent_span_id: str | None
    run_id: str | None
    name: str
    kind: str
    subject: str | None
    status: str
    error: str | None
    start_ns: int
    end_ns: int | None
    agent: str | None
    task: str | None
    lineage: str
    step: int | None
    retry: bool
    route: str | None
    provider: str | None
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    reasoning_tokens: int | None
    cost_usd: float | None
    refused: bool
    outcome: str | None
    executions: int | None  # of a tool's body; also 0 for a model call whose answer was reused
    delegation: bool
    arguments: str | None
    arguments_digest: int | None
    arguments_cut: bool
    output: str | None
    output_cut: bool
    outer_span_id: str | None
    span_kind: int
    status_code: int
    status_message: str | None
    input_messages: str | None
    output_messages: str | None
    system_instructions: str | None
    arguments_key: str | None
    output_key: str | None
    definition_digest: str | None
    attributes: str
    extras: str | None
    origin: str
    alias: str | None
    hosted: bool
    finish_reason: str | None
    embedding_tokens: int | None


class SpanPlace(NamedTuple):
    """The agent, task, step and ancestors that enclose a span."""

    agent: str | None = None
    task: str | None = None
    step: int | None = None
    lineage: tuple[tuple[str, str | None], ...] = ()
    lineage_json: str = "[]"

    def entering(self, fields: SpanFields) -> SpanPlace:
        if fields.kind == "step":
            return SpanPlace(self.agent, self.task, fields.step, self.lineage, self.lineage_json)
        if fields.kind in _IN_LINEAGE:
            return _inside(self, fields.kind, fields.subject, fields.task)
        if fields.coworker is not None:
            return _inside(self, "agent", fields.coworker or None, None)
        return self


def _inside(place: SpanPlace, kind: str, subject: str | None, named_task: str | None) -> SpanPlace:
    lineage = place.lineage
    task = subject if kind == "task" else named_task or place.task
    if kind != "task" and task != place.task:
        lineage = (*lineage, ("task", task))
    lineage = (*lineage[: MOST_LINEAGE - 1], (kind, subject))
    agent = subject if kind == "agent" else place.agent
    return SpanPlace(agent, task, place.step, lineage, json_text(lineage))


def span_row(node: Node, place: SpanPlace, is_root: bool, definitions: Definitions) -> SpanRow:
    span, fields = node.span, node.fields
    failed = node.failed
    outcome, executions = (
        _tool_outcome(node) if fields.kind == "tool" else (None, fields.executions)
    )
    rest = span.attributes.copy()
    messages = [rest.pop(key) if type(rest.get(key)) is str else None for key in _MESSAGES]
    arguments = digest = arguments_key = output_key = None
    arguments_cut = output_cut = False
    if fields.arguments is not None:
        arguments, digest, arguments_cut = _arguments(fields.arguments, node)
        arguments_key = _move(rest, fields.arguments_key, arguments)
    if (output := fields.output) is not None:
        output_key = _move(rest, fields.output_key, output)
        output_cut = is_cut(span, fields.output_key) or is_withheld(output)
    definition = rest.get(names.DEFINITION)
    definition_digest = definitions.add(definition) if type(definition) is str else None
    if definition_digest:
        del rest[names.DEFINITION]
    if span.end_ns is None:
        status = "incomplete"
    else:
        status = "error" if failed else "skipped" if fields.skipped else "ok"
    usage = fields.usage or _NO_USAGE
    return SpanRow(
        trace_id=span.trace_id,
        span_id=span.span_id,
        parent_span_id=None if is_root else span.parent_id,
        run_id=node.run_id,
        name=span.name,
        kind=fields.kind,
        subject=fields.subject,
        status=status,
        error=error_of(span) if failed else None,
        start_ns=span.start_ns,
        end_ns=span.end_ns,
        agent=place.agent or fields.agent,
        task=place.task,
        lineage=place.lineage_json,
        step=place.step,
        retry=fields.retry,
        route=fields.route,
        provider=fields.provider,
        model=fields.model,
        input_tokens=usage.input,
        output_tokens=usage.output,
        cached_tokens=usage.cached,
        cache_write_tokens=usage.cache_write,
        reasoning_tokens=usage.reasoning,
        cost_usd=fields.cost_usd,
        refused=fields.refused,
        outcome=outcome,
        executions=executions,
        delegation=fields.delegation,
        arguments=arguments,
        arguments_digest=digest,
        arguments_cut=arguments_cut,
        output=output,
        output_cut=output_cut,
        outer_span_id=span.parent_id if is_root else None,
        span_kind=span.span_kind,
        status_code=span.status_code,
        status_message=span.status_message,
        input_messages=messages[0],
        output_messages=messages[1],
        system_instructions=messages[2],
        arguments_key=arguments_key,
        output_key=output_key,
        definition_digest=definition_digest,
        attributes=json_text(rest),
        extras=span.extras,
        origin=span.origin,
        alias=fields.alias,
        hosted=fields.hosted,
        finish_reason=fields.finish_reason,
        embedding_tokens=fields.embedding_tokens,
    )


def _tool_outcome(node: Node) -> tuple[str | None, int | None]:
    outcome, executions = node.fields.outcome, node.fields.executions
    if node.span.end_ns is None:
        return None, executions
    outcome = outcome or ("error" if node.failed else "ok")
    return outcome, int(outcome in ("ok", "error")) if executions is None else executions


def _arguments(sent: str, node: Node) -> tuple[str, int | None, bool]:
    text, value = parsed(sent)
    # Arguments that were withheld are as unknown to a rule as ones that were cut.
    if (
        node.fields.arguments_cut
        or is_cut(node.span, node.fields.arguments_key)
        or is_withheld(value)
    ):
        return text, None, True
    # A request id that a default made up does not make a repeated call a different one.
    generated = node.span.attributes.get(names.TOOL_GENERATED)
    if isinstance(generated, list | tuple) and isinstance(value, dict):
        value = {name: each for name, each in value.items() if name not in generated}
    return text, value_digest(value), False


def _move(attributes: Attributes, key: str | None, column: str) -> str | None:
    """Take out an attribute that a column holds exactly, and say which it was."""
    if key is None or attributes.get(key) != column:
        return None
    del attributes[key]
    return key


def error_of(span: Span) -> str | None:
    if span.status_message:
        return span.status_message
    for event in reversed(from_json(span.extras or "{}").get("events", ())):
        if message := text_of(event.get("attributes", {}), "exception.message"):
            return message
    return first_text(span.attributes, names.ERROR_TYPE, langfuse.MESSAGE, "error")[1]


def span_from(row: SpanRow, definitions: Mapping[str, str]) -> Span:
    attributes: dict[str, Any] = from_json(row.attributes)
    moved = (
        *zip(
            _MESSAGES,
            (row.input_messages, row.output_messages, row.system_instructions),
            strict=True,
        ),
        (row.arguments_key, row.arguments),
        (row.output_key, row.output),
    )
    attributes.update({key: text for key, text in moved if key and text is not None})
    # ClickHouse deletes an expired span later than its definition.
    if array := definitions.get(row.definition_digest or ""):
        attributes[names.DEFINITION] = array[1:-1]
    return Span(
        row.trace_id,
        row.span_id,
        row.parent_span_id or row.outer_span_id,
        row.name,
        row.span_kind,
        row.start_ns,
        row.end_ns,
        row.status_code,
        row.status_message,
        attributes,
        row.extras,
        row.origin,
    )
