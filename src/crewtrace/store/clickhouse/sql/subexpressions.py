"""Computes once each expression that a SELECT repeats.

A rule names the same JSON field many times over, and ClickHouse plans each mention anew, aliases
too. A column of a subquery is planned once, so repeated expressions go into subqueries below.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from sqlglot import exp

from crewtrace.store.clickhouse.sql.parser import Node
from crewtrace.store.clickhouse.sql.relations import NAME
from crewtrace.store.clickhouse.sql.terms import Term

_WORTH_A_COLUMN = 200  # characters


class _Shared(NamedTuple):
    name: str
    layer: int  # above every column that it reads


class Sharing:
    def __init__(self, items: Iterable[Node], columns: Iterable[str], fresh: Callable[[], str]):
        """Count the expressions in `items`. `columns` are those of the SELECT's sources."""
        self._mentions: Counter[Node] = Counter()
        self._layers = dict.fromkeys(columns, 0)
        self._shared: dict[str, _Shared] = {}
        self._fresh = fresh
        waiting = list(items)
        while waiting:
            self._mentions[node := waiting.pop()] += 1
            if self._mentions[node] == 1 and not isinstance(node, exp.Query):
                waiting.extend(node.iter_expressions())

    def term(self, node: Node, term: Term) -> Term:
        """Turn a repeated term into a column. One that can raise stays behind its CASE."""
        sql = term.sql
        if len(sql) < _WORTH_A_COLUMN or self._mentions[node] < 2:
            return term
        read = set(NAME.findall(sql))
        if term.is_list or "throwIf" in sql or not read or not read <= self._layers.keys():
            return term
        if sql not in self._shared:
            name, layer = self._shared[sql] = _Shared(
                self._fresh(), 1 + max(self._layers[each] for each in read)
            )
            self._layers[name] = layer
        return Term(self._shared[sql].name, term.kind)

    def around(self, source: Callable[[Collection[str]], str], read: Collection[str]) -> str:
        """Wrap the source in a FROM that has the shared columns to be read."""
        wanted, openings = set(read) & self._layers.keys(), []
        for layer in range(max(self._layers.values(), default=0), 0, -1):
            made = {
                name: sql
                for sql, (name, its_layer) in self._shared.items()
                if its_layer == layer and name in wanted
            }
            if made:
                wanted -= made.keys()
                listed = [*sorted(wanted), *(f"{sql} AS {name}" for name, sql in made.items())]
                openings.append(f"(SELECT {', '.join(listed)} FROM ")
                wanted.update(NAME.findall(" ".join(made.values())))
        return "".join(openings) + source(wanted) + ")" * len(openings)
