"""Recalls what came before a run: its session's other turns, and its parts before a pause."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from crewtrace import conventions as names
from crewtrace.evaluation.live.question import Undecided
from crewtrace.evaluation.live.scope import LiveVocabulary
from crewtrace.guard.history import SpanLog, StoredSpan
from crewtrace.ingest.run_rows import RunRow
from crewtrace.rules.groups import Per
from crewtrace.store.background_read import BackgroundRead
from crewtrace.store.related_runs import Related, RelatedRun, RelatedRuns
from crewtrace.tracing.faults import described, warn_once
from crewtrace.tracing.span_writer import SpanWriter
from crewtrace.tracing.spans import LiveSpan

_NOT_CAPTURED = "earlier runs are unknown, as capture is off"
_NOT_STORED = "earlier runs are unknown, as spans cannot be written to the store"
_UNREADABLE = "earlier runs are unknown, as the store could not be read"
_NO_START = "the part before a pause or checkpoint is not in the store"
_PRUNED = "the session's first runs are no longer in the store"
_LOST_SPANS = "an earlier run has lost spans"


class PastUnknown(Undecided):
    """The error for a decision that runs which cannot be read could change."""


class Recalled(NamedTuple):
    logs: Sequence[SpanLog] = ()
    runs: Sequence[RunRow] = ()
    missing: str | None = None  # why these may not be all

    def lacks(self, kind: str | None) -> str | None:
        """Say why spans of this kind may be missing, if they may."""
        if self.missing is None and any(kind in run.unseen.split() for run in self.runs):
            return f"an earlier run's {kind} calls may have gone unrecorded"
        return self.missing


class Past:
    """One run's past. Use it under the run's lock."""

    def __init__(self, root: LiveSpan, vocabulary: LiveVocabulary, reads_session: bool) -> None:
        assert root.run
        self._root, self._run, self._vocabulary = root, root.run, vocabulary
        self._reads_session = reads_session
        self._reader: BackgroundRead[Related] | None = None
        self._parts, self._turns = SpanLog(), SpanLog()
        self._runs: dict[str, RelatedRun] = {}
        self._spans: dict[tuple[str, str], StoredSpan] = {}
        self._began_ns: int | None = None
        self._recalled: dict[Per, Recalled] = {}

    def may_exist(self, per: Per) -> bool:
        labels = self._run.labels
        return names.FIRST_RUN_ID in labels or (per == "session" and names.SESSION in labels)

    def expire(self) -> None:
        """Have the next `recall` read again, since another process may have made a call."""
        self._recalled.clear()

    def recall(self, per: Per) -> Recalled:
        if not self._recalled:
            trouble = self._read()
            runs = [each.row for each in self._runs.values()]
            parts = list(filter(self._is_a_part, runs))
            self._recalled = {
                "run": Recalled([self._parts], parts, trouble or self._gap_in(parts)),
                "session": Recalled(
                    [self._parts, self._turns], runs, trouble or self._gap_in_session(runs)
                ),
            }
        return self._recalled[per]

    def _label(self, key: str) -> str | None:
        return str(self._run.labels[key]) if key in self._run.labels else None

    def _read(self) -> str | None:
        """Take in what is new, or say why that cannot be done."""
        if (writer := self._root.writer) is None:
            return _NOT_CAPTURED
        try:
            self._reader = self._reader or self._reader_for(writer)
            found = self._reader.result()
        except Exception as error:
            warn_once("guard: store", f"the guard cannot read earlier runs ({described(error)}).")
            return _UNREADABLE
        self._began_ns = found.session_began_ns
        for run in sorted(found.runs, key=lambda each: each.row.start_ns):
            if self._runs.get(run.row.run_id) is not run:
                self._take_in(run)
        return None if found.has_own_run else _NOT_STORED

    def _reader_for(self, writer: SpanWriter) -> BackgroundRead[Related]:
        location = writer.location
        session = self._label(names.SESSION) if self._reads_session else None
        if session and writer.settings.endpoint and not location.server:
            warn_once(
                "guard: exported turns",
                f"the guard sees only the turns that are in {location}, and none that were only "
                "exported. Give all workers one store, or keep each session on one machine.",
            )
        related = RelatedRuns(location, self._run.id, self._label(names.FIRST_RUN_ID), session)
        return BackgroundRead(location, related.read)

    def _take_in(self, run: RelatedRun) -> None:
        self._runs[run.row.run_id] = run
        log = self._parts if self._is_a_part(run.row) else self._turns
        self._vocabulary.use("crew", run.row.name or "")
        for row in sorted(run.spans, key=lambda each: each.end_ns or 0):
            entry = self._spans.get((row.trace_id, row.span_id))
            if entry is None:
                entry = self._spans[row.trace_id, row.span_id] = StoredSpan(row, run.row)
                log.begun.append(entry)
            elif entry.is_open:
                entry.update(row, run.row)
            else:
                continue
            self._vocabulary.use(entry.kind, entry.subject)
            if row.alias:
                self._vocabulary.use_alias(entry.subject, row.alias)
            if row.route:
                self._vocabulary.use("label", row.route)
            if not entry.is_open:
                log.ended.append(entry)

    def _is_a_part(self, run: RunRow) -> bool:
        return (run.first_run_id or run.run_id) == self._label(names.FIRST_RUN_ID)

    def _gap_in(self, runs: Sequence[RunRow]) -> str | None:
        firsts = {self._label(names.FIRST_RUN_ID), *(run.first_run_id for run in runs)} - {None}
        if not firsts <= {run.run_id for run in runs if run.first_run_id is None}:
            return _NO_START
        return _LOST_SPANS if any(map(self._has_lost_spans, runs)) else None

    def _gap_in_session(self, runs: Sequence[RunRow]) -> str | None:
        starts = [self._root.record.start_ns, *(run.start_ns for run in runs)]
        # A pool's worker knows when its job began, and not when its run did.
        if self._run.has_history and self._began_ns is not None and self._began_ns < min(starts):
            return _PRUNED
        return self._gap_in(runs)

    def _has_lost_spans(self, run: RunRow) -> bool:
        """Tell an incomplete run from one that is going or was killed, whose spans are all here."""
        root = self._spans.get((run.trace_id, run.root_span_id or ""))
        return root is None or (run.status == "incomplete" and not root.is_open)
