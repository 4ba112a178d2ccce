"""Adapts answers to Grafana's Jaeger data source, which reads only part of Jaeger's API."""

from __future__ import annotations

from typing import Any

from starlette.datastructures import Headers

from crewtrace.model.span import json_text

# It shows a user the status of a refusal and never its body. On these routes it also looks for an
# error in a successful answer, and shows that one's message.
SHOWS_MESSAGES = ("/api/dependencies", "/api/v3/traces", "/api/v3/traces/{trace_id}")

_READ_BY_ALL = {"stringValue", "intValue", "bytesValue"}


def is_asking(headers: Headers) -> bool:
    is_named = "grafana" in headers.get("user-agent", "").lower()
    return is_named or any(name.startswith("x-grafana-") for name in headers)


def readable(otlp: Any) -> Any:
    """Spell the booleans, doubles, lists and maps in OTLP/JSON as text.

    Older versions fail on a whole trace unless `boolValue` and `doubleValue` are quoted, and drop
    lists. Newer ones fail if `boolValue` is quoted. All of them read `stringValue`.
    """
    if isinstance(otlp, list):
        return list(map(readable, otlp))
    if not isinstance(otlp, dict):
        return otlp
    if otlp.keys() != {"key", "value"}:
        return {name: readable(member) for name, member in otlp.items()}
    if otlp["value"].keys() <= _READ_BY_ALL:
        return otlp
    plain = _plain(otlp["value"])
    return otlp | {"value": {"stringValue": plain if isinstance(plain, str) else json_text(plain)}}


def _plain(value: dict[str, Any]) -> Any:
    match value:
        case {"arrayValue": held}:
            return list(map(_plain, held["values"]))
        case {"kvlistValue": held}:
            return {pair["key"]: _plain(pair["value"]) for pair in held["values"]}
        case {"intValue": digits}:
            return int(digits)
    return next(iter(value.values()), None)
