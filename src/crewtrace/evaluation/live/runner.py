"""Runs rules' SQL in an in-memory DuckDB, over rows that come with each query.

Planning a rule's query takes far longer than running it, so each is prepared once. Nothing of a
run stays in the database, and so no run can see another's.
"""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import duckdb
from pydantic_core import to_json

from crewtrace.rules.plan import Row
from crewtrace.store.duckdb import schema
from crewtrace.store.sql_text import literal, words_in

RUN_ID = "run"
EARLIER_INPUTS = "earlier_inputs"  # a column of the run, in queries that name it
JUDGED, TOP = "is_judged", "is_top"  # columns that the guard adds to the store's
_MOST_PREPARED = 2000
_CONFIG: dict[str, Any] = {"threads": 1, "enable_external_access": False}

# Totals come from the spans.
_RUN = f"""SELECT '{RUN_ID}' AS run_id, '' AS root_span_id, 0 AS start_ns, 0 AS steps,
    1 AS llm_calls, NULL::BIGINT AS input_tokens, $5::BOOLEAN AS tools_complete, '' AS unseen,
    TRUE AS llm_complete, 'ok' AS status,
    $2::VARCHAR AS inputs, $3::BOOLEAN AS inputs_cut, $4::VARCHAR AS carried"""


class RunSoFar(NamedTuple):
    spans: Sequence[Row] = ()
    inputs: str | None = None
    inputs_cut: bool = False
    carried: Sequence[float] = ()  # the totals of earlier spans, which are not among `spans`
    has_every_call: bool = True
    earlier_inputs: Sequence[Row] = ()  # `inputs` and `inputs_cut` of the runs before this one


class _Shared:
    """The process's DuckDB connection and prepared statements. A forked child makes its own."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.connection = duckdb.connect(config=_CONFIG)
        self.prepared: dict[str, str] = {}

    def statement(self, sql: str) -> str:
        if sql not in self.prepared:
            if len(self.prepared) >= _MOST_PREPARED:
                self.connection, self.prepared = duckdb.connect(config=_CONFIG), {}
            shape = json.dumps([{name: _column_types()[name] for name in columns_in(sql)}])
            spans = f"SELECT unnest(from_json($1::VARCHAR, '{shape}'), recursive := true)"
            name = f"question{len(self.prepared)}"
            uses_all = "stored_runs" in words_in(sql)  # a query must use every parameter
            asks = sql if uses_all else f"SELECT answer.* FROM ({sql}) answer, stored_runs"
            run = _RUN + f", $6::VARCHAR AS {EARLIER_INPUTS}" * _reads_earlier_inputs(sql)
            self.connection.execute(
                f"PREPARE {name} AS WITH stored_spans AS MATERIALIZED ({spans}), "
                f"stored_runs AS NOT MATERIALIZED ({run}) {asks}"
            )
            self.prepared[sql] = name
        return self.prepared[sql]


@cache
def _shared(_process: int) -> _Shared:
    return _Shared()


class RowsRunner:
    """A `SqlRunner` over one run so far. It keeps no tables, since every run shares it."""

    is_snapshot = True

    def __init__(self, run: RunSoFar) -> None:
        self._run = run

    @property
    def _shared(self) -> _Shared:
        return _shared(os.getpid())

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        spans, inputs, inputs_cut, carried, has_every_call, earlier_inputs = self._run
        # Without the casts the types differ from the prepared ones, and DuckDB plans it again.
        given = (
            f"{literal(_as_json(spans, columns_in(sql)))}::VARCHAR, {literal(inputs)}::VARCHAR, "
            f"{inputs_cut}::BOOLEAN, '{json.dumps(carried)}'::VARCHAR, {has_every_call}::BOOLEAN"
        )
        if _reads_earlier_inputs(sql):  # each parameter adds to the cost of every query
            given += f", {literal(to_json(earlier_inputs).decode())}::VARCHAR"
        with self._shared.lock:
            statement = self._shared.statement(sql)
            return self._shared.connection.execute(f"EXECUTE {statement}({given})").fetchall()

    def dicts(self, sql: str) -> list[dict[str, Any]]:
        with self._shared.lock:
            rows = self.rows(sql)
            names = [column[0] for column in self._shared.connection.description or ()]
        return [dict(zip(names, row, strict=True)) for row in rows]

    def execute(self, sql: str) -> None:
        raise NotImplementedError("the guard keeps no tables")

    def user_table(self, *_: object, **__: object) -> list[str]:
        raise NotImplementedError("the guard keeps no tables")


def _as_json(spans: Iterable[Row], columns: Sequence[str]) -> str:
    return to_json([{name: span.get(name) for name in columns} for span in spans]).decode()


@lru_cache(maxsize=_MOST_PREPARED)
def columns_in(sql: str) -> tuple[str, ...]:
    read = words_in(sql) | {"run_id"}
    return tuple(name for name in _column_types() if name in read)


@lru_cache(maxsize=_MOST_PREPARED)
def _reads_earlier_inputs(sql: str) -> bool:
    return EARLIER_INPUTS in words_in(sql)


@cache
def _column_types() -> dict[str, str]:
    with duckdb.connect(config=_CONFIG) as connection:
        schema.migrate(connection, 0)
        described = connection.execute("DESCRIBE stored_spans").fetchall()
    return {name: type_ for name, type_, *_ in described} | {JUDGED: "BOOLEAN", TOP: "BOOLEAN"}
