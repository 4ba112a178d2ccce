"""Decodes the frames that tracing writes. JSON takes a crew half the time that OTLP would.

A payload is `frames.RECORDED`, a line that holds the resource and the scope's name, and a list
with a row for each span. Stored spools hold this layout, so a change needs a new spool version.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from pydantic_core import SchemaValidator, ValidationError
from pydantic_core import core_schema as schema

from crewtrace.model.span import (
    LATEST_NS,
    STATUS_ERROR,
    Span,
    Unreadable,
    json_text,
    present,
    tagged_double,
)
from crewtrace.store.frames import RECORDED


def _rows_of(*fields: schema.CoreSchema) -> schema.CoreSchema:
    return schema.list_schema(schema.tuple_schema(list(fields)))


def _first_of(*choices: schema.CoreSchema) -> schema.CoreSchema:
    return schema.union_schema(list(choices), mode="left_to_right")


_TEXT = schema.str_schema()
_TIME = schema.int_schema(ge=0, le=LATEST_NS)
_TRACE_ID = schema.str_schema(pattern="^[0-9a-f]{32}$")
_SPAN_ID = schema.str_schema(pattern="^[0-9a-f]{16}$")
_SCALAR = _first_of(
    _TEXT,
    schema.bool_schema(strict=True),
    schema.int_schema(strict=True, ge=-(2**63), lt=2**63),
    schema.no_info_after_validator_function(tagged_double, schema.float_schema()),
)
_ATTRIBUTES = schema.dict_schema(_TEXT, _first_of(_SCALAR, schema.list_schema(_SCALAR)))
_HEADING = SchemaValidator(schema.tuple_schema([_ATTRIBUTES, _TEXT]))
_ROWS = SchemaValidator(
    _rows_of(
        _TRACE_ID,
        _SPAN_ID,
        schema.nullable_schema(_SPAN_ID),  # the parent
        _TEXT,  # the name
        schema.int_schema(ge=1, le=5),  # the kind
        _TIME,
        schema.nullable_schema(_TIME),
        schema.nullable_schema(_TEXT),  # the error
        _ATTRIBUTES,
        _rows_of(_TEXT, _TIME, _ATTRIBUTES),  # events
        _rows_of(_TRACE_ID, _SPAN_ID, _ATTRIBUTES),  # links
    )
)


def decode(payload: bytes) -> list[Span]:
    heading, _, rows = payload.removeprefix(RECORDED).partition(b"\n")
    try:
        origin = _origin(heading)
        return [_span(row, origin) for row in _ROWS.validate_json(rows)]
    except ValidationError as error:
        raise Unreadable("not spans as capture writes them") from error


@lru_cache(maxsize=16)
def _origin(heading: bytes) -> str:
    resource, scope = _HEADING.validate_json(heading)
    return json_text(present(resource=resource, scope=scope))


def _span(row: tuple[Any, ...], origin: str) -> Span:
    trace_id, span_id, parent_id, name, kind, start_ns, end_ns, error, attributes, *more = row
    return Span(
        trace_id,
        span_id,
        parent_id,
        name,
        kind,
        start_ns,
        end_ns or None,
        0 if error is None else STATUS_ERROR,
        error or None,
        attributes,
        _extras(*more) if any(more) else None,
        origin,
    )


def _extras(events: list[tuple[Any, ...]], links: list[tuple[Any, ...]]) -> str:
    return json_text(
        present(
            events=[present(name=name, time_ns=at, attributes=held) for name, at, held in events],
            links=[present(trace_id=t, span_id=s, attributes=held) for t, s, held in links],
        )
    )
