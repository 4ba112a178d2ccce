"""Reads whom a run served, in which session, and its metadata, as each tool spells them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from crewtrace import conventions as names
from crewtrace.ingest.content import parsed
from crewtrace.ingest.span_fields import text_of
from crewtrace.model.span import Attributes

_USERS = (names.USER, "enduser.id", "langfuse.user.id", "mlflow.trace.user")
_SESSIONS = (
    *(names.SESSION, names.CONVERSATION, "langfuse.session.id", "mlflow.trace.session"),
    *("gcp.vertex.agent.session_id", "scope.agentic.session"),
)
_OBJECTS = (names.METADATA, "metadata", "langfuse.trace.metadata")
_PREFIXES = (
    *("langfuse.trace.metadata.", "langsmith.metadata.", "ai.telemetry.metadata."),
    "traceloop.association.properties.",
)
# Where a tool has no attribute for them, its docs say to put them in the metadata.
_USER_KEYS, _SESSION_KEYS = ("user_id", "userId"), ("session_id", "sessionId", "thread_id")
_ANY = (*_USERS, *_SESSIONS, *_OBJECTS, *_PREFIXES)


class Audience(NamedTuple):
    user: str | None
    session: str | None
    metadata: str | None  # a JSON object


def of_own(top: Attributes) -> Audience:
    """Read a run that crewtrace traced. Spans of other tools inside it do not relabel it."""
    return Audience(_first([top], _USERS), _first([top], _SESSIONS), _json(_metadata(top)))


def of_foreign(top: Attributes, spans: Iterable[Attributes]) -> Audience:
    """Read the top span's labels, or else those of the outermost span that has any."""
    labelled = [top, *(each for each in spans if any(key.startswith(_ANY) for key in each))]
    metadata = next(filter(None, map(_metadata, labelled)), {})
    return Audience(
        _first(labelled, _USERS) or _first([metadata], _USER_KEYS),
        _first(labelled, _SESSIONS) or _first([metadata], _SESSION_KEYS),
        _json(metadata),
    )


def _first(spans: Iterable[Attributes], keys: Iterable[str]) -> str | None:
    texts = (text_of(attributes, key) for attributes in spans for key in keys if key in attributes)
    return next(filter(None, map(_unquoted, texts)), None)


def _unquoted(text: str | None) -> str | None:
    """Undo MLflow's writing of every attribute as JSON."""
    value = parsed(text)[1] if text and text.startswith('"') else text
    return value.strip() if isinstance(value, str) else text


def _metadata(attributes: Attributes) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in attributes.items():
        if key in _OBJECTS:
            value = parsed(value)[1] if isinstance(value, str) else value
            found |= value if isinstance(value, dict) else {}
        elif key.startswith(_PREFIXES):
            prefix = next(each for each in _PREFIXES if key.startswith(each))
            found[key.removeprefix(prefix)] = value
    return found


def _json(metadata: Mapping[str, Any]) -> str | None:
    return parsed(json.dumps(metadata, sort_keys=True, default=str))[0] if metadata else None
