"""Prepares attribute values for writing: serialized, redacted, and then cut to size."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from crewtrace import conventions as names
from crewtrace.conventions import CUT_MARK
from crewtrace.redaction import redact, redact_attribute
from crewtrace.text import encodable
from crewtrace.tracing.serialize import Serialized
from crewtrace.tracing.settings import Content

Scalar = str | bool | int | float
Value = Scalar | tuple[Scalar, ...]

LONGEST_VALUE = 262_144  # characters
LONGEST_NAME = 1_000
LONGEST_ERROR = 8_000
# Redaction reads past the limit, so that a cut never leaves half a secret.
_OVERLAP = 8_192

_BULK_KEYS = frozenset(
    {names.DEFINITION, names.INPUT_MESSAGES, names.OUTPUT_MESSAGES, names.SYSTEM_INSTRUCTIONS}
)
_ARGUMENT_KEYS = {names.TOOL_ARGUMENTS, names.TOOL_TYPED_ARGUMENTS}
_JSON_KEYS = _BULK_KEYS | _ARGUMENT_KEYS | {names.INPUTS, names.FLOW_STATE, names.METADATA}
_MESSAGE_KEYS = names.MESSAGE_CONTENT | {names.DEFINITION}
_CONTENT_KEYS = _MESSAGE_KEYS | names.TOOL_CONTENT
_spaced = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def is_allowed(key: str, content: Content) -> bool:
    if content == "all":
        return True
    if key in names.TOOL_CONTENT:
        return content == "tools"
    return key not in _MESSAGE_KEYS and not key.startswith(names.FOREIGN_CONTENT)


def is_event_allowed(name: str, content: Content) -> bool:
    holds_messages = name.startswith("gen_ai.") and name != "gen_ai.evaluation.result"
    return content == "all" or not holds_messages


def recorded(key: str, value: object) -> tuple[Value, bool]:
    """Return the value to write, and whether it was cut."""
    if key in _JSON_KEYS:
        return _json(key, _parsed(value) if isinstance(value, str) else value)
    if type(value) is str:
        clean = redact_attribute(key, encodable(value[: LONGEST_VALUE + _OVERLAP]))
        return _within(clean, LONGEST_VALUE, len(value) > LONGEST_VALUE + _OVERLAP)
    is_content = key in _CONTENT_KEYS
    if not is_content and _is_number(value):
        return value, False  # type: ignore[return-value]
    serialized = Serialized(value, LONGEST_VALUE + _OVERLAP)
    if isinstance(serialized.data, str):
        text, cut = recorded(key, serialized.data)
        return text, cut or serialized.cut
    if not is_content and _is_number(serialized.data):
        return serialized.data, False
    text, cut = _fitted(key, serialized.data, serialized.cut)
    if not is_content and isinstance(serialized.data, list):
        items = json.loads(text)
        if all(type(item) is str for item in items) or all(map(_is_number, items)):
            return tuple(items), cut
    return text, cut


def whole(key: str, value: object) -> tuple[str, bool]:
    """Return content as `recorded` spells it, with nothing redacted and no text shortened."""
    serialized = Serialized(_parsed(value) if key in _JSON_KEYS else value)
    is_text = isinstance(serialized.data, str) and key not in _JSON_KEYS
    return encodable(serialized.data) if is_text else _encoded(key, serialized.data), serialized.cut


def short_text(text: str, longest: int) -> str:
    """Redact and cut a name or an error message."""
    clean = redact(encodable(text[: longest + _OVERLAP]))
    return _within(clean, longest, len(text) > longest + _OVERLAP)[0]


def case_digest(subject: str, inputs: object) -> str:
    """Hash a name and inputs, whatever the inputs' order and whatever is stored of them."""
    canonical = json.dumps([subject, Serialized(_parsed(inputs)).data or None], sort_keys=True)
    return hashlib.sha256(canonical.encode()).hexdigest()[:12]


def _is_number(value: object) -> bool:
    return type(value) in (bool, float) or (type(value) is int and value.bit_length() < 64)


def _parsed(value: object) -> object:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _within(text: str, longest: int, already_cut: bool) -> tuple[str, bool]:
    if len(text) <= longest and not already_cut:
        return text, False
    return text[: longest - len(CUT_MARK)] + CUT_MARK, True


def _json(key: str, value: object) -> tuple[str, bool]:
    serialized = Serialized(value, LONGEST_VALUE + _OVERLAP)
    return _fitted(key, serialized.data, serialized.cut)


def _encoded(key: str, data: object) -> str:
    """Encode data as JSON. The bulk of a run goes without spaces, which is four times quicker."""
    try:
        return to_json(data).decode() if key in _BULK_KEYS else encodable(_spaced(data))
    except ValueError:  # a lone surrogate
        return encodable(_spaced(data))


def _fitted(key: str, data: object, is_cut: bool) -> tuple[str, bool]:
    text = redact_attribute(key, _encoded(key, data))
    if len(text) <= LONGEST_VALUE:
        return text, is_cut
    data, size = json.loads(text), LONGEST_VALUE - 1_000
    while len(text := _encoded(key, _shrunk(data, size))) > LONGEST_VALUE:
        size //= 2
    return text, True


def _shrunk(data: Any, size: int) -> Any:
    """Cut each text to `size`, and each collection to a quarter of it."""
    most = size // 4
    if isinstance(data, str):
        return data if len(data) <= size else data[:size] + CUT_MARK
    if isinstance(data, list):
        return [_shrunk(item, size) for item in data[:most]] + [CUT_MARK] * (len(data) > most)
    if isinstance(data, dict):
        kept = {key[:LONGEST_NAME]: _shrunk(data[key], size) for key in list(data)[:most]}
        return kept if len(data) <= most else {**kept, CUT_MARK: CUT_MARK}
    return data
