"""Runs a query that the user wrote, over the selected runs."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import duckdb

from crewtrace.errors import CrewtraceError
from crewtrace.store.protocol import VIEWS, ViewFilter
from crewtrace.store.selection import Selection

if TYPE_CHECKING:
    from crewtrace.store.protocol import Store

_NUMERIC = ("int", "float", "double", "decimal")
# The views' columns that hold JSON as text.
JSON_COLUMNS = (
    *("inputs", "state", "definition", "metadata", "arguments", "typed_arguments"),
    *("system_instructions", "input_messages", "output_messages"),
)


@dataclass(frozen=True)
class QueryResult:
    names: list[str]  # no two alike
    numeric: list[bool]
    rows: list[tuple[str | None, ...]]
    json_text: tuple[str, ...] = ()  # the names of those in JSON_COLUMNS that are still text

    def objects(self, *, parse_json: bool = False) -> list[dict[str, Any]]:
        """Give the rows of a query that was run `as_json`, as objects that strict JSON can hold."""
        found = [dict(zip(self.names, map(parsed, row), strict=True)) for row in self.rows]
        for row in found if parse_json else ():
            row |= {name: parsed(row[name]) for name in self.json_text}
        return found


def parsed(text: str | None) -> Any:
    """Parse JSON, with NaN and the infinities as None. Other text stays as it is."""
    if text is None:
        return None
    try:
        return json.loads(text, parse_constant=lambda _name: None, parse_float=_finite)
    except (ValueError, RecursionError):
        return text


def _finite(digits: str) -> float | None:
    return number if math.isfinite(number := float(digits)) else None


def run_query(db: Store, query: str, selection: Selection, *, as_json: bool) -> QueryResult:
    """Run a user's query. Every value comes as text: as DuckDB spells it, or as JSON."""
    try:
        if not duckdb.extract_statements(query):
            raise CrewtraceError('The query is empty. Try: crewtrace sql "select * from runs"')
        selected = f"run_id IN (SELECT run_id FROM ({selection.sql()}) AS selected)"
        views = None if selection == Selection() else ViewFilter(selected, selected)
        with db.user_result(query, views) as relation:
            if relation is None:
                return QueryResult([], [], [])
            names, types = relation.columns, [type_.id for type_ in relation.types]
            is_text = [str(type_) == "VARCHAR" for type_ in relation.types]
            # DuckDB converts, since Python has no type for some of its values.
            values = [_as_text(f"#{n}", type_, as_json) for n, type_ in enumerate(types, start=1)]
            rows = relation.project(", ".join(values)).fetchall()
    except duckdb.Error as error:
        raise CrewtraceError(f"The query failed. {error}\n{_advice(error)}".strip()) from None
    numeric = [type_.endswith(_NUMERIC) for type_ in types]
    columns = zip(distinct(names), names, is_text, strict=True)
    json_text = tuple(key for key, name, text in columns if text and name.lower() in JSON_COLUMNS)
    return QueryResult(distinct(names), numeric, rows, json_text)


def _as_text(column: str, type_: str, as_json: bool) -> str:
    if not as_json:
        return f"CAST({column} AS VARCHAR)"
    if type_.startswith("timestamp"):
        column = f"strftime({column}, '%Y-%m-%dT%H:%M:%S.%f+00:00')"
    return f"CAST(to_json({column}) AS VARCHAR)"


def distinct(names: list[str]) -> list[str]:
    taken: list[str] = []
    for name in names:
        candidates = (f"{name}_{number}" for number in range(1, len(names) + 1))
        if name in taken:
            name = next(other for other in candidates if other not in taken + names)
        taken.append(name)
    return taken


def _advice(error: duckdb.Error) -> str:
    if "read-only" in str(error):
        return "`crewtrace sql` only reads the store."
    if isinstance(error, duckdb.PermissionException):
        return "Queries cannot reach files or the network. To save a result, use --format csv."
    if isinstance(error, duckdb.CatalogException | duckdb.BinderException):
        return f'The views are {", ".join(VIEWS)}. For columns: crewtrace sql "describe runs"'
    return ""
