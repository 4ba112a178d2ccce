"""Parses DuckDB's SQL to a tree in which every function keeps its name and arguments."""

from __future__ import annotations

from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import SqlglotError
from sqlglot.parsers.duckdb import DuckDBParser

from crewtrace.store.clickhouse.sql.terms import Untranslatable

Node = Any  # of sqlglot, whose parts have no static types


class _Dialect(DuckDB):
    def to_json_path(self, path: Node) -> Node:
        return path


class _Parser(DuckDBParser):
    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: DuckDBParser.FUNCTION_PARSERS[name] for name in ("CAST", "TRY_CAST")
    }
    LAMBDAS: ClassVar[dict[Any, Any]] = {}  # so that f(a -> 'b') is a step into JSON

    def _warn_unsupported(self) -> None:
        """Say nothing: what cannot be parsed is refused later, with a better message."""


_DIALECT = _Dialect()


def statements(sql: str) -> list[Node]:
    try:
        found = _Parser(dialect=_DIALECT).parse(_DIALECT.tokenize(sql), sql)
    except SqlglotError as error:
        near = [each.get("highlight") for each in getattr(error, "errors", ())]
        raise Untranslatable(f"the SQL near {near[0]!r}" if near else "this SQL") from None
    return [each for each in found if each is not None and not isinstance(each, exp.Semicolon)]


def refusal(node: Node) -> Untranslatable:
    return Untranslatable(f"`{node.sql(dialect='duckdb')[:120]}`")


def only(node: Node, *parts: str) -> None:
    """Refuse a node that has any other part, which its translation would silently drop."""
    for name, part in node.args.items():
        if part and name not in parts:
            raise refusal(part if isinstance(part, exp.Expr) else node)
