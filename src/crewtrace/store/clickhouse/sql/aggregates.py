"""Translates each aggregate and window function that may be used, by its DuckDB name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from crewtrace.store.clickhouse.sql.json_functions import spelt
from crewtrace.store.clickhouse.sql.terms import (
    BOOL,
    FLOAT,
    INT,
    LIST,
    TEXT,
    Term,
    Untranslatable,
    as_kind,
    constant_text,
    number,
    quoted,
)

_WHOLE = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"


class Key(NamedTuple):
    """One key of an ORDER BY."""

    sql: str
    descending: bool
    nulls_first: bool

    def __str__(self) -> str:
        nulls = "FIRST" if self.nulls_first else "LAST"
        return f"{self.sql} {'DESC' if self.descending else 'ASC'} NULLS {nulls}"


@dataclass(frozen=True)
class AggregateCall:
    """The clauses of an aggregate's call, besides its arguments."""

    distinct: bool = False
    order: tuple[Key, ...] = ()
    condition: str | None = None  # of FILTER
    window: str | None = None  # PARTITION BY and ORDER BY
    frame: str = ""

    def of(self, name: str, value: str, *more: str) -> str:
        """Call the aggregate over a Nullable, to treat NULLs and no rows as DuckDB does."""
        kept = f"if({self.condition}, {value}, NULL)" if self.condition else f"toNullable({value})"
        return f"{name}({'DISTINCT ' * self.distinct}{', '.join([kept, *more])}){self.over()}"

    def over(self, frame: str | None = None) -> str:
        return "" if self.window is None else f" OVER ({self.window} {frame or self.frame})"


Aggregate = Callable[..., Term]


def _single(value: Term) -> str:
    if value.is_list:
        raise Untranslatable("an aggregate of lists")
    return value.sql


def _count(call: AggregateCall, value: Term | None = None) -> Term:
    return Term(f"toInt64(ifNull({call.of('count', _single(value) if value else '1')}, 0))", INT)


def _sum(call: AggregateCall, value: Term) -> Term:
    if number(value).kind == FLOAT:
        return Term(call.of("sum", value.sql), FLOAT)
    return Term(call.of("sum", f"toInt128({as_kind(value, INT)})"), INT)  # or it would wrap around


def _picking(name: str) -> Aggregate:
    return lambda call, value: Term(call.of(name, _single(value)), value.kind)


def _picking_by(name: str) -> Aggregate:
    return lambda call, value, key: Term(call.of(name, _single(value), _single(key)), value.kind)


def _of_kind(name: str, kind: str) -> Aggregate:
    return lambda call, value: Term(call.of(name, as_kind(value, kind)), kind)


def _quantile(call: AggregateCall, value: Term, level: Term) -> Term:
    return _of_kind(f"quantileExactInclusive({as_kind(level, FLOAT)})", FLOAT)(call, value)


def _gathered(call: AggregateCall, value: str, condition: str) -> str:
    """Gather values into an array, each inside a tuple so that NULL is gathered too."""
    if call.window is not None or len({key.descending for key in call.order}) > 1:
        raise Untranslatable("gathering values over a window, or in two directions,")
    is_reversed = any(key.descending for key in call.order)
    keys = [
        f"{'isNull' if key.nulls_first == is_reversed else 'isNotNull'}({key.sql}), {key.sql}"
        for key in call.order
    ]
    rows = f"groupArrayIf(tuple({', '.join([*keys, value])}), ifNull({condition}, 0))"
    if call.distinct:
        rows = f"arrayDistinct({rows})"
    if keys:
        rows = f"array{'Reverse' * is_reversed}Sort({rows})"
    return f"arrayMap(x -> x.{2 * len(keys) + 1}, {rows})"


def _list(call: AggregateCall, value: Term) -> Term:
    return Term(_gathered(call, value.sql, call.condition or "1"), value.kind + LIST)


def _string_agg(call: AggregateCall, value: Term, separator: Term | None = None) -> Term:
    text, between = spelt(value).sql, quoted(constant_text(separator) if separator else ",")
    counted = f"isNotNull({text}) AND {call.condition or 1}"
    joined = f"arrayStringConcat({_gathered(call, text, counted)}, {between})"
    return Term(f"if(countIf({counted}) > 0, {joined}, NULL)", TEXT)


AGGREGATES: dict[str, Aggregate] = {
    "any_value": _picking("any"),
    "arg_max": _picking_by("argMax"),
    "arg_min": _picking_by("argMin"),
    "avg": _of_kind("avg", FLOAT),
    "bool_and": _of_kind("min", BOOL),
    "bool_or": _of_kind("max", BOOL),
    "count": _count,
    "max": _picking("max"),
    "median": lambda call, value: _quantile(call, value, Term("0.5", FLOAT)),
    "min": _picking("min"),
    "quantile_cont": _quantile,
    "string_agg": _string_agg,
    "sum": _sum,
}
OWN_AGGREGATES: dict[str, Aggregate] = {"list": _list}
ORDERED = ("list", "string_agg")


def _ranking(name: str) -> Aggregate:
    return lambda call: Term(f"toInt64({name}(){call.over()})", INT)


def _neighbour(name: str) -> Aggregate:
    return lambda call, value: Term(
        f"{name}(toNullable({_single(value)})){call.over(_WHOLE)}", value.kind
    )


def _edge(name: str) -> Aggregate:
    return lambda call, value: Term(
        f"({name}(tuple(toNullable({_single(value)}))){call.over()}).1", value.kind
    )


WINDOWS: dict[str, Aggregate] = {
    "dense_rank": _ranking("dense_rank"),
    "first": _edge("first_value"),
    "first_value": _edge("first_value"),
    "lag": _neighbour("lagInFrame"),
    "last_value": _edge("last_value"),
    "lead": _neighbour("leadInFrame"),
    "rank": _ranking("rank"),
    "row_number": _ranking("row_number"),
}
