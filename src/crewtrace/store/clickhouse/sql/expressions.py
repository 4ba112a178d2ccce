"""Translates the expressions of one SELECT."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import ClassVar

from sqlglot import exp

from crewtrace.store.clickhouse.sql import aggregates, functions, json_functions, operators
from crewtrace.store.clickhouse.sql.aggregates import AggregateCall, Key
from crewtrace.store.clickhouse.sql.parser import Node, only, refusal
from crewtrace.store.clickhouse.sql.relations import Names, Relation
from crewtrace.store.clickhouse.sql.subexpressions import Sharing
from crewtrace.store.clickhouse.sql.terms import (
    BOOL,
    JSON,
    TEXT,
    Term,
    Untranslatable,
    alike,
    as_kind,
)


class Expressions:
    def __init__(
        self,
        names: Names,
        windows: dict[str, Node],
        subquery: Callable[[Node], Relation],
        fresh: Callable[[], str],
        is_own: bool,
    ) -> None:
        """Start on a SELECT. `is_own` is false for SQL that a user wrote."""
        self.names = names
        self.aggregated = 0  # how many aggregates were met
        self.windowed = 0
        self.unnested: dict[str, str] = {}  # each list, and the name of its items
        self._windows, self._subquery, self._fresh, self._is_own = windows, subquery, fresh, is_own
        self._sharing: Sharing | None = None
        self._is_of_group = False  # rather than of one row

    def share(self, sharing: Sharing, *, is_grouped: bool) -> None:
        self._sharing, self._is_of_group = sharing, is_grouped

    def term(self, node: Node) -> Term:
        before = self.aggregated, self.windowed
        method = self._METHODS.get(type(node))
        term = method(self, node) if method else operators.applied(node, self.term)
        is_of_row = not self._is_of_group and before == (self.aggregated, self.windowed)
        return self._sharing.term(node, term) if self._sharing and is_of_row else term

    def condition(self, node: Node) -> str:
        """Translate a condition for WHERE and its kin, where FALSE will do for NULL."""
        if isinstance(node, exp.Paren):
            return self.condition(node.this)
        if isinstance(node, exp.And | exp.Or):
            parts = map(self.condition, operators.chain(node))
            return "(" + f" {node.key.upper()} ".join(parts) + ")"
        if isinstance(node, exp.In) and node.args.get("query"):
            return "({} IN ({}))".format(*self._sides(node))
        return as_kind(self.term(node), BOOL)

    def keys(self, order: Node, term: Callable[[Node], Term] | None = None) -> Iterator[Key]:
        for each in order.expressions:
            only(each, "this", "desc", "nulls_first")
            sql = (term or self.term)(each.this).sql
            yield Key(sql, bool(each.args.get("desc")), bool(each.args.get("nulls_first")))

    def _column(self, node: Node) -> Term:
        only(node, "this", "table")
        if found := self.names.find(node.name, node.table):
            return found
        if not node.table and (row := self.names.tables.get(node.name.lower())):
            return json_functions.struct(dict(row))
        raise Untranslatable(
            f"`{node.sql()}`, which is no column of its own SELECT (write a join or an IN),"
        )

    def _one_column(self, node: Node) -> tuple[Relation, Term]:
        relation = self._subquery(node)
        if len(relation.columns) != 1 or relation.columns[0].term.is_list:
            raise refusal(node)
        return relation, relation.columns[0].term

    def _sides(self, node: Node) -> tuple[str, str]:
        only(node, "this", "query")
        relation, column = self._one_column(node.args["query"])
        (left, right), _ = alike([self.term(node.this), column])
        query = relation.whole()
        return left, query if right == column.sql else f"SELECT {right} AS item FROM ({query})"

    def _in(self, node: Node) -> Term:
        if not node.args.get("query"):
            return operators.applied(node, self.term)
        left, query = self._sides(node)
        nulls = f"(SELECT max(isNull(*)) + 2 * (count() > 0) FROM ({query}))"  # 0, 2, or 3 with one
        return Term(
            f"multiIf({left} IN ({query}), 1, {nulls} = 0, 0,"
            f" {nulls} = 3 OR isNull({left}), NULL, 0)",
            BOOL,
        )

    def _scalar(self, node: Node) -> Term:
        relation, column = self._one_column(node)
        return Term(f"({relation.whole()})", column.kind)

    def _exists(self, node: Node) -> Term:
        only(node, "this")
        return Term(f"(SELECT count() > 0 FROM ({self._subquery(node.this).whole()}))", BOOL)

    def _cast(self, node: Node) -> Term:
        value = operators.applied(node, self.term)
        is_unchecked = value.kind == JSON and not (self._is_own or isinstance(node, exp.TryCast))
        return json_functions.valid(replace(value, kind=TEXT)) if is_unchecked else value

    def _arrow(self, node: Node) -> Term:
        only(node, "this", "expression")
        name = "json_extract" if isinstance(node, exp.JSONExtract) else "json_extract_string"
        return self._scalar_call(name, [self.term(node.this), self.term(node.expression)])

    def _array(self, node: Node) -> Term:
        only(node, "expressions")
        return functions.list_value(*map(self.term, node.expressions))

    def _struct(self, node: Node) -> Term:
        if not self._is_own:
            raise refusal(node)
        return json_functions.struct({p.name: self.term(p.expression) for p in node.expressions})

    def _function(self, node: Node, call: AggregateCall | None = None) -> Term:
        if not isinstance(node, exp.Anonymous):
            raise refusal(node)
        name = node.name.lower()
        known = aggregates.AGGREGATES | (aggregates.OWN_AGGREGATES if self._is_own else {})
        if call and call.window is not None and not call.condition:
            known |= aggregates.WINDOWS
        if name in known:
            call, arguments = self._modifiers(node, call or AggregateCall())
            self.aggregated += call.window is None
            outside = self._is_of_group
            self._is_of_group = outside and call.window is not None
            values = list(map(self.term, arguments))
            self._is_of_group = outside
            return _called(name, known[name], call, *values)
        if call:
            raise Untranslatable(f"the function {name}, with FILTER or OVER,")
        terms = [self.term(each) for each in node.expressions]
        if name == "unnest" and len(terms) == 1:
            if terms[0].sql not in self.unnested:
                self.unnested[terms[0].sql] = self._fresh()
            return Term(self.unnested[terms[0].sql], terms[0].item_kind)
        return self._scalar_call(name, terms)

    def _scalar_call(self, name: str, terms: list[Term]) -> Term:
        function = functions.SCALARS.get(name)
        if self._is_own:
            function = function or functions.OWN_SCALARS.get(name)
        elif name.startswith("json_") and name != "json_valid" and terms:
            terms[0] = json_functions.valid(terms[0])
        if function is None:
            raise Untranslatable(f"the function {name}")
        return _called(name, function, *terms)

    def _modifiers(self, node: Node, call: AggregateCall) -> tuple[AggregateCall, list[Node]]:
        arguments = list(node.expressions)
        if arguments and isinstance(order := arguments[-1], exp.Order):
            if node.name.lower() not in aggregates.ORDERED:
                raise refusal(node)
            call, arguments[-1] = replace(call, order=tuple(self.keys(order))), order.this
        if arguments and isinstance(arguments[0], exp.Distinct):
            call, arguments[:1] = replace(call, distinct=True), arguments[0].expressions
        return call, [each for each in arguments if not isinstance(each, exp.Star)]

    def _filter(self, node: Node, call: AggregateCall | None = None) -> Term:
        condition = self.condition(node.expression.this)
        return self._function(node.this, replace(call or AggregateCall(), condition=condition))

    def _window(self, node: Node) -> Term:
        only(
            node, "this", "over", *(["alias"] if node.alias else ["partition_by", "order", "spec"])
        )
        window = self._windows[node.alias.lower()] if node.alias else node
        clauses = []
        if partition := window.args.get("partition_by"):
            clauses.append("PARTITION BY " + ", ".join(self.term(each).sql for each in partition))
        if order := window.args.get("order"):
            clauses.append("ORDER BY " + ", ".join(map(str, self.keys(order))))
        call = AggregateCall(window=" ".join(clauses), frame=_frame(window.args.get("spec")))
        self.windowed += 1
        inner = self._filter if isinstance(node.this, exp.Filter) else self._function
        return inner(node.this, call)

    _METHODS: ClassVar[dict[type, Callable[[Expressions, Node], Term]]] = {
        exp.Anonymous: _function,
        exp.Array: _array,
        exp.Cast: _cast,
        exp.Column: _column,
        exp.Exists: _exists,
        exp.Filter: _filter,
        exp.In: _in,
        exp.JSONExtract: _arrow,
        exp.JSONExtractScalar: _arrow,
        exp.Struct: _struct,
        exp.Subquery: _scalar,
        exp.Window: _window,
    }


def _frame(spec: Node) -> str:
    if spec is None:
        return ""
    only(spec, "kind", "start", "start_side", "end", "end_side")
    if spec.text("kind").upper() != "ROWS":
        raise refusal(spec)
    ends = []
    for end in ("start", "end"):
        bound = spec.text(end).upper() if spec.args.get(end) else "CURRENT ROW"
        if not (bound.isdecimal() or bound in ("UNBOUNDED", "CURRENT ROW")):
            raise refusal(spec)
        ends.append(f"{bound} {spec.text(f'{end}_side').upper()}")
    return "ROWS BETWEEN {} AND {}".format(*ends)


def _called(name: str, function: Callable[..., Term], *arguments: object) -> Term:
    try:
        return function(*arguments)
    except TypeError:
        raise Untranslatable(f"the function {name}, with these arguments,") from None
