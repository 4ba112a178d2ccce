"""Defines what crewtrace needs of a database engine. Every engine takes DuckDB's SQL."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from inspect import signature
from itertools import starmap
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

    from crewtrace.model.span import Span
    from crewtrace.store.merge import Added
    from crewtrace.store.retention import Erased, Person, Pruned, Retention

R = TypeVar("R")
Rows = Sequence[Mapping[str, Any]]
VIEWS = ("runs", "sessions", "spans", "llm_calls", "embedding_calls", "tool_calls", "scores")


class ViewFilter(NamedTuple):
    """The SQL conditions that limit the views to the selected runs, for a user's query."""

    runs: str  # on the views that have a row for a run
    spans: str

    def selects(self, schema: str = "") -> dict[str, str]:
        sessions = f"session_id IN (SELECT session_id FROM {schema}runs WHERE {self.runs})"
        conditions = {"runs": self.runs, "scores": self.runs, "sessions": sessions}
        return {
            view: f"SELECT * FROM {schema}{view} WHERE {conditions.get(view, self.spans)}"
            for view in VIEWS
        }


class SqlRunner(Protocol):
    """Runs SQL and reads rows, which is all that rules and the guard need."""

    is_snapshot: bool  # nobody else writes while it is open, and no write is seen half done

    def rows(self, sql: str) -> list[tuple[Any, ...]]: ...

    def dicts(self, sql: str) -> list[dict[str, Any]]: ...

    def execute(self, sql: str) -> None:
        """Run a statement with no result. Every store takes CREATE TEMP TABLE ... AS."""

    def user_table(
        self, name: str, query: str, views: ViewFilter, most_rows: int, most_seconds: float
    ) -> list[str]:
        """Keep a user's query as a temporary table, and name its columns. Raises TimeoutError."""


class Store(SqlRunner, Protocol):
    """An open store. The typed queries of this package are functions over it."""

    def transaction(self, *, is_bulk: bool = False) -> AbstractContextManager[None]:
        """Commit the block's writes together, where the engine can."""

    def merge(self, spans: Iterable[Span]) -> Added:
        """Keep one copy of each span, and derive again the rows of each trace that changed."""

    def put(self, table: str, rows: Rows, *, key: Sequence[str] = (), within: str = "") -> None:
        """Insert rows, in place of those with the same key and of all that meet `within`."""

    def user_result(
        self, query: str, views: ViewFilter | None
    ) -> AbstractContextManager[DuckDBPyRelation | None]:
        """Run a user's query. The result is None for a statement that has none, such as COPY."""


class Backend(Protocol):
    """Opens and prunes the store at one location. Opening it folds the spool first."""

    def reading(self) -> AbstractContextManager[Store]: ...

    def reading_unfolded(self, wait_s: float) -> AbstractContextManager[SqlRunner]:
        """Open the database alone, without what is spooled. Raises NoStore if it has nothing."""

    def stamp(self) -> object:
        """Give a value that changes when the database does, or None if only a query can tell."""

    def writing(self, *, wait: bool = True) -> AbstractContextManager[Store]: ...

    def check_retention(self, retention: Retention) -> None:
        """Raise CrewtraceError for a limit that this engine cannot keep."""

    def prune(self, retention: Retention, *, dry_run: bool = False, fill: float = 1.0) -> Pruned:
        """Remove the oldest traces. A store over its size is cut to the share `fill` of it."""

    def erase(self, person: Person, *, dry_run: bool = False) -> Erased:
        """Remove a person's runs and all that only they used. If cut short, it can be run again."""


def select(db: SqlRunner, record: Callable[..., R], source: str, **expressions: str) -> list[R]:
    """Read `FROM source` as records. A field is the column of its name, or else its expression."""
    columns = (expressions.get(name, name) for name in signature(record).parameters)
    return list(starmap(record, db.rows(f"SELECT {', '.join(columns)} FROM {source}")))
