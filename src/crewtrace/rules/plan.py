"""Plans one query for all rules: a row for each run, and one scan for each source of figures."""

from __future__ import annotations

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from crewtrace.rules.judge_question import Judge, NoJudge
from crewtrace.store.protocol import SqlRunner
from crewtrace.store.selection import Selection
from crewtrace.store.sql_text import is_in, literal, words_in
from crewtrace.text import encodable

Row = dict[str, Any]

SPAN_ORDER = "start_ns, span_id"
_KEPT = """run_id, trace_id, root_span_id, name, case_id, experiment, status, error, start_ns,
    usage_complete, tools_complete, unseen"""
_FIGURES = """end_ns, input_tokens, output_tokens, cost_usd, cost_complete, llm_complete, llm_calls,
    tool_calls, steps"""
_FOR_PLANNING = "git_commit, definition_digest, first_ns, last_ns, session_id, paused, first_run_id"
_BATCH = 2000
_JOINS = 12
_table_numbers = itertools.count()


@dataclass(frozen=True)
class RunSet:
    """The runs that a plan is about. By default, all that its database has."""

    table: str = "stored_runs"
    condition: str = "TRUE"  # chooses them, among stored runs and spans alike
    count: int = 0
    left_out: int = 0
    unseen_kinds: frozenset[str] = frozenset()  # of span, in any of the runs
    excluded: str = "FALSE"  # stored runs that are no part of any session here: the baseline's


class Plan:
    """Collects the columns that rules need of each run, and works them out in one query.

    Expressions see the run as `r`, and may use any tally or column that was made before.
    """

    is_grouped = False  # so a run may stand for several stored ones: see `groups`
    per = "run"  # what to call one
    turn_id = "run_id"  # SQL that tells the turns of a session apart, among `spans`

    def __init__(self, db: SqlRunner, runs: RunSet, judge: Judge | None = None) -> None:
        self.db, self.run_set, self.judge = db, runs, judge or NoJudge()
        self.runs, self.selected, self.unseen_kinds = runs.table, runs.condition, runs.unseen_kinds
        self.run_count, self.left_out = runs.count, runs.left_out
        self.membership = f"run_id IN (SELECT run_id FROM {self.runs})"
        self.tallies: dict[str, dict[str, str]] = defaultdict(dict)  # by source, then aggregate
        self.columns: dict[str, str] = {}  # each one's name, by its expression
        self._read_later: set[str] = set()

    @classmethod
    def of(cls, db: SqlRunner, selection: Selection, judge: Judge | None = None) -> Plan:
        """Start a plan for the selected runs of a store."""
        [(stored,)] = db.rows("SELECT count(*) FROM stored_runs")
        chosen = f"SELECT {_KEPT}, {_FIGURES}, {_FOR_PLANNING} FROM ({selection.sql()})"
        is_whole_store = db.is_snapshot and db.rows(f"SELECT count(*) FROM ({chosen})") == [
            (stored,)
        ]
        table = "stored_runs" if is_whole_store else _table(db, chosen)
        [(count, first, last, unseen)] = db.rows(
            f"SELECT count(*), min(first_ns), max(last_ns), list(DISTINCT unseen) FROM {table}"
        )
        # Spans are stored roughly in order of time, so this skips most of a large store.
        period = f"start_ns BETWEEN {first or 0} AND {last or 0}"
        among = f"{period} AND run_id IN (SELECT run_id FROM {table})"
        condition = "run_id IS NOT NULL" if is_whole_store else among
        kinds = frozenset(" ".join(unseen or ()).split())
        runs = RunSet(table, condition, count, stored - count, kinds, selection.excluded())
        return cls(db, runs, judge)

    def table(self, query: str) -> str:
        return _table(self.db, query)

    def table_of(self, rows: Iterable[Sequence[object]], **types: str) -> str:
        """Make a table of rows that were worked out in Python."""
        columns = ", ".join(
            f"CAST(item ->> {n} AS {type_}) AS {name}"
            for n, (name, type_) in enumerate(types.items())
        )
        items = literal(encodable(json.dumps(list(rows), ensure_ascii=False)))
        return self.table(
            f"SELECT {columns} FROM (SELECT unnest(CAST({items} AS JSON) -> '$[*]') AS item)"
        )

    def spans(self, condition: str) -> str:
        """Give a subquery for those spans of the selected runs."""
        return f"(SELECT * FROM stored_spans WHERE ({condition}) AND {self.selected})"

    def in_run_named(self, names: Iterable[str]) -> str:
        """Give SQL for whether one of `spans` is of a stored run with one of these names."""
        return f"run_id IN (SELECT run_id FROM {self.runs} WHERE {is_in('name', names)})"

    def stored_spans_of(self, membership: str) -> str:
        """Give a subquery for some runs' spans, as they are stored."""
        return self.spans(membership)

    def kickoffs(self, *, with_earlier_parts: bool = False) -> str:
        """Give a subquery for the runs with their content. A session has a row for each turn.

        The part of a run before a pause has inputs, but no result.
        """
        return f"(SELECT * FROM stored_runs WHERE {self.selected})"

    @property
    def roots(self) -> str:
        """A query for the top span of each of the `kickoffs`."""
        return f"SELECT root_span_id FROM {self.runs}"

    @property
    def members(self) -> Plan:
        """A plan of the stored runs that these stand for."""
        return self

    def regrouped(self, source: str) -> str:
        """Give a subquery for the rows of `source` about `members`, under this plan's run ids."""
        return f"(SELECT * FROM {source} s WHERE {self.membership})"

    def group_ids(self) -> dict[str, str]:
        """Give the id that each member is judged under, where runs are grouped."""
        return {}

    def tally(self, source: str, aggregate: str, otherwise: str = "0") -> str:
        """Give SQL for the aggregate over the run's own rows in `source`."""
        aggregates = self.tallies[source]
        name = f"t{list(self.tallies).index(source)}a{len(aggregates)}"
        return f"coalesce({aggregates.setdefault(aggregate, name)}, {otherwise})"

    def count(self, source: str, condition: str = "TRUE") -> str:
        return self.tally(source, f"count(CASE WHEN {condition} THEN 1 END)")

    def column(self, expression: str) -> str:
        """Keep the expression's value for each run, under the name returned."""
        if expression in self.columns.values():
            return expression
        return self.columns.setdefault(expression, f"c{len(self.columns)}")

    def later(self, expression: str) -> str:
        """Keep the columns that an expression reads, so that it can be evaluated for a few runs."""
        self._read_later |= words_in(expression)
        return expression

    def execute(self) -> Runs:
        runs = f"(SELECT {_KEPT}, {_FIGURES} FROM {self.runs})"
        tallies = list(self.tallies.items())
        joins = [
            f" LEFT JOIN (SELECT run_id, {as_named(aggregates)} FROM {source} GROUP BY run_id)"
            f" t{number} ON t{number}.run_id = r.run_id"
            for number, (source, aggregates) in enumerate(tallies)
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
            *(f"{sql} AS {name}" for sql, name in self.columns.items()),
        ]
        query = f"SELECT {', '.join(columns)} FROM {runs} r{''.join(joins[done:])}"
        return Runs(self.db, self.table(query), "TRUE")


@dataclass(frozen=True)
class Runs:
    """A subset of the runs, after the plan has been executed."""

    db: SqlRunner
    table: str
    condition: str

    def where(self, condition: str) -> Runs:
        return replace(self, condition=f"{self.condition} AND ({condition})")

    def rows(self, *columns: str) -> list[Row]:
        """Fetch each run's id and these columns, oldest run first."""
        return self.db.dicts(
            f"SELECT {', '.join(['run_id', *columns])} FROM {self.table} r "
            f"WHERE {self.condition} ORDER BY start_ns, run_id"
        )

    def rows_in(
        self, source: str, columns: str, condition: str = "TRUE", order: str = SPAN_ORDER
    ) -> list[Row]:
        """Fetch these runs' rows in `source`, a subquery of spans, in the order they began."""
        return self._dicts(
            f"SELECT run_id, span_id, {columns} FROM {source} "
            f"WHERE ({condition}) AND {self.membership} ORDER BY {order}"
        )

    def grouped(self, source: str, columns: str, condition: str = "TRUE") -> dict[str, list[Row]]:
        """Group `rows_in` by run id. A run with no rows gives an empty list."""
        by_run: dict[str, list[Row]] = defaultdict(list)
        for row in self.rows_in(source, columns, condition):
            by_run[row["run_id"]].append(row)
        return by_run

    def batches(self) -> Iterator[Runs]:
        """Yield these runs a few at a time, so that their content never fills memory."""
        ids = [row["run_id"] for row in self.rows()]
        for start in range(0, len(ids), _BATCH):
            yield self.where(is_in("run_id", ids[start : start + _BATCH]))

    @property
    def membership(self) -> str:
        return f"run_id IN (SELECT run_id FROM {self.table} r WHERE {self.condition})"

    def _dicts(self, query: str) -> list[Row]:
        return self.db.dicts(query)


def _table(db: SqlRunner, query: str) -> str:
    name = scratch_name()
    db.execute(f"CREATE TEMP TABLE {name} AS {query}")
    return name


def scratch_name() -> str:
    return f"scratch{next(_table_numbers)}"


def as_named(aggregates: dict[str, str]) -> str:
    return ", ".join(f"{sql} AS {name}" for sql, name in aggregates.items())
