"""Decodes parsed OTLP/JSON to spans, with secrets redacted.

protobuf's own ParseDict is many times slower, and reads hex ids as base64.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any

from crewtrace.model.span import (
    LATEST_NS,
    Attributes,
    Span,
    Unreadable,
    json_text,
    present,
    tagged_double,
)
from crewtrace.redaction import redact, redact_attribute
from crewtrace.text import encodable

MOST_NESTING = 30  # protobuf stops at 100 messages deep, and a map's level takes three

_HEX = re.compile("[0-9a-f]+")
_SPAN_KINDS = ("UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")
_OLD_SCOPES = "instrumentationLibrarySpans"  # before OTLP 1.0, and from Tempo still
_STATUS_CODES = ("UNSET", "OK", "ERROR")

Json = dict[str, Any]


def decode(request: Json) -> list[Span]:
    """Decode all of a request's spans, or raise Unreadable."""
    spans = []
    with faults_as_unreadable("OTLP/JSON"):
        for by_resource in request.get("resourceSpans") or ():
            for by_scope in by_resource.get("scopeSpans") or by_resource.get(_OLD_SCOPES) or ():
                origin = _origin(by_resource, by_scope)
                spans += [_span(span, origin) for span in by_scope.get("spans") or ()]
    return spans


def decode_one(span: Json, resource: list[Json], scope: Json, schema: str | None = None) -> Span:
    """Decode another format's span, given as OTLP/JSON so that it is checked and redacted alike."""
    by_resource = {"resource": {"attributes": resource}, "schemaUrl": schema}
    return _span(span, _origin(by_resource, {"scope": scope}))


def attributes_of(holder: Json) -> Attributes:
    """Decode the attributes of a span, an event or a resource."""
    return _attributes(holder)


@contextmanager
def faults_as_unreadable(form: str) -> Iterator[None]:
    """Turn what goes wrong in walking a document of the wrong shape into Unreadable."""
    try:
        yield
    except KeyError as error:
        raise Unreadable(f"not {form}: the field {error} is missing") from error
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise Unreadable(f"not {form}: a field has the wrong type ({error!s:.200})") from error


def _origin(by_resource: Json, by_scope: Json) -> str:
    resource = by_resource.get("resource") or {}
    scope = by_scope.get("scope") or by_scope.get("instrumentationLibrary") or {}
    return json_text(
        present(
            resource=_attributes(resource),
            resource_schema=_text(by_resource.get("schemaUrl")),
            resource_dropped=_number(resource, "droppedAttributesCount"),
            scope=_text(scope.get("name")),
            scope_version=_text(scope.get("version")),
            scope_attributes=_attributes(scope),
            scope_schema=_text(by_scope.get("schemaUrl")),
            scope_dropped=_number(scope, "droppedAttributesCount"),
        )
    )


def _span(span: Json, origin: str) -> Span:
    trace_id, span_id = _id(span, "traceId", 16), _id(span, "spanId", 8)
    if trace_id is None or span_id is None:
        raise Unreadable(f"the span {_text(span.get('name'))!r:.80} has no traceId or no spanId")
    status = span.get("status") or {}
    return Span(
        trace_id,
        span_id,
        _id(span, "parentSpanId", 8),
        _text(span.get("name")),
        _choice(span.get("kind"), _SPAN_KINDS),
        _number(span, "startTimeUnixNano"),
        _number(span, "endTimeUnixNano") or None,
        _choice(status.get("code"), _STATUS_CODES),
        _text(status.get("message")) or None,
        _attributes(span),
        _extras(span),
        origin,
    )


def _extras(span: Json) -> str | None:
    extras = present(
        events=[_event(event) for event in span.get("events") or ()],
        links=[_link(link) for link in span.get("links") or ()],
        trace_state=_text(span.get("traceState")),
        flags=_number(span, "flags"),
        dropped_attributes=_number(span, "droppedAttributesCount"),
        dropped_events=_number(span, "droppedEventsCount"),
        dropped_links=_number(span, "droppedLinksCount"),
    )
    return json_text(extras) if extras else None


def _event(event: Json) -> Json:
    return present(
        name=_text(event.get("name")),
        time_ns=_number(event, "timeUnixNano"),
        attributes=_attributes(event),
        dropped_attributes=_number(event, "droppedAttributesCount"),
    )


def _link(link: Json) -> Json:
    return present(
        trace_id=_id(link, "traceId", 16),
        span_id=_id(link, "spanId", 8),
        trace_state=_text(link.get("traceState")),
        flags=_number(link, "flags"),
        attributes=_attributes(link),
        dropped_attributes=_number(link, "droppedAttributesCount"),
    )


def _id(holder: Json, field: str, size: int) -> str | None:
    """Read an id as hex, which OTLP/JSON asks for, or base64, which protobuf's JSON writes."""
    text = holder.get(field)
    if not text:
        return None
    digits: str = text.lower()
    if len(digits) != size * 2 or not _HEX.fullmatch(digits):
        digits = ""
        with suppress(ValueError):
            digits = base64.b64decode(text, altchars=b"-_", validate=True).hex()
        if len(digits) != size * 2:
            raise Unreadable(f"{field} is {text!r:.60}, not {size * 2} hex digits")
    return digits if digits.strip("0") else None


def _number(holder: Json, field: str) -> int:
    value = holder.get(field)
    if not value:
        return 0
    bits = 63 if field.endswith("Nano") else 32
    with suppress(ValueError, ArithmeticError):
        if 0 <= (number := _integer(value)) < 1 << bits:
            return number
    raise Unreadable(f"{field} is {value!r:.60}, not a whole number from 0 to 2^{bits}")


def _integer(value: str | float) -> int:
    try:
        return int(value)
    except ValueError:
        float(value)  # raises the ValueError that Decimal would not
        return int(Decimal(value)) if abs(float(value)) < 1e30 else int(value)  # "12.0", "1.2e9"


def _choice(value: str | int | None, names: tuple[str, ...]) -> int:
    """Read an enum's number, from the number or a name such as STATUS_CODE_ERROR."""
    if isinstance(value, str) and (name := value.upper().rpartition("_")[2]) in names:
        return names.index(name)
    number = int(value or 0)
    if not 0 <= number < 2**31:
        raise ValueError(f"{number} is not one of {', '.join(names)}")
    return number


def _text(text: str | None) -> str:
    return redact(encodable(text)) if text else ""


def _attributes(holder: Json, field: str = "attributes", depth: int = 0) -> Attributes:
    return {
        encodable(key := pair["key"]): _value(key, pair.get("value") or {}, depth)
        for pair in holder.get(field) or ()
    }


def _value(key: str, value: Json, depth: int) -> Any:
    if (text := value.get("stringValue")) is not None:
        return redact_attribute(key, encodable(text))
    if (number := value.get("intValue")) is not None:
        # Beyond 64 bits it could not be sent on as a number.
        return whole if -LATEST_NS - 1 <= (whole := _integer(number)) <= LATEST_NS else str(whole)
    if (number := value.get("doubleValue")) is not None:
        return tagged_double(float(number))
    if (flag := value.get("boolValue")) is not None:
        return flag in (True, "true", "True")
    if depth >= MOST_NESTING:
        raise Unreadable(f"the attribute {key!r:.80} is nested more than {MOST_NESTING} deep")
    if (array := value.get("arrayValue")) is not None:
        items = [_value(key, item or {}, depth + 1) for item in array.get("values") or ()]
        # Only its neighbour shows that the second item of ["--password", "x"] is secret.
        is_words = len(items) > 1 and all(type(item) is str for item in items)
        return json.loads(redact(json.dumps(items))) if is_words else items
    if (pairs := value.get("kvlistValue")) is not None:
        return _attributes(pairs, "values", depth + 1)
    if (data := value.get("bytesValue")) is not None:
        return {"$bytes": encodable(data)}
    return None
