"""Builds subqueries for the searches of knowledge and memory, and for the passages they found.

Tools record these in shapes of their own, which docs/reference/judges.md lists.
"""

from __future__ import annotations

from crewtrace.conventions import INPUTS, SOURCE_KEYS, Kind
from crewtrace.rules import missing_data
from crewtrace.rules.content import CUT, withheld
from crewtrace.rules.scope import Scope
from crewtrace.store.sql_text import literal

KINDS: tuple[Kind, ...] = ("knowledge", "memory")

_IDENTITY = "run_id, span_id, start_ns, lineage, kind"
_IS_SEARCH = (
    "(kind = 'knowledge' AND subject NOT IN ('save', 'write query', 'query knowledge')) OR "
    "(kind = 'memory' AND NOT regexp_matches(subject, '(?i)save|extract|remember'))"
)
# Attributes that hold what was found, where the span's output does not.
_RESULTS = (
    *("gen_ai.retrieval.documents", "retrieval.documents"),
    *("crewai.knowledge.retrieved_knowledge", "crewai.memory.results", "crewai.memory.content"),
)
_LISTS = ("documents", "output", "outputs", "results")  # keys that the list may be wrapped in
_TEXTS = (
    *("content", "page_content", "text", "document.content", "document/content"),
    *("kwargs/page_content", "node/text", "record/content"),
)
_METADATA = (
    "metadata",
    "document.metadata",
    "document/metadata",
    "kwargs/metadata",
    "node/metadata",
)

_FLAT_KEY = literal(r"^retrieval\.documents\.(\d{1,6})\.document\.\w+$")  # OpenInference's
_IS_FLAT = "contains(attributes, '\"retrieval.documents.')"
_OPENS_AS_JSON = literal(r'^\s*(\[\s*[{"]|\{\s*")')
# What tools write for a result that they did not keep.
_SAYS_NOTHING = literal(r'^\s*\{\s*("\w+":\s*null)?\s*\}\s*$')
# Monocle keeps only the opening of what a retriever found, and leaves no mark of that.
_SENDER_CUT = literal(r'"dropped_attributes"|\.truncated": ?true|"monocle_apptrace\.version"')


def searches(scope: Scope) -> str:
    """Give a subquery with a row for each search. `gap` says why its passages are not all there."""
    was_cut = (
        f"output_cut OR regexp_matches(concat(attributes, extras), {_SENDER_CUT}) OR "
        f"contains(found, {CUT}) OR "
        f"(NOT is_flat AND regexp_matches(found, {_OPENS_AS_JSON}) AND NOT json_valid(found))"
    )
    what = "'what a search of ' || kind || ' found' || "
    gap = (
        f"CASE WHEN status = 'incomplete' THEN {literal(missing_data.UNFINISHED.message)} "
        "WHEN status = 'error' AND found IS NULL THEN NULL "
        f"WHEN (found IS NULL AND NOT is_flat) OR {withheld('found')} "
        f"THEN {what}{literal(missing_data.UNRECORDED)} "
        f"WHEN {was_cut} THEN {what}{literal(missing_data.CUT)} END"
    )
    return f"(SELECT {_IDENTITY}, {gap} AS gap FROM {_searches(scope)})"


def passages(scope: Scope) -> str:
    """Give a subquery with a row for each passage and each `source` of it, which may be NULL.

    `number` is its place among what the search found. `text` is NULL if that was not recorded.
    """
    spans = _searches(scope)
    metadata = "CASE WHEN json_valid(metadata) THEN metadata END"
    one = f"coalesce({_first('item', SOURCE_KEYS)}, {_first(metadata, SOURCE_KEYS)})"
    names = (
        "CASE WHEN kind = 'memory' THEN '[\"memory\"]' "
        "WHEN json_array_length(item, '/sources') > 0 THEN json_extract_string(item, '/sources') "
        f"ELSE '[' || coalesce(CAST(to_json(nullif({one}, '')) AS VARCHAR), 'null') || ']' END"
    )
    return (
        f"(SELECT {_IDENTITY}, number, metadata, "
        f"unnest(json_extract_string({names}, '$[*]')) AS source, "
        f"CASE WHEN NOT {withheld('text')} THEN text END AS text "
        f"FROM ({_listed(spans)} UNION ALL {_flattened(spans)}))"
    )


def declared_sources(scope: Scope) -> str:
    """Give a subquery with each `source` that a search could have found, as capture notes them."""
    inputs = f"json_extract_string(attributes, '/{INPUTS}')"
    names = f"json_extract_string(CASE WHEN json_valid({inputs}) THEN {inputs} END, '$.sources[*]')"
    return f"(SELECT unnest({names}) AS source FROM {scope.plan.spans(_IS_SEARCH)})"


def _searches(scope: Scope) -> str:
    output = f"CASE WHEN NOT regexp_matches(output, {_SAYS_NOTHING}) THEN output END"
    return (
        f"(SELECT {_IDENTITY}, status, output_cut, attributes, extras, {_IS_FLAT} AS is_flat, "
        f"coalesce({_first('attributes', _RESULTS)}, {output}) AS found "
        f"FROM {scope.spans(_IS_SEARCH)})"
    )


def _listed(spans: str) -> str:
    """Select the items of a JSON list. Anything else that is not empty is one passage."""
    as_json = "CASE WHEN json_valid(found) THEN found ELSE CAST(to_json(found) AS VARCHAR) END"
    parsed = (
        f"SELECT {_IDENTITY}, {as_json} AS whole FROM {spans} "
        f"WHERE NOT is_flat AND trim(found) NOT IN ('', 'null') AND NOT {withheld('found')}"
    )
    inner = ", ".join(f"CAST(json_extract(whole, '/{key}') AS VARCHAR)" for key in _LISTS)
    unwrapped = f"SELECT {_IDENTITY}, coalesce({inner}, whole) AS held FROM ({parsed})"
    as_list = "CASE WHEN json_type(held) = 'ARRAY' THEN held ELSE '[' || held || ']' END"
    lists = f"SELECT {_IDENTITY}, json_extract({as_list}, '$[*]') AS list FROM ({unwrapped})"
    items = (
        f"SELECT {_IDENTITY}, CAST(unnest(list) AS VARCHAR) AS item, "
        f"unnest(range(0, len(list))) AS number FROM ({lists})"
    )
    text = (
        "CASE WHEN json_type(item) = 'VARCHAR' THEN json_extract_string(item, '$') "
        f"ELSE {_first('item', _TEXTS)} END"
    )
    return (
        f"SELECT {_IDENTITY}, number, item, {text} AS text, "
        f"{_first('item', _METADATA)} AS metadata FROM ({items})"
    )


def _flattened(spans: str) -> str:
    """Select the passages that are spread over numbered attributes."""
    pairs = (
        f"SELECT {_IDENTITY}, unnest(json_keys(attributes)) AS label, "
        f"unnest(json_extract_string(attributes, '$.*')) AS said FROM {spans} WHERE is_flat"
    )
    numbered = (
        f"SELECT *, CAST(regexp_extract(label, {_FLAT_KEY}, 1) AS BIGINT) AS number "
        f"FROM ({pairs}) WHERE regexp_matches(label, {_FLAT_KEY})"
    )
    part = "max(CASE WHEN ends_with(label, '.{}') THEN said END)"
    return (
        f"SELECT {_IDENTITY}, number, '{{}}' AS item, {part.format('content')} AS text, "
        f"{part.format('metadata')} AS metadata FROM ({numbered}) GROUP BY {_IDENTITY}, number"
    )


def _first(json: str, keys: tuple[str, ...]) -> str:
    paths = ", ".join(literal(f"/{key}") for key in keys)
    return f"list_any_value(json_extract_string({json}, [{paths}]))"
