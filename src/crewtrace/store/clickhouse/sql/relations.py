"""Describes tables and subqueries, and resolves which column a name means.

ClickHouse lets an alias hide a column where DuckDB does the opposite. So names are resolved here,
and each column reaches ClickHouse under a name of its own: c1, c2 and so on.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from crewtrace.store.clickhouse.sql.terms import Term, Untranslatable

NAME = re.compile(r"\bc\d+\b")


class RelationColumn(NamedTuple):
    name: str
    term: Term


class Table(NamedTuple):
    """A table that ClickHouse has. Each column's `sql` is its name there."""

    name: str
    columns: list[RelationColumn]
    final: bool = False  # it may hold replaced rows
    condition: str | None = None  # what the rows that count have in common


@dataclass(frozen=True)
class Relation:
    columns: list[RelationColumn]
    # Given the columns that are read. Leaving out the rest makes ClickHouse plan much sooner.
    sql: Callable[[Collection[str]], str]

    def whole(self) -> str:
        return self.sql({column.term.sql for column in self.columns})


@dataclass
class Names:
    """The tables, columns and aliases that one SELECT can see."""

    tables: dict[str, list[RelationColumn]] = field(default_factory=dict)  # by lower-case alias
    star: list[RelationColumn] = field(
        default_factory=list
    )  # a column joined by USING is here once
    aliases: dict[str, Term] = field(default_factory=dict)

    def find(self, name: str, table: str = "") -> Term | None:
        columns = self.tables.get(table.lower(), []) if table else self.star
        found = list(named(columns, name))
        if table and table.lower() not in self.tables:  # a row that was selected whole
            found = list(named(self.star, f"{table}.{name}"))
        if len(found) > 1:
            raise Untranslatable(f"the name {name}, which several columns have,")
        if found or table:
            return found[0].term if found else None
        return self.aliases.get(name.lower())


def named(columns: list[RelationColumn], name: str) -> Iterator[RelationColumn]:
    return (column for column in columns if column.name.lower() == name.lower())
