"""Reads the other runs of a live run's session, and its parts before a pause, for the guard.

It never folds. It reads the spool and then the database, and a fold deletes a file only after its
commit, so no span can slip between the two.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from crewtrace import conventions as names
from crewtrace.ingest import audience
from crewtrace.ingest.content import Definitions, value_digest
from crewtrace.ingest.rows import trace_rows
from crewtrace.ingest.run_rows import RunRow
from crewtrace.ingest.span_rows import SpanRow, span_from
from crewtrace.model.span import Span
from crewtrace.store.background_read import wait_s
from crewtrace.store.database import backend
from crewtrace.store.location import Location, NoStore
from crewtrace.store.merge import keep
from crewtrace.store.protocol import SqlRunner
from crewtrace.store.spool_search import SpoolSearch
from crewtrace.store.sql_text import is_among, literal

_UNREAD = ("input_messages", "output_messages", "system_instructions", "definition_digest")
_SPAN_COLUMNS = [name for name in SpanRow._fields if name not in _UNREAD]


class RelatedRun(NamedTuple):
    row: RunRow
    spans: Sequence[SpanRow]


class Related(NamedTuple):
    runs: Sequence[RelatedRun]  # one that has not changed is the same object in the next read
    session_began_ns: int | None  # even if its first runs have been pruned
    has_own_run: bool  # or else the store is not taking this process's spans


class RelatedRuns:
    """Each `read` takes in only what has changed since the last."""

    def __init__(
        self, location: Location, run_id: str, first_run_id: str | None, session: str | None
    ) -> None:
        self._backend, self._wait_s = backend(location), wait_s(location)
        self._run_id, self._first_run_id = run_id, first_run_id
        self._session = audience.of_own({names.SESSION: session}).session if session else None
        labels = {names.SESSION: session} | dict.fromkeys(
            (names.RUN_ID, names.FIRST_RUN_ID), first_run_id
        )
        self._spool = SpoolSearch(location, {k: v for k, v in labels.items() if v}, run_id)
        self._stamp: object = None
        self._stored: dict[str, Sequence[object]] = {}  # by run: what changes when it gains a span
        self._began_ns: int | None = None
        self._traces: dict[str, dict[str, Span]] = defaultdict(dict)
        self._changed: set[str] = set()
        self._runs: dict[str, RelatedRun] = {}

    def read(self) -> Related:
        self._take(self._spool.new_spans())
        if (stamp := self._backend.stamp()) is None or stamp != self._stamp:
            with suppress(NoStore), self._backend.reading_unfolded(self._wait_s) as db:
                self._read_database(db)
            self._stamp = stamp
        while self._changed:
            spans, runs = trace_rows(self._traces[self._changed.pop()].values(), Definitions())
            for run in filter(self._is_related, runs):
                own = [span for span in spans if span.run_id == run.run_id]
                self._runs[run.run_id] = RelatedRun(run, own)
        has_own_run = self._spool.has_met_own_run or self._run_id in self._stored
        return Related(list(self._runs.values()), self._began_ns, has_own_run)

    def _is_related(self, run: RunRow) -> bool:
        is_a_turn = self._session is not None and run.session_id == self._session
        is_a_part = (run.first_run_id or run.run_id) == self._first_run_id
        return run.run_id != self._run_id and (is_a_turn or is_a_part)

    def _take(self, spans: Iterable[Span]) -> None:
        for span in spans:
            if keep(self._traces[span.trace_id], span):
                self._changed.add(span.trace_id)

    def _read_database(self, db: SqlRunner) -> None:
        tests = []
        if first := self._first_run_id:
            tests.append(f"run_id = {literal(first)} OR first_run_id = {literal(first)}")
        if self._session:
            digest = value_digest(self._session)
            tests.append(f"session_digest = {digest}")
            began = f"SELECT min(first_ns) FROM stored_sessions WHERE session_digest = {digest}"
            [(self._began_ns,)] = db.rows(began)
        rows = db.rows(
            "SELECT run_id, first_ns, last_ns, status, end_ns, spans, input_tokens "
            f"FROM stored_runs WHERE {' OR '.join(tests)}"
        )
        if changed := list(filter(self._may_have_changed, rows)):
            ids, firsts, lasts, *_ = zip(*changed, strict=True)
            spans = db.dicts(
                f"SELECT {', '.join(_SPAN_COLUMNS)} FROM stored_spans "
                f"WHERE start_ns BETWEEN {min(firsts)} AND {max(lasts)} AND {is_among({*ids})}"
            )
            self._take(
                span_from(SpanRow._make(map(each.get, SpanRow._fields)), {}) for each in spans
            )
        self._stored |= {row[0]: row for row in rows}

    def _may_have_changed(self, row: Sequence[object]) -> bool:
        run_id, _, _, status, *_ = row
        # A call can end and leave the row of a run that is still going as it was.
        is_settled = status != "incomplete" and self._stored.get(str(run_id)) == row
        return run_id != self._run_id and not is_settled
