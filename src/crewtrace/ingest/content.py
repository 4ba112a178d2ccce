"""Normalises arguments, inputs and definitions into forms that SQL can parse and compare."""

from __future__ import annotations

import hashlib
import re
from typing import Any

from pydantic_core import from_json, to_json

from crewtrace import conventions as names
from crewtrace.model.span import Span, json_text

_WITHHELD = re.compile(r"[\W_]*redacted[\W_]*", re.I)
_NAME_LISTS = ("methods", "labels", "tools", "arguments")


def parsed(text: str) -> tuple[str, Any]:
    """Return valid JSON and its value. Text that is not JSON becomes a JSON string."""
    try:
        return text, from_json(text, allow_inf_nan=False)
    except ValueError:
        return json_text(text), text


def is_withheld(value: object) -> bool:
    """Tell whether a placeholder such as __REDACTED__ stands for the whole value."""
    return isinstance(value, str) and len(value) < 40 and _WITHHELD.fullmatch(value) is not None


def is_cut(span: Span, key: str | None) -> bool:
    cut = span.attributes.get(names.CUT)
    if key is None or cut is None:
        return span.attributes.get(f"{key}.truncated") is True  # CrewAI's own mark
    return key == cut or (isinstance(cut, list) and key in cut)


def value_digest(value: object) -> int:
    """Hash a JSON value, whatever its key order, spacing or spelling of numbers."""
    digest = hashlib.blake2b(to_json(_canonical(value)), digest_size=8).digest()
    return int.from_bytes(digest, "big", signed=True)


def _canonical(value: object) -> object:
    if isinstance(value, dict):
        return {key: _canonical(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_definition(value: Any) -> bool:
    """Tell whether it has the shape that rules and baselines read."""
    if not isinstance(value, dict):
        return False
    parts = [value.get(key) or {} for key in ("tasks", "agents", "tools")]
    if not all(isinstance(part, dict) for part in parts):
        return False
    return all(
        isinstance(holder, dict) and all(_are_names(holder.get(key) or []) for key in _NAME_LISTS)
        for holder in (value, *(member for part in parts for member in part.values()))
    )


def _are_names(value: Any) -> bool:
    return isinstance(value, list | dict) and all(isinstance(name, str) for name in value)


class Definitions:
    """Arrays of crew definitions, each kept once under its digest."""

    def __init__(self) -> None:
        self.by_digest: dict[str, str] = {}
        self._digests: dict[str, str | None] = {}

    def add(self, *definitions: str) -> str | None:
        """Keep the array and return its digest, or None if a member is not a definition."""
        array = f"[{','.join(definitions)}]"
        if array not in self._digests:
            digest = None
            if all(_is_definition(parsed(definition)[1]) for definition in definitions):
                digest = hashlib.sha256(array.encode()).hexdigest()[:32]
                self.by_digest[digest] = array
            self._digests[array] = digest
        return self._digests[array]
