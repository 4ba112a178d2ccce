"""One query for all rules: a row for each run, and one scan for each distinct source of figures."""

from __future__ import annotations

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from crewtrace.rules.judge_question import Judge, NoJudge
from crewtrace.store.protocol import SqlRunner
from crewtrace.store.selection import Selection
from crewtrace.store.sql_text import is_in, literal, words_in

Row = dict[str, Any]

SPAN_ORDER = "start_ns, span_id"
_KEPT = """run_id, trace_id, root_span_id, name, case_id, experiment, status, error, start_ns,
    usage_complete, tools_complete, unseen"""
_FIGURES = """end_ns, input_tokens, output_tokens, cost_usd, cost_complete, llm_complete, llm_calls,
    tool_calls, steps, outline_digest"""
_FOR_PLANNING = "git_commit, definition_digest, first_ns, last_ns, outline"
MANY_RUNS = 5000
_FEW_OUTLINES = 1000
_BATCH = 2000
_JOINS = 12
_table_numbers = itertools.count()


class Plan:
    """Expressions see the run as `r`, and may use any tally or column that was made before."""

    is_large = False  # whether a scan costs far more than planning a query that spares it

    def __init__(self, db: SqlRunner, selection: Selection, judge: Judge | None = None) -> None:
        self.db, self.judge = db, judge or NoJudge()
        [(stored,)] = db.rows("SELECT count(*) FROM stored_runs")
        chosen = f"SELECT {_KEPT}, {_FIGURES}, {_FOR_PLANNING} FROM ({selection.sql()})"
        # Most of a store is quicker to read where it is than to copy.
        if _is_most_of(db, selection, stored):
            self.runs = f"({chosen})"
        else:
            self.runs = self.table(chosen)
        [(count, first, last, unseen)] = db.rows(
            f"SELECT count(*), min(first_ns), max(last_ns), list(DISTINCT unseen) FROM {self.runs}"
        )
        self.unseen_kinds = set(" ".join(unseen or ()).split())  # in any of the runs
        self.run_count: int = count
        self.left_out: int = stored - count
        self.is_large = db.is_snapshot and count >= MANY_RUNS
        # Spans are stored roughly in order of time, so this skips most of a large store.
        period = f"start_ns BETWEEN {first or 0} AND {last or 0}"
        self.membership = f"run_id IN (SELECT run_id FROM {self.runs})"
        self.selected = f"{period} AND {self.membership}"  # for stored runs and spans alike
        if db.is_snapshot and not self.left_out:
            self.selected = "run_id IS NOT NULL"
        self._tallies: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        self._columns: dict[str, str] = {}
        self._read_later: set[str] = set()

    def table(self, query: str) -> str:
        name = scratch_name()
        self.db.execute(f"CREATE TEMP TABLE {name} AS {query}")
        return name

    def table_of(self, rows: Iterable[Sequence[object]], **types: str) -> str:
        """A table of rows that were worked out in Python."""
        columns = ", ".join(
            f"CAST(item ->> {n} AS {type_}) AS {name}"
            for n, (name, type_) in enumerate(types.items())
        )
        items = literal(
            json.dumps(list(rows), ensure_ascii=False).encode(errors="replace").decode()
        )
        return self.table(
            f"SELECT {columns} FROM (SELECT unnest(CAST({items} AS JSON) -> '$[*]') AS item)"
        )

    def spans(self, condition: str) -> str:
        """A subquery for those spans of the selected runs."""
        return f"(SELECT * FROM stored_spans WHERE ({condition}) AND {self.selected})"

    @cached_property
    def outlined_calls(self) -> str | None:
        """A table of the calls in each distinct outline. None if reading the spans is better.

        Its columns are named as theirs are, and sort and compare alike within an outline.
        """
        if self.run_count < MANY_RUNS or not self._can_go_by_outlines():
            return None
        outlines = f"SELECT outline_digest, any_value(outline) AS text FROM {self.runs} GROUP BY 1"
        lists = f"SELECT outline_digest, json_extract(text, '$[*]') AS list FROM ({outlines})"
        calls = "unnest(list) AS item, unnest(range(1, len(list) + 1)) AS start_ns"
        return self.table(
            "SELECT outline_digest, start_ns, '' AS span_id, item ->> 0 AS subject, "
            "item ->> 1 AS outcome, CAST(item ->> 2 AS BIGINT) AS arguments_digest, "
            "(item ->> 3) = 'true' AS delegation "
            f"FROM (SELECT outline_digest, {calls} FROM ({lists}))"
        )

    def _can_go_by_outlines(self) -> bool:
        """A run whose spans lie in two traces has a row for each, and neither outline is whole."""
        [(outlines, is_any_split)] = self.db.rows(
            "SELECT count(DISTINCT outline_digest), count(*) > count(DISTINCT run_id) "
            f"FROM stored_runs WHERE {self.membership if self.left_out else 'TRUE'}"
        )
        return not is_any_split and outlines <= max(_FEW_OUTLINES, self.run_count // 4)

    def tally(self, source: str, aggregate: str, otherwise: str = "0", by: str = "run_id") -> str:
        """The aggregate over those rows of `source` that have the run's value of `by`."""
        aggregates = self._tallies[source, by]
        name = f"t{list(self._tallies).index((source, by))}a{len(aggregates)}"
        return f"coalesce({aggregates.setdefault(aggregate, name)}, {otherwise})"

    def count(self, source: str, condition: str = "TRUE", by: str = "run_id") -> str:
        return self.tally(source, f"count(CASE WHEN {condition} THEN 1 END)", by=by)

    def column(self, expression: str) -> str:
        """Keeps the expression's value for each run, under the name returned."""
        if expression in self._columns.values():
            return expression
        return self._columns.setdefault(expression, f"c{len(self._columns)}")

    def later(self, expression: str) -> str:
        """Keeps what it reads, for an expression that few runs will need the value of."""
        self._read_later |= words_in(expression)
        return expression

    def execute(self) -> Runs:
        runs = f"(SELECT {_KEPT}, {_FIGURES} FROM {self.runs})"
        tallies = list(self._tallies.items())
        joins = [
            f" LEFT JOIN (SELECT {by}, {as_named(aggregates)} FROM {source} GROUP BY {by})"
            f" t{number} ON t{number}.{by} = r.{by}"
            for number, ((source, by), aggregates) in enumerate(tallies)
        ]
        names = [list(aggregates.values()) for _, aggregates in tallies]
        done = 0
        while len(joins) - done > _JOINS:  # planning slows sharply with many joins
            stage = slice(done, done := done + _JOINS)
            tallied = ", ".join(itertools.chain(*names[stage]))
            runs = self.table(f"SELECT r.*, {tallied} FROM {runs} r{''.join(joins[stage])}")
        kept = words_in(_KEPT) | words_in(_FIGURES) & self._read_later
        columns = [
            *(f"r.{name}" for name in sorted(kept)),
            *(name for name in itertools.chain(*names) if name in self._read_later),
            *(f"{sql} AS {name}" for sql, name in self._columns.items()),
        ]
        query = f"SELECT {', '.join(columns)} FROM {runs} r{''.join(joins[done:])}"
        return Runs(self.db, self.table(query), "TRUE")


@dataclass(frozen=True)
class Runs:
    """Some of the runs, after the plan has been executed."""

    db: SqlRunner
    table: str
    condition: str

    def where(self, condition: str) -> Runs:
        return replace(self, condition=f"{self.condition} AND ({condition})")

    def rows(self, *columns: str) -> list[Row]:
        """Each run's id and these columns, oldest run first."""
        return self.db.dicts(
            f"SELECT {', '.join(['run_id', *columns])} FROM {self.table} r "
            f"WHERE {self.condition} ORDER BY start_ns, run_id"
        )

    def rows_in(
        self, source: str, columns: str, condition: str = "TRUE", order: str = SPAN_ORDER
    ) -> list[Row]:
        """These runs' rows in `source`, a subquery of spans, in the order they began."""
        return self._dicts(
            f"SELECT run_id, span_id, {columns} FROM {source} "
            f"WHERE ({condition}) AND {self.membership} ORDER BY {order}"
        )

    def grouped(self, source: str, columns: str, condition: str = "TRUE") -> dict[str, list[Row]]:
        """`rows_in` by run id. A run with no rows gives an empty list."""
        by_run: dict[str, list[Row]] = defaultdict(list)
        for row in self.rows_in(source, columns, condition):
            by_run[row["run_id"]].append(row)
        return by_run

    def batches(self) -> Iterator[Runs]:
        """These runs a few at a time, so that their content never fills memory."""
        ids = [row["run_id"] for row in self.rows()]
        for start in range(0, len(ids), _BATCH):
            yield self.where(is_in("run_id", ids[start : start + _BATCH]))

    @property
    def membership(self) -> str:
        return f"run_id IN (SELECT run_id FROM {self.table} r WHERE {self.condition})"

    def _dicts(self, query: str) -> list[Row]:
        return self.db.dicts(query)


def _is_most_of(db: SqlRunner, selection: Selection, stored: int) -> bool:
    if not db.is_snapshot or selection.last is not None or selection.runs:
        return False
    return bool(2 * db.rows(f"SELECT count(*) FROM ({selection.sql()})")[0][0] > stored)


def scratch_name() -> str:
    return f"scratch{next(_table_numbers)}"


def as_named(aggregates: dict[str, str]) -> str:
    return ", ".join(f"{sql} AS {name}" for sql, name in aggregates.items())
