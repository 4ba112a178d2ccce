"""Reads Langfuse's traces, observations and scores, as it downloads, serves and exports them.

Each observation becomes the span that Langfuse's SDK would have sent for it.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

from crewtrace import conventions as names
from crewtrace.ingest import otlp_json
from crewtrace.ingest.dialects import langfuse as sdk
from crewtrace.ingest.dialects.values import decoded, structured
from crewtrace.ingest.formats.records import (
    Json,
    Record,
    as_written,
    hex_id,
    nanoseconds,
    objects_in,
    span_of,
)
from crewtrace.model.span import STATUS_ERROR, Attributes, Span, present

_TYPES = (
    *("span", "event", "generation", "agent", "tool"),
    *("chain", "retriever", "evaluator", "embedding", "guardrail"),
)
_OF_A_TRACE = ("html_path", "project_id", "observations", "bookmarked")  # any one shows it
_LISTS = (names.RUN_BLIND, names.CUT, names.TOOL_GENERATED)
_FLAGS = {"true": True, "false": False}
_EVALUATOR = "langfuse"  # the scorer's name, where a model gave the score


def spans_in(document: Json) -> list[Span] | None:
    row = Record(document)
    with otlp_json.faults_as_unreadable("a Langfuse export"):
        if _is_observation(row):
            tree = map(Record, _with_children(document))
            trace = Record({"id": row.get("trace_id")})
            spans = [_observation(each, trace) for each in tree]
            return [*spans, *_score_columns(row, row.get("trace_id"))]
        if row.has("name", "source", "timestamp") and row.get("data_type", "value") is not None:
            return list(_score(row))
        trace = Record(inner) if isinstance(inner := row.get("trace"), dict) else row
        observations = _observations(trace, row)
        is_trace = trace.has("id", "timestamp") and trace.get(*_OF_A_TRACE) is not None
        if not (observations or is_trace):
            return None
        return list(_trace(trace, observations, row))


def _is_observation(row: Record) -> bool:
    is_typed = str(row.get("type")).lower() in _TYPES
    return is_typed and row.has("id", "start_time") and row.get("span_id", "attributes") is None


def _observations(*holders: Record) -> list[Record]:
    """List each observation once. A download has them twice, the second time with content."""
    merged: dict[str, Json] = {}
    for holder in holders:
        for fields in chain(*map(_with_children, objects_in(holder.get("observations")))):
            known = merged.setdefault(str(fields.get("id")), {})
            known |= {key: value for key, value in fields.items() if value not in (None, "{}")}
    rows = list(map(Record, merged.values()))
    return rows if any(map(_is_observation, rows)) else []


def _with_children(fields: Json) -> Iterator[Json]:
    """Yield an observation, and those that a script has nested in it."""
    yield fields
    for child in objects_in(fields.get("children")):
        has_parent = Record(child).has("parent_observation_id")
        parent = {} if has_parent else {"parent_observation_id": fields.get("id")}
        yield from _with_children(child | parent)


def _trace(trace: Record, observations: list[Record], document: Record) -> Iterator[Span]:
    trace_id = trace.get("id")
    labels = _labels(trace, trace.get("name")) | {
        sdk.TRACE_INPUT: _content(trace.get("input")),
        sdk.TRACE_OUTPUT: _content(trace.get("output")),
        "langfuse.trace.metadata": as_written(_Metadata(trace.get("metadata")).own or None),
    }
    if observations:
        top = min(
            observations,
            key=lambda row: (row.has("parent_observation_id"), nanoseconds(row.get("start_time"))),
        )
        yield from (_observation(row, trace, labels if row is top else {}) for row in observations)
    else:
        at = nanoseconds(trace.get("timestamp"))
        ids = trace_id, f"trace {trace_id}", None
        yield span_of(ids, trace.get("name"), (at, at), labels | {sdk.MARK: sdk.TRACE_ROW})
        yield from _score_columns(trace, trace_id)
    for holder in {trace, document}:
        for score in objects_in(holder.get("scores")):
            yield from _score(Record(score))


def _labels(row: Record, trace_name: object) -> Attributes:
    return {
        sdk.TRACE_NAME: as_written(trace_name),
        names.USER: as_written(row.get("user_id")),
        names.SESSION: as_written(row.get("session_id")),
        "langfuse.trace.tags": structured(row.get("tags", "trace_tags")) or None,
        "langfuse.release": row.get("release"),
        "langfuse.environment": row.get("environment"),
    }


def _observation(row: Record, trace: Record, labels: Attributes | None = None) -> Span:
    metadata = _Metadata(row.get("metadata"))
    parent, kind = row.get("parent_observation_id"), str(row.get("type") or "span").lower()
    # An export with no rows for traces keeps a trace's metadata on its top observation.
    about = "trace" if parent is None and row.has("trace_name") else "observation"
    attributes = _labels(row, row.get("trace_name")) | {
        sdk.MARK: kind,
        sdk.INPUT: _content(row.get("input")),
        sdk.OUTPUT: _content(row.get("output")),
        sdk.MODEL: row.get("model", "provided_model_name"),
        sdk.USAGE: as_written(_usage(row) or None),
        sdk.COST: as_written(_cost(row) or None),
        sdk.LEVEL: row.get("level"),
        sdk.MESSAGE: row.get("status_message"),
        sdk.TOOL_CALLS: structured(row.get("tool_call_names")) or None,
        f"langfuse.{about}.metadata": as_written(metadata.own or None),
    }
    start = nanoseconds(row.get("start_time"))
    end = nanoseconds(row.get("end_time")) or (start if kind == "event" else 0)
    failed = str(row.get("level")).upper() == "ERROR"
    return span_of(
        (row.get("trace_id") or trace.get("id"), row.get("id"), parent),
        row.get("name"),
        (start, end),
        metadata.attributes | present(**attributes) | present(**labels or {}),
        resource=metadata.resource,
        scope={key: metadata.scope.get(key) for key in ("name", "version")},
        status={"code": STATUS_ERROR, "message": row.get("status_message")} if failed else {},
    )


class _Metadata:
    """A row's metadata, where Langfuse also keeps the OpenTelemetry span that it came from."""

    def __init__(self, stated: object) -> None:
        value = structured(decoded(stated))
        if isinstance(value, list) and all(isinstance(pair, tuple) for pair in value):
            value = dict(value)  # Parquet gives a map as pairs
        self.own: Json = dict(value) if isinstance(value, dict) else {}
        self.resource, self.scope = self._take("resourceAttributes"), self._take("scope")
        sent = self._take("attributes") if self.resource or self.scope else {}
        self.attributes = {key: _as_sent(key, value) for key, value in sent.items()}

    def _take(self, name: str) -> Json:
        """Take out a member, which is an object or else spread over dotted keys."""
        spread = [key for key in self.own if key.startswith(f"{name}.")]
        taken = {key.partition(".")[2]: self.own.pop(key) for key in spread}
        if isinstance(whole := structured(self.own.get(name)), dict):
            del self.own[name]
            return whole | taken
        return taken


def _as_sent(key: str, value: Any) -> Any:
    """Undo Langfuse's turning of flags and lists into text, and of JSON text into objects."""
    if key in _LISTS:
        return structured(value)
    if isinstance(value, str):
        return _FLAGS.get(value, value)
    return as_written(value) if isinstance(value, dict | list) else value


def _content(stated: object) -> str | None:
    """Give an input or output as text. A download has it encoded once more."""
    is_encoded = isinstance(stated, str) and stated.startswith('"')
    return as_written(decoded(stated) if is_encoded else stated)


def _usage(row: Record) -> Any:
    if details := structured(row.get("usage_details")):
        return dict(details)
    if isinstance(usage := structured(row.get("usage")), dict):
        if usage.get("unit") not in (None, "TOKENS"):
            return None
        if any(value for key, value in usage.items() if key != "unit"):
            return present(**usage)
    given, made = (
        row.get("prompt_tokens", "input_usage", "input_tokens"),
        row.get("completion_tokens", "output_usage", "output_tokens"),
    )
    return present(input=decoded(given), output=decoded(made))


def _cost(row: Record) -> Any:
    total = decoded(row.get("total_cost", "calculated_total_cost"))
    return dict(structured(row.get("cost_details")) or present(total=total))


def _score(row: Record) -> Iterator[Span]:
    """Yield the span that carries a score, if it is a number and is about a trace."""
    kind, value = str(row.get("data_type") or "numeric").lower(), decoded(row.get("value"))
    # A category has a number of its own only where the score's config gives it one.
    is_number = kind in ("numeric", "boolean") or (kind == "categorical" and row.has("config_id"))
    if is_number and isinstance(value, int | float) and row.has("trace_id", "name"):
        by_model = str(row.get("source")).upper() == "EVAL"
        attributes = {
            names.SCORE_SOURCE: "model" if by_model else "person",
            names.SCORER: _EVALUATOR if by_model else row.get("author_user_id"),
            names.SCORED_SPAN_ID: hex_id(row.get("observation_id"), 16),
            names.SCORE_REASON: row.get("comment"),
        }
        at = nanoseconds(row.get("updated_at", "timestamp", "created_at"))
        yield _score_span(row.get("trace_id"), row.get("name"), value, at, attributes)


def _score_columns(row: Record, trace_id: object) -> Iterator[Span]:
    """Yield the scores of a table that the UI exported, which has a column of lists for each."""
    about = hex_id(row.get("id"), 16) if row.has("trace_id") else None
    # It does not say who gave them, so they must not overrule a person's.
    attributes = {
        names.SCORE_SOURCE: "model",
        names.SCORER: _EVALUATOR,
        names.SCORED_SPAN_ID: about,
    }
    for name, stated in row.fields.items():
        if name in ("input", "output", "metadata") or not isinstance(stated, list | str):
            continue
        values = decoded(stated) if stated[:1] == "[" else stated
        if isinstance(values, list) and values and all(type(n) in (int, float) for n in values):
            at = nanoseconds(row.get("start_time", "timestamp"))
            yield _score_span(trace_id, name, sum(values) / len(values), at, attributes)


def _score_span(trace_id: object, name: str, value: float, at: int, more: Attributes) -> Span:
    scored = hex_id(trace_id, 32)
    attributes = {names.SCORED_ID: scored, names.EVALUATION_NAME: name} | more
    ids = scored, f"score {name} {more}", None
    attributes[names.EVALUATION_VALUE] = float(value)
    return span_of(ids, names.SCORE_SPAN, (at, at), attributes)
