"""Builds spans from the rows that tools export, whose names, ids and times take many forms."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter

from crewtrace.ingest import otlp_json
from crewtrace.ingest.otlp_encoder import key_values
from crewtrace.model.span import Attributes, Span, Unreadable
from crewtrace.times import epoch_ns

Json = dict[str, Any]

_HEX = re.compile("[0-9a-f]+")
_NUMBER = re.compile(r"\d+(\.\d*)?([eE]\+?\d\d?)?")
_MOMENT = re.compile(
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)[T ]+(\d\d?)(:\d\d(?::\d\d)?)([.,]\d+)? ?(.*)"
)
_TIME = TypeAdapter(datetime)


class Record:
    """A row whose fields are found whatever their case, and whatever parts their words."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.fields = fields
        self._values = {plain_name(key): value for key, value in fields.items() if is_set(value)}

    def get(self, *names: str) -> Any:
        """Return the first of these fields that is set."""
        for name in names:
            if (value := self._values.get(plain_name(name))) is not None:
                return value
        return None

    def has(self, *names: str) -> bool:
        return all(self.get(name) is not None for name in names)


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    return re.sub(r"[\s._-]+", "", name.lower())


def is_set(value: object) -> bool:
    """Tell a value from an empty cell, which pandas writes as NaN."""
    return not (value is None or value == "" or (isinstance(value, float) and math.isnan(value)))


def as_json(value: object) -> str:
    """Write JSON, even of text that JavaScript cut in the middle of a character."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def as_written(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else as_json(value)


def hex_id(stated: object, digits: int) -> str | None:
    """Give an id as OTLP has it. One that does not fit gives its digest, so links still hold."""
    if isinstance(stated, float) and stated.is_integer():
        stated = int(stated)
    if isinstance(stated, bytes):
        stated = stated.hex()
    if isinstance(stated, int) and 0 <= stated < 16**digits:
        stated = f"{stated:0{digits}x}"
    if not isinstance(stated, str | int | None):
        raise Unreadable(f"{stated!r:.60} is not an id")
    text = str(stated or "").strip()
    bare = text.lower().removeprefix("0x").replace("-", "")
    if not bare.strip("0") or bare in ("none", "null"):
        return None
    if len(bare) == digits and _HEX.fullmatch(bare):
        return bare
    with suppress(ValueError):
        if text.endswith("=") and len(found := base64.b64decode(text).hex()) == digits:
            return found
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:digits]


def nanoseconds(stated: object) -> int:
    """Read a moment, or give 0 for none. One with no zone is in UTC."""
    if not is_set(stated) or stated == "NaT":
        return 0
    if isinstance(stated, datetime):
        return epoch_ns(stated)
    if isinstance(stated, list) and [type(part) for part in stated] == [int, int]:
        return int(stated[0] * 10**9 + stated[1])  # JavaScript's seconds and nanoseconds
    if unit := unit_of(stated):
        return int(Decimal(str(stated)) * unit)
    if found := _MOMENT.fullmatch(str(stated).strip()):
        year, month, day, hour, rest, fraction, zone = found.groups("")
        zone = "Z" if zone.upper() == "UTC" else f"{zone}:00" if len(zone) == 3 else zone
        with suppress(ValueError):
            whole = _TIME.validate_python(f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}{zone}")
            return nanoseconds(whole) + int(fraction[1:10].ljust(9, "0"))
    raise Unreadable(
        f"{stated!r:.60} is not a time. Expected the year first, as in 2025-02-07T14:30:00Z,"
        " or a count since 1970"
    )


def unit_of(stated: object) -> int | None:
    """Give the nanoseconds in a unit of a count since 1970, which its size shows."""
    if not _NUMBER.fullmatch(text := str(stated)):
        return None
    return next((unit for unit in (10**9, 10**6, 10**3) if float(text) * unit < 1e20), 1)


def span_of(
    ids: tuple[object, object, object],
    name: object,
    times: tuple[int, int],
    attributes: Attributes,
    *,
    resource: Attributes | None = None,
    scope: Json | None = None,
    schema: str | None = None,
    **more: Any,
) -> Span:
    """Build a span from its trace's, own and parent's ids. `more` are OTLP/JSON's other fields."""
    trace_id, span_id, parent_id = ids
    fields = {
        "traceId": hex_id(trace_id, 32),
        "spanId": hex_id(span_id, 16),
        "parentSpanId": hex_id(parent_id, 16),
        "name": None if name is None else str(name),
        "startTimeUnixNano": times[0],
        "endTimeUnixNano": times[1],
        "attributes": key_values({k: v for k, v in attributes.items() if v is not None}),
    }
    return otlp_json.decode_one(fields | more, key_values(resource or {}), scope or {}, schema)


def objects_in(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
