"""Parses the query API's parameters, as Jaeger spells them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic import AwareDatetime, TypeAdapter, ValidationError
from pydantic_core import from_json
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException

from crewtrace.model.span import LATEST_NS, json_text
from crewtrace.store.search import TraceSearch
from crewtrace.store.selection import Selection
from crewtrace.text import one_line
from crewtrace.times import epoch_ns

DEFAULT_LIMIT = 100
LARGEST_LIMIT = 1500  # as in Jaeger's search form
MOST_TAGS = 20

# The fields of `Selection` that these tags fill.
_RUN_TAGS = {"case": "cases", "experiment": "experiments", "crew": "crews", "tool": "tools"}
_RUN_TAGS |= {"failed_rule": "failed_rules", "undecided_rule": "undecided_rules"}
# Version 3's parameters, each with the older names that Jaeger still takes.
_SEARCH_V3 = {
    "query.serviceName": ["query.service_name"],
    "query.operationName": ["query.operation_name"],
    "query.attributes": [],
    "query.startTimeMin": ["query.start_time_min"],
    "query.startTimeMax": ["query.start_time_max"],
    "query.durationMin": ["query.duration_min"],
    "query.durationMax": ["query.duration_max"],
    "query.searchDepth": ["query.search_depth", "query.num_traces"],
    "query.rawTraces": ["query.raw_traces"],  # no trace is adjusted, so it changes nothing
}
_OPERATIONS_V3 = {"service": [], "spanKind": ["span_kind"]}
_UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9}
_UNITS |= {"m": 60 * 10**9, "h": 3600 * 10**9}
_DURATION_PART = re.compile(r"([0-9]{1,19}(?:\.[0-9]{0,19})?|\.[0-9]{1,19}) *([a-zµ]+) *")
_MOMENT = TypeAdapter(AwareDatetime)


def search(given: QueryParams, *, lowers_limit: bool = False) -> TraceSearch:
    return _checked(
        service=given.get("service", ""),
        operation=given.get("operation", ""),
        tags=_json_tags(given, "tags") | dict(map(_tag, given.getlist("tag"))),
        start_ns=_nanoseconds(given, "start", "microseconds") or 0,
        end_ns=_nanoseconds(given, "end", "microseconds") or LATEST_NS,
        shortest_ns=_duration(given, "minDuration"),
        longest_ns=_duration(given, "maxDuration"),
        limit=_limit(given, "limit", lowers_limit),
    )


def search_v3(given: QueryParams) -> TraceSearch:
    name = _names_in(given, _SEARCH_V3)
    return _checked(
        service=given.get(name["query.serviceName"], ""),
        operation=given.get(name["query.operationName"], ""),
        tags=_json_tags(given, "query.attributes"),
        start_ns=_moment(given, name["query.startTimeMin"]) or 0,
        end_ns=_moment(given, name["query.startTimeMax"]) or LATEST_NS,
        shortest_ns=_duration(given, name["query.durationMin"]),
        longest_ns=_duration(given, name["query.durationMax"]),
        limit=_limit(given, name["query.searchDepth"]),
    )


def operations_v3(given: QueryParams) -> tuple[str, str]:
    """Give the service and the kind of span. Either may be empty, for any."""
    name = _names_in(given, _OPERATIONS_V3)
    return given.get("service", ""), given.get(name["spanKind"], "")


def _names_in(given: QueryParams, known: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Find the name that each parameter goes by. To ignore an unknown one would find too much."""
    filled = {name for name, value in given.multi_items() if value}
    if unknown := filled.difference(known, *known.values()):
        raise HTTPException(
            400, f"'{one_line(min(unknown))}' is not supported. Choose from: {', '.join(known)}"
        )
    return {
        name: next((each for each in (name, *older) if each in filled), name)
        for name, older in known.items()
    }


def _checked(tags: dict[str, str], **rest: Any) -> TraceSearch:
    """Make the search, with the tags that describe a run as its selection."""
    filters: dict[str, Any] = {_RUN_TAGS[key]: (v,) for key, v in tags.items() if key in _RUN_TAGS}
    on_span = {key: value for key, value in tags.items() if key not in _RUN_TAGS}
    found = TraceSearch(Selection(**filters, wildcard=True), tags=on_span, **rest)
    if found.start_ns > found.end_ns:
        raise HTTPException(400, "the search starts after it ends")
    if found.longest_ns is not None and (found.shortest_ns or 0) > found.longest_ns:
        raise HTTPException(400, "the minimum duration is above the maximum")
    if len(tags) > MOST_TAGS:
        raise HTTPException(400, f"a search takes at most {MOST_TAGS} tags")
    return found


def lookback(given: QueryParams) -> tuple[int, int]:
    end_ns = _nanoseconds(given, "endTs", "milliseconds") or LATEST_NS
    return max(0, end_ns - (_nanoseconds(given, "lookback", "milliseconds") or end_ns)), end_ns


def trace_id(text: str) -> str:
    digits = text.strip().lower()
    if not re.fullmatch("[0-9a-f]{1,32}", digits):
        raise _bad("the trace id", text, "up to 32 hex digits")
    return digits.zfill(32)  # Jaeger leaves out leading zeros


def _bad(name: str, text: str, wanted: str) -> HTTPException:
    return HTTPException(400, f"{name} is '{one_line(text)}'. Give {wanted}")


def _whole(given: QueryParams, name: str, wanted: str) -> int:
    text = given.get(name, "").strip()
    if not re.fullmatch("[0-9]{0,19}", text):
        raise _bad(name, text, wanted)
    return int(text or 0)


def _limit(given: QueryParams, name: str, may_lower: bool = False) -> int:
    wanted = f"a whole number up to {LARGEST_LIMIT}"
    if (limit := _whole(given, name, wanted)) > LARGEST_LIMIT and not may_lower:
        raise _bad(name, given[name], wanted)
    return min(limit, LARGEST_LIMIT) or DEFAULT_LIMIT


def _nanoseconds(given: QueryParams, name: str, unit: str) -> int:
    factor = {"microseconds": 10**3, "milliseconds": 10**6}[unit]
    return min(LATEST_NS, _whole(given, name, f"a whole number of {unit}") * factor)


def _moment(given: QueryParams, name: str) -> int | None:
    if not (text := given.get(name, "").strip()):
        return None
    try:  # Grafana leaves the plus of a time zone unescaped, so it arrives as a space
        moment = _MOMENT.validate_python(re.sub(r" (?=\d\d:\d\d$)", "+", text))
    except ValidationError:
        raise _bad(name, text, "a time with its zone, such as 2026-01-31T09:00:00Z") from None
    return min(max(1, epoch_ns(moment)), LATEST_NS)


def _duration(given: QueryParams, name: str) -> int | None:
    """Parse a duration in Go's form, in which zero means no bound."""
    text = given.get(name, "").strip().lower().replace("\N{GREEK SMALL LETTER MU}", "µ")
    if text in ("", "0"):
        return None
    parts = _DURATION_PART.findall(text)
    if _DURATION_PART.sub("", text) or any(unit not in _UNITS for _, unit in parts):
        raise _bad(name, given[name], "a duration with its unit, such as 250ms, 1.5s or 2m30s")
    return min(LATEST_NS, sum(int(Decimal(n) * _UNITS[unit]) for n, unit in parts)) or None


def _json_tags(given: QueryParams, name: str) -> dict[str, str]:
    tags: dict[str, str] = {}
    for text in filter(str.strip, given.getlist(name)):
        parsed = None
        with suppress(ValueError):
            parsed = from_json(text, allow_inf_nan=False)
        if not isinstance(parsed, dict):
            raise _bad(name, text, 'a JSON object, such as {"case":"P-1001"}')
        tags |= {key: v if isinstance(v, str) else json_text(v) for key, v in parsed.items()}
    return tags


def _tag(text: str) -> tuple[str, str]:
    key, colon, value = text.partition(":")
    if not colon:
        raise _bad("tag", text, "key:value")
    return key, value
