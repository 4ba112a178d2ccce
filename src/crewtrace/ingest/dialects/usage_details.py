"""Reads an object of token counts whose names vary, and whose parts may or may not overlap."""

from __future__ import annotations

import re
from itertools import product
from typing import Any

from crewtrace.ingest.span_fields import SpanFields, count_of
from crewtrace.model.usage import Usage

# Names are compared in lower case, with nothing between their words.
_INPUT = ("input", "inputtokens", "prompttokens", "prompt", "prompttokencount", "inputtokencount")
_OUTPUT = (
    *("output", "outputtokens", "completiontokens", "completion"),
    *("candidatestokencount", "outputtokencount"),
)
_TOTAL = ("total", "totaltokens", "totaltokencount")
_BETWEEN_WORDS = re.compile(r"[\W_]+")
_NO_PART = re.compile("priority|cost|requests|total|nocache|cachemiss")
_OF_OUTPUT = re.compile("output|completion|reasoning|thought")
_OF_INPUT = re.compile("input|prompt|cache")
_WRITTEN = re.compile("cachecreation|cachewrite|ephemeral")
_REASONED = re.compile("reasoning|thought")


def read_usage(details: Any, fields: SpanFields, *, cache_apart: bool = False) -> None:
    """Set the usage of `fields`, unless `details` has no count but zeros.

    Langfuse and Anthropic state each part beside the rest, and OpenAI within it. A stated total
    shows which was meant. `cache_apart` says that the input leaves out the cache in any case.
    """
    if not isinstance(details, dict):
        return
    counts = _counts(details)
    given, made, total = (count_of(counts, *names) for names in (_INPUT, _OUTPUT, _TOTAL))
    parts = {name: n for name, n in counts.items() if _is_part(name)}
    if any("cachecreation" in name and "ephemeral" not in name for name in parts if parts[name]):
        parts = {name: n for name, n in parts.items() if "ephemeral" not in name}  # its breakdown
    of_output = {name: n for name, n in parts.items() if _OF_OUTPUT.search(name)}
    of_input = {name: n for name, n in parts.items() if name not in of_output}
    if not (given or made or any(parts.values())) or (given is None and made is None):
        return
    within = {
        f"{name}{part}": n
        for name, inner in details.items()
        if isinstance(inner, dict) and name.lower().endswith("details")
        for part, n in _counts(inner).items()
    }
    cached, written, reasoning = (
        _named(parts, kind) if _named(parts, kind) is not None else _named(within, kind)
        for kind in ("read", "written", "reasoned")
    )
    more_in, more_out = sum(of_input.values()), sum(of_output.values())
    if total or "prompttokens" not in counts:
        readings = list(product((more_in, 0), (more_out, 0)))
        rest = (total or 0) - (given or 0) - (made or 0)
        more_in, more_out = next((pair for pair in readings if sum(pair) == rest), readings[0])
        fields.usage_short = rest > more_in + more_out
    else:
        more_in = more_out = 0
    cache = (cached or 0) + (written or 0)
    if not more_in and (cache_apart or (given or 0) < cache):
        more_in = cache
    given, made = (n if n is None else n + more for n, more in ((given, more_in), (made, more_out)))
    by_age = details.get("cache_creation")
    hour = count_of(by_age, "ephemeral_1h_input_tokens") if isinstance(by_age, dict) else None
    fields.usage = Usage(given, made, cached, written, reasoning, hour)


def _counts(details: dict[str, Any]) -> dict[str, int]:
    counts = ((name, count_of(details, name)) for name in details)
    return {_BETWEEN_WORDS.sub("", name.lower()): n for name, n in counts if n is not None}


def _is_part(name: str) -> bool:
    is_tokens = bool(_OF_INPUT.search(name) or _OF_OUTPUT.search(name))
    return is_tokens and name not in _INPUT + _OUTPUT and not _NO_PART.search(name)


def _named(counts: dict[str, int], kind: str) -> int | None:
    found = [n for name, n in counts.items() if _kind_of(name) == kind]
    return sum(found) if found else None


def _kind_of(name: str) -> str | None:
    if _WRITTEN.search(name):
        return "written"
    if "cache" in name and not _NO_PART.search(name):
        return "read"
    return "reasoned" if _REASONED.search(name) else None
