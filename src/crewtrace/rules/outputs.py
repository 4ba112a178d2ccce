"""Builds subqueries for what a run, task or agent gave, whole or in parts.

Each has run_id, span_id, start_ns, status, `text`, `cut`, `label` (its name in messages),
`number` (its place among the parts) and `body` (the text without its heading).
"""

from __future__ import annotations

from typing import Literal

from crewtrace.rules.content import CUT, Content
from crewtrace.rules.derived_table import DerivedTable
from crewtrace.rules.normalise import folded_sql
from crewtrace.rules.scope import Scope
from crewtrace.store.sql_text import literal

Part = Literal["section", "line", "item"]

_PADDING = "\u00a0\u200b\u2060\ufeff"  # blank to a reader, but not to a JSON parser
_UNFENCED = rf"regexp_replace(trim(text, '{_PADDING}'), '(?is)^\s*```(?:json)?\s(.*)```\s*$', '\1')"
_CUT = "(text IS NULL OR cut)"
_IDENTITY = "run_id, span_id, start_ns, status"
_HAS_TEXT = r"regexp_matches({}, '\S')"


def text_of(source: str, is_banned: bool = False) -> Content:
    """Give the text of these outputs, or of their parts."""
    table = DerivedTable(source, f"{_IDENTITY}, text, cut, label, body, number")
    unfenced = table.column(_UNFENCED)
    json = table.column(f"CASE WHEN json_valid({unfenced}) THEN {unfenced} END")
    return Content(table, "text", json, _CUT, is_banned)


def body_of(text: Content) -> Content:
    return Content(text.table, "body", "NULL", _CUT, root=text)


def outputs(scope: Scope) -> str:
    columns = "start_ns, status, output AS text, output AS body, output_cut AS cut, 0 AS number"
    if scope.is_whole_run:
        ended = "CASE WHEN output IS NOT NULL THEN 'ok' ELSE status END AS status"
        return (
            f"(SELECT run_id, root_span_id AS span_id, {columns.replace('status', ended)}, "
            f"'the output' AS label FROM {scope.plan.kickoffs()})"
        )
    # An agent that tried again replaced its earlier answer.
    attempts = "PARTITION BY run_id, parent_span_id, subject ORDER BY start_ns, span_id"
    return (
        f"(SELECT run_id, span_id, {columns}, 'the output' AS label FROM {scope.final_tops} "
        f"QUALIFY NOT coalesce(lead(retry) OVER ({attempts}), FALSE))"
    )


def parts(whole: str, part: Part, path: str | None) -> str:
    if part == "item":
        return _items(whole, path)
    split = rf"string_split_regex({folded_sql('text')}, '\r\n|\r|\n')"
    lines = (
        f"(SELECT {_IDENTITY}, unnest(list) AS line, unnest(range(1, len(list) + 1)) AS number, "
        f"cut, len(list) AS last FROM (SELECT *, {split} AS list FROM {whole}))"
    )
    if part == "section":
        return _sections(lines)
    return (
        f"(SELECT {_IDENTITY}, number, line AS text, line AS body, cut AND number = last AS cut, "
        f"'line ' || number AS label FROM {lines} WHERE {_HAS_TEXT.format('line')})"
    )


def _items(whole: str, path: str | None) -> str:
    items = text_of(whole).field(path) if path else text_of(whole)
    columns = f"{_IDENTITY}, cut, json_extract({items.json}, '$[*]') AS list"
    listed = f"(SELECT {columns} FROM {items.table.sql(columns)})"
    numbered = (
        f"(SELECT {_IDENTITY}, cut, json_extract_string(unnest(list), '$') AS item, "
        f"unnest(range(1, len(list) + 1)) AS number FROM {listed})"
    )
    return (
        f"(SELECT {_IDENTITY}, number, coalesce(item, 'null') AS text, item AS body, "
        f"cut AND contains(item, {CUT}) AS cut, 'item ' || number AS label FROM {numbered})"
    )


def _sections(lines: str) -> str:
    """Group lines into sections, each from a heading outside a code block.

    A title right above a subheading is no section.
    """
    so_far = "OVER (PARTITION BY run_id, span_id ORDER BY number)"
    fences = literal(r"^ {0,3}(```|~~~)")
    hashes = literal(r"^ {0,3}(#{1,6})(?:\s|$)")
    in_code = f"count(CASE WHEN regexp_matches(line, {fences}) THEN 1 END) {so_far} % 2 = 1"
    level = f"CASE WHEN {in_code} THEN 0 ELSE length(regexp_extract(line, {hashes}, 1)) END"
    levelled = f"(SELECT *, {level} AS level FROM {lines})"
    grouped = (
        f"(SELECT *, count(CASE WHEN level > 0 THEN 1 END) {so_far} AS section FROM {levelled})"
    )
    joined = "string_agg({}, chr(10) ORDER BY number)"
    title = "min(CASE WHEN level > 0 THEN trim(line, '# ') END)"
    sections = (
        f"(SELECT {_IDENTITY}, section AS number, max(level) AS level, "
        f"{joined.format('line')} AS text, "
        f"coalesce({joined.format('CASE WHEN level = 0 THEN line END')}, '') AS body, "
        f"bool_or(cut AND number = last) AS cut, "
        f"coalesce('section \"' || {title} || '\"', 'the opening') AS label "
        f"FROM {grouped} GROUP BY {_IDENTITY}, section)"
    )
    is_title = f"level = 0 OR coalesce(lead(level) {so_far}, 0) > level"
    return f"(SELECT * FROM {sections} QUALIFY {_HAS_TEXT.format('body')} OR NOT ({is_title}))"
