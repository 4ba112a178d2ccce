"""Translates whole queries: SELECT, its joins and clauses, WITH and UNION."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from sqlglot import exp

from crewtrace.store.clickhouse.sql.aggregates import Key
from crewtrace.store.clickhouse.sql.expressions import Expressions
from crewtrace.store.clickhouse.sql.parser import Node, only, refusal
from crewtrace.store.clickhouse.sql.relations import (
    NAME,
    Names,
    Relation,
    RelationColumn,
    Table,
    named,
)
from crewtrace.store.clickhouse.sql.subexpressions import Sharing
from crewtrace.store.clickhouse.sql.terms import (
    NULL,
    Term,
    Untranslatable,
    alike,
    as_kind,
    common_kind,
)

Sources = Mapping[str, Callable[[], Relation]]  # tables, views and WITH queries, by name

_CLAUSES = ("expressions", "from_", "joins", "where", "group", "having", "qualify", "windows")
_AROUND = ("with_", "distinct", "order", "limit", "offset")
_JOINS = {
    ("", ""): "INNER",
    ("", "INNER"): "INNER",
    ("", "CROSS"): "INNER",
    ("LEFT", ""): "LEFT",
    ("LEFT", "OUTER"): "LEFT",
    ("", "ANTI"): "LEFT ANTI",
    ("", "SEMI"): "LEFT SEMI",
}
_SETS = {exp.Union: "UNION", exp.Except: "EXCEPT", exp.Intersect: "INTERSECT"}


@dataclass(frozen=True)
class _Item:
    column: RelationColumn
    sql: str
    is_aggregate: bool = False


class Translator:
    """Translates one statement, within which every column has a name of its own."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def fresh(self) -> str:
        return f"c{next(self._numbers)}"

    def table(self, table: Table) -> Relation:
        items = [self.item(*column) for column in table.columns]
        source = table.name + " FINAL" * table.final
        if table.condition:
            source += f" WHERE {table.condition}"
        return _selecting(items, lambda _: source)

    def query(self, node: Node, sources: Sources, is_own: bool) -> Relation:
        if isinstance(node, exp.Subquery):
            only(node, "this", "alias")
            return self.query(node.this, sources, is_own)
        if clause := node.args.get("with_"):
            only(clause, "expressions")
            for each in clause.expressions:
                only(each, "this", "alias", "materialized")
                sources = {**sources, each.alias.lower(): partial(self._cte, each, sources, is_own)}
        if isinstance(node, exp.Select):
            only(node, *_CLAUSES, *_AROUND)
            return _Select(self, node, sources, is_own).relation()
        if type(node) not in _SETS:
            raise refusal(node)
        only(node, "this", "expression", *_AROUND)
        return self._combined(node, sources, is_own)

    def _cte(self, node: Node, sources: Sources, is_own: bool) -> Relation:
        return _renamed(self.query(node.this, sources, is_own), node)

    def item(self, name: str, term: Term) -> _Item:
        return _Item(RelationColumn(name, Term(self.fresh(), term.kind)), term.sql)

    def _combined(self, node: Node, sources: Sources, is_own: bool) -> Relation:
        sides = [self.query(side, sources, is_own) for side in (node.this, node.expression)]
        is_mixed = isinstance(node, exp.Intersect) and type(node.this) in _SETS  # it binds tighter
        if is_mixed or not (node.args.get("distinct") or isinstance(node, exp.Union)):
            raise refusal(node)
        pairs = list(zip(sides[0].columns, sides[1].columns, strict=True))
        kinds = [common_kind([ours.term.kind, theirs.term.kind]) for ours, theirs in pairs]
        columns = [
            RelationColumn(ours.name, Term(self.fresh(), kind))
            for (ours, _), kind in zip(pairs, kinds, strict=True)
        ]
        selects = []
        for side in sides:
            values = map(as_kind, (column.term for column in side.columns), kinds)
            items = [_Item(*pair) for pair in zip(columns, values, strict=True)]
            selects.append(_selecting(items, lambda read, side=side: f"({side.sql(read)})").whole())  # type: ignore[misc]
        joint = f" {_SETS[type(node)]} {'DISTINCT' if node.args.get('distinct') else 'ALL'} "
        items = [self.item(*column) for column in columns]
        names = Names(star=columns)
        expressions = Expressions(names, {}, _no_subquery, self.fresh, is_own)
        ending = _ending(node, items, expressions)
        return _selecting(items, lambda _: f"({joint.join(selects)})", ending)


def _no_subquery(node: Node) -> Relation:
    raise refusal(node)


class _Select:
    def __init__(self, translator: Translator, node: Node, sources: Sources, is_own: bool) -> None:
        self._translator, self._node, self._sources, self._is_own = (
            translator,
            node,
            sources,
            is_own,
        )
        self._names = Names()
        windows = {each.name.lower(): each for each in node.args.get("windows") or ()}
        for window in windows.values():
            only(window, "this", "partition_by", "order", "spec")
        subquery = partial(translator.query, sources=sources, is_own=is_own)
        self._expressions = Expressions(self._names, windows, subquery, translator.fresh, is_own)
        self._joined: list[tuple[str, Relation, str]] = []  # the words before it, and those after

    def relation(self) -> Relation:
        node, expressions = self._node, self._expressions
        if first := node.args.get("from_"):
            self._names.star = list(self._source(first.this, "", lambda _: "").columns)
        for join in node.args.get("joins") or ():
            self._join(join)
        source: Callable[[Collection[str]], str] = self._from
        if self._is_own:  # a user's functions may fail on the rows that a CASE keeps from them
            columns = (c.term.sql for _, each, _ in self._joined for c in each.columns)
            sharing = Sharing(node.expressions, columns, self._translator.fresh)
            expressions.share(sharing, is_grouped=bool(node.args.get("group")))
            source = partial(sharing.around, self._from)
        items = [item for each in node.expressions for item in self._items(each)]
        groups = self._groups(items)
        clauses = self._clause("where") + (f" GROUP BY {', '.join(groups)}" if groups else "")
        clauses += self._clause("having") + self._clause("qualify")
        clauses += _ending(node, items, expressions)
        if distinct := node.args.get("distinct"):
            only(distinct)
        arrays = ", ".join(f"{sql} AS {name}" for sql, name in expressions.unnested.items())
        if arrays:
            self._refuse_awkward_unnest(bool(groups))
            clauses = f" ARRAY JOIN {arrays}{clauses}"
        keeps_all = bool(distinct or (expressions.aggregated and not groups))
        return _selecting(items, source, clauses, "DISTINCT " * bool(distinct), keeps_all)

    def _refuse_awkward_unnest(self, is_grouped: bool) -> None:
        """Refuse an unnest where the engines differ: ClickHouse unnests first, then groups."""
        met = self._expressions
        if is_grouped or met.aggregated or met.windowed:
            raise Untranslatable("unnest beside an aggregate or a window")
        if len(met.unnested) > 1 and not self._is_own:  # ours are of equal lengths
            raise Untranslatable("more than one unnest in a SELECT")

    def _from(self, read: Collection[str]) -> str:
        read = {*read, *NAME.findall("".join(after for *_, after in self._joined))}
        parts = (
            f"{before}({each.sql(read)}) AS t{n}{after}"
            for n, (before, each, after) in enumerate(self._joined)
        )
        return " ".join(parts) or "system.one"

    def _source(self, node: Node, before: str, after: Callable[[Relation], str]) -> Relation:
        if isinstance(node, exp.Subquery):
            relation = self._translator.query(node, self._sources, self._is_own)
        elif isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            only(node, "this", "alias")
            if (name := node.name.lower()) not in self._sources:
                raise Untranslatable(f"the table {name}")
            relation = self._sources[name]()
        else:
            raise refusal(node)
        relation = _renamed(relation, node)
        self._names.tables[node.alias_or_name.lower() or self._translator.fresh()] = (
            relation.columns
        )
        self._joined.append((before, relation, after(relation)))
        return relation

    def _join(self, node: Node) -> None:
        only(node, "this", "side", "kind", "on", "using")
        if (kind := _JOINS.get((node.side.upper(), node.kind.upper()))) is None:
            raise refusal(node)
        names, earlier = self._names, list(self._names.star)
        shared = [each.name.lower() for each in node.args.get("using") or ()]

        def condition(relation: Relation) -> str:
            ours, theirs = Names(star=earlier), Names(star=relation.columns)
            pairs = ([side.find(name) for side in (ours, theirs)] for name in shared)
            tests = ["{} = {}".format(*alike([t for t in pair if t])[0]) for pair in pairs]
            names.star = earlier + [c for c in relation.columns if c.name.lower() not in shared]
            if on := node.args.get("on"):
                tests.append(self._expressions.condition(on))
            return f" ON {' AND '.join(tests)}" if tests else ""

        is_cross = not (shared or node.args.get("on"))
        self._source(node.this, f"{'CROSS' if is_cross else kind} JOIN ", condition)
        if kind in ("LEFT ANTI", "LEFT SEMI"):
            names.star = earlier

    def _items(self, node: Node) -> Iterator[_Item]:
        star = node.this if isinstance(node, exp.Column) else node
        if isinstance(star, exp.Star):
            only(star, "except_")
            left_out = {each.name.lower() for each in star.args.get("except_") or ()}
            columns = self._names.star if star is node else self._names.tables[node.table.lower()]
            for column in columns:
                if column.name.lower() not in left_out:
                    yield self._translator.item(*column)
            return
        is_name = isinstance(node, exp.Column) and not node.table and self._is_own
        if is_name and node.name in self._names.tables and not self._names.find(node.name):
            for name, term in self._names.tables[node.name]:
                yield self._translator.item(f"{node.name}.{name}", term)
            return
        before = self._expressions.aggregated
        term = self._expressions.term(node.unalias())
        if term.is_list and not self._is_own:
            raise Untranslatable("a list as a column (use unnest, len or string_agg)")
        is_named = isinstance(node, exp.Alias | exp.Column)
        item = self._translator.item(node.alias_or_name if is_named else "", term)
        if isinstance(node, exp.Alias):
            self._names.aliases[node.alias.lower()] = item.column.term
        yield replace(item, is_aggregate=self._expressions.aggregated > before)

    def _groups(self, items: list[_Item]) -> list[str]:
        if (group := self._node.args.get("group")) is None:
            return []
        only(group, "expressions", "all")
        if group.args.get("all"):
            return [item.column.term.sql for item in items if not item.is_aggregate]
        return [(_placed(e, items) or self._expressions.term(e)).sql for e in group.expressions]

    def _clause(self, name: str) -> str:
        clause = self._node.args.get(name)
        return f" {name.upper()} {self._expressions.condition(clause.this)}" if clause else ""


def _selecting(
    items: list[_Item],
    source: Callable[[Collection[str]], str],
    clauses: str = "",
    opening: str = "",
    keeps_all: bool = False,
) -> Relation:
    def sql(wanted: Collection[str]) -> str:
        read, kept = set(NAME.findall(clauses)), []
        for item in reversed(items):  # an item may use the alias of an earlier one
            name, kind = item.column.term.sql, item.column.term.kind
            if keeps_all or name in wanted or name in read:
                read.update(NAME.findall(item.sql))
                value = "CAST(NULL AS Nullable(Int32))" if kind == NULL else item.sql
                kept.append(f"{value} AS {name}")
        listed = ", ".join(reversed(kept)) or "1"
        return f"SELECT {opening}{listed} FROM {source(read)}{clauses}"

    return Relation([item.column for item in items], sql)


def _renamed(relation: Relation, node: Node) -> Relation:
    given = node.alias_column_names
    columns = [
        RelationColumn(name, c.term) for name, c in zip(given, relation.columns, strict=False)
    ]
    return replace(relation, columns=columns + relation.columns[len(given) :])


def _placed(node: Node, items: list[_Item]) -> Term | None:
    return items[int(node.name) - 1].column.term if node.is_int else None


def _ending(node: Node, items: list[_Item], expressions: Expressions) -> str:
    """Translate ORDER BY, where a selected name comes before a column's, LIMIT and OFFSET."""
    columns = [item.column for item in items]

    def term(key: Node) -> Term:
        if isinstance(key, exp.Column) and not key.table:
            for column in named(columns, key.name):
                return column.term
        return _placed(key, items) or expressions.term(key)

    sql = ""
    if order := node.args.get("order"):
        first = order.expressions[0]
        if isinstance(first.this, exp.Var) and first.name.upper() == "ALL":
            ways = bool(first.args.get("desc")), bool(first.args.get("nulls_first"))
            keys = [Key(column.term.sql, *ways) for column in columns]
        else:
            keys = list(expressions.keys(order, term))
        sql = " ORDER BY " + ", ".join(map(str, keys))
    for name in ("limit", "offset"):
        if clause := node.args.get(name):
            only(clause, "expression")
            if not clause.expression.is_int:
                raise refusal(clause)
            sql += f" {name.upper()} {int(clause.expression.name)}"
    return sql
