"""Computes columns from a subquery's own, each once however often it is named."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from crewtrace.store.sql_text import words_in


class _Column(NamedTuple):
    name: str
    layer: int  # above every column that it reads
    reads: frozenset[str]


class DerivedTable:
    """A subquery with computed columns. Inlined, a test would parse its JSON dozens of times."""

    def __init__(self, source: str, columns: str) -> None:
        """Wrap `source`. `columns` are those of its columns that expressions may read."""
        self._source = source
        self._given = words_in(columns)
        self._columns: dict[str, _Column] = {}
        self._layers: dict[str, int] = {}

    def column(self, expression: str) -> str:
        """Keep the expression's value for each row, under the name returned."""
        if expression not in self._columns:
            reads = words_in(expression)
            layer = 1 + max((self._layers.get(word, 0) for word in reads), default=0)
            name = f"v{len(self._columns)}"
            self._columns[expression], self._layers[name] = _Column(name, layer, reads), layer
        return self._columns[expression].name

    def sql(self, reading: str, among: str | None = None) -> str:
        """Give a subquery with the columns that `reading` names, for the rows that meet `among`."""
        wanted = set(words_in(reading))
        layers = defaultdict(list)
        for expression, (name, layer, reads) in reversed(self._columns.items()):
            if name in wanted:
                wanted |= reads
                layers[layer].append(f"{expression} AS {name}")
        where = f" WHERE {among}" if among else ""
        query = f"(SELECT {', '.join(sorted(self._given & wanted))} FROM {self._source}{where})"
        for layer in sorted(layers):
            query = f"(SELECT *, {', '.join(layers[layer])} FROM {query})"
        return query
