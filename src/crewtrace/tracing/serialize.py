"""Converts any Python value to JSON data. It reads only named fields: a repr can hold a key."""

from __future__ import annotations

import dataclasses
import datetime
import math
import numbers
import zlib
from collections import deque
from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from itertools import islice
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel, RootModel, SecretBytes, SecretStr

from crewtrace.conventions import CUT_MARK
from crewtrace.redaction import MARK
from crewtrace.tracing.faults import described, warn_once

DEEPEST = 40
MOST_ITEMS = 50_000
_SHORT_TEXT = 200  # always kept: ids and names say the most for their size
_SEQUENCES = (list, tuple, deque)

# Models that configure a crew reach credentials under names that no pattern could know.
_MACHINERY = frozenset(
    {"BaseAgent", "BaseLLM", "BaseTool", "Crew", "CrewStructuredTool", "Flow", "Knowledge"}
    | {"LiteAgent", "Memory", "Task", "BaseEmbeddingsProvider", "BaseKnowledgeSource"}
)


class Serialized:
    """A value as JSON `data`, with `cut` to say whether any of it was left out."""

    def __init__(self, value: object, longest_text: int | None = None) -> None:
        self.cut = False
        self._longest_text = longest_text
        self._items_left = MOST_ITEMS
        self._text_left = math.inf if longest_text is None else longest_text * 8
        self._enclosing: set[int] = set()
        self.data = self._convert(value)

    def _convert(self, value: Any) -> Any:
        self._items_left -= 1
        if type(value) is str:
            return value if len(value) < _SHORT_TEXT else self._text(value)
        if value is None or type(value) is bool or (type(value) is int and abs(value) < 2**63):
            return value
        if id(value) in self._enclosing:
            return "<cycle>"
        if len(self._enclosing) >= DEEPEST:
            return self._left_out()
        self._enclosing.add(id(value))
        try:
            if isinstance(value, dict):
                return self._fields(value.items())
            return self._items(value) if isinstance(value, _SEQUENCES) else self._by_type(value)
        except Exception as error:
            name = type(value).__name__
            warn_once("value", f"could not read a {name} ({described(error)}); it is left out.")
            return self._left_out()
        finally:
            self._enclosing.discard(id(value))

    def _by_type(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return self._convert(value.value)
        if isinstance(value, str):
            return self._text(str.__str__(value))
        if isinstance(value, numbers.Integral):
            return int(value) if int(value).bit_length() < 1024 else self._left_out()
        if isinstance(value, numbers.Real):
            return float(value) if math.isfinite(value) else str(float(value))
        if isinstance(value, RootModel):
            return self._convert(value.root)
        if isinstance(value, BaseModel):
            if (fields := _model_fields(type(value))) is None:
                return f"<{type(value).__name__}>"
            held = [(name, vars(value)[name]) for name in fields if name in vars(value)]
            return self._fields([*held, *(value.model_extra or {}).items()])
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            shown = [field.name for field in dataclasses.fields(value) if field.repr]
            return self._fields((name, getattr(value, name, None)) for name in shown)
        if isinstance(value, Mapping):
            return self._fields(value.items())
        if isinstance(value, Set):
            return sorted(self._items(value), key=str)
        if type(value).__module__ == "numpy":
            return self._convert(value.tolist()) if value.size <= MOST_ITEMS else self._left_out()
        return self._text(_as_text(value))

    def _fields(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        fields = {}
        for key, item in list(islice(pairs, MOST_ITEMS)):  # a copy: the crew may be changing it
            if self._items_left <= 0:
                fields[CUT_MARK] = self._left_out()
                break
            name = key if type(key) is str else str(self._convert(key))
            fields[name] = self._convert(item)
        return fields

    def _items(self, values: Iterable[Any]) -> list[Any]:
        items = []
        for item in list(islice(values, MOST_ITEMS)):
            if self._items_left <= 0:
                items.append(self._left_out())
                break
            items.append(self._convert(item))
        return items

    def _text(self, text: str) -> str:
        if self._longest_text is not None and len(text) > self._longest_text:
            text = text[: self._longest_text] + self._left_out()
        self._text_left -= len(text)
        return text if self._text_left >= 0 or len(text) < _SHORT_TEXT else self._left_out()

    def _left_out(self) -> str:
        self.cut = True
        return CUT_MARK


@lru_cache(maxsize=256)
def _model_fields(model: type[BaseModel]) -> tuple[str, ...] | None:
    for base in model.__mro__:
        if base.__module__.startswith("crewai") and base.__name__ in _MACHINERY:
            return None
    return tuple(name for name, field in model.model_fields.items() if not field.exclude)


def _as_text(value: object) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID | PurePath | AnyUrl | datetime.timedelta | complex):
        return str(value)
    if isinstance(value, SecretStr | SecretBytes):
        return MARK
    if isinstance(value, bytes | bytearray):
        return f"<{len(value)} bytes, crc {zlib.crc32(value):08x}>"
    return f"<{type(value).__name__}>"
