"""Rebuilds stored spans as they were sent, with their verdicts, and writes them out."""

from __future__ import annotations

import gzip
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from crewtrace.errors import CrewtraceError
from crewtrace.ingest.formats.writer import WRITERS, Batch
from crewtrace.ingest.span_rows import SpanRow, span_from
from crewtrace.model.run import RunVerdict
from crewtrace.model.span import Span
from crewtrace.store import evaluation_events
from crewtrace.store.database import reading
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.store.sql_text import is_in

BATCH_SPANS = 8192
_FIRST_BATCH_SPANS = 512  # until it is known how large they are
_BATCH_CHARACTERS = 32 << 20
_MOST_RANGES = 16  # DuckDB skips row groups for one range at a time, so each is a query


def whole_traces(db: Store, trace_ids: Iterable[str]) -> list[Span]:
    """Read every span of these traces, a trace at a time in the order given, each by time."""
    trace_ids = list(trace_ids)
    spans = [span for span, _ in _rebuilt(db, trace_ids)]
    if verdicts := _verdict_events(db, trace_ids):
        for span in spans:
            if events := verdicts.get((span.trace_id, span.span_id)):
                evaluation_events.put(span, events)
    return spans


def _rebuilt(db: Store, trace_ids: Iterable[str]) -> list[tuple[Span, SpanRow]]:
    order = {trace_id: place for place, trace_id in enumerate(trace_ids)}
    traces = db.rows(
        f"SELECT first_ns, last_ns, trace_id FROM stored_traces WHERE {is_in('trace_id', order)}"
        " ORDER BY first_ns"
    )
    rows: list[SpanRow] = []
    for near in _close_in_time(traces):
        firsts, lasts, ids = zip(*near, strict=True)
        rows += map(
            SpanRow._make,
            db.rows(
                f"SELECT {', '.join(SpanRow._fields)} FROM stored_spans"
                f" WHERE start_ns BETWEEN {min(firsts)} AND {max(lasts)}"
                f" AND {is_in('trace_id', ids)}"
            ),
        )
    rows.sort(key=lambda row: (order[row.trace_id], row.start_ns, row.span_id))
    digests = is_in("digest", {row.definition_digest for row in rows if row.definition_digest})
    definitions = dict(
        db.rows(f"SELECT digest, definition FROM stored_definitions WHERE {digests}")
    )
    return [(span_from(row, definitions), row) for row in rows]


def _close_in_time(traces: list[Any]) -> list[list[Any]]:
    """Group traces by time, so that a few from far apart do not scan all between."""
    if not traces:
        return []
    gaps = {place: traces[place][0] - traces[place - 1][0] for place in range(1, len(traces))}
    wide = [place for place, gap in gaps.items() if gap > 600 * 10**9]
    cuts = sorted(sorted(wide, key=gaps.__getitem__)[1 - _MOST_RANGES :])
    return [traces[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def _verdict_events(db: Store, trace_ids: Iterable[str]) -> dict[tuple[str, str], list[Any]]:
    """Give the verdicts as events, by the trace and span id of each run's top span."""
    events = defaultdict(list)
    columns = ", ".join(f"v.{name}" for name in RunVerdict._fields)
    for top, end_ns, *fields in db.rows(
        f"SELECT root_span_id, end_ns, {columns}"
        " FROM stored_verdicts v JOIN stored_runs r USING (run_id, trace_id)"
        f" WHERE {is_in('v.trace_id', trace_ids)} ORDER BY rule"
    ):
        verdict = RunVerdict(*fields)
        events[verdict.trace_id, top].append(evaluation_events.verdict_event(verdict, end_ns))
    return events


class Export:
    """Reads the selected runs, or with no selection every trace, oldest first and in batches.

    The store is held only while a batch is read, so a slow endpoint keeps no fold waiting.
    """

    def __init__(self, store: str | Path | None, selection: Selection) -> None:
        self._store = store
        self.spans = 0  # given out so far
        with reading(store) as db:
            runs = db.rows(f"SELECT trace_id, run_id, spans FROM ({selection.sql()})")
            among = f"WHERE trace_id IN (SELECT trace_id FROM ({selection.sql()}))"
            traces = db.rows(
                f"SELECT trace_id FROM stored_traces {'' if selection == Selection() else among}"
                " ORDER BY first_ns, trace_id"
            )
        self.run_ids = {run_id for _, run_id, _ in runs}
        self._whole = selection == Selection()
        self._sizes = {trace_id: 1 for (trace_id,) in traces}
        for trace_id, _, spans in runs:
            self._sizes[trace_id] += spans
        self.share = 0.0  # of the traces, given out so far

    @property
    def is_empty(self) -> bool:
        return not self._sizes

    def __iter__(self) -> Iterator[list[tuple[Span, SpanRow]]]:
        waiting: list[str] = []
        size, room = 0, _FIRST_BATCH_SPANS
        for done, (trace_id, spans) in enumerate(self._sizes.items(), 1):
            waiting.append(trace_id)
            if (size := size + spans) >= room or done == len(self._sizes):
                batch = self._read(waiting)
                characters = 1 + sum(span.characters() for span, _ in batch)
                room = min(BATCH_SPANS, size * _BATCH_CHARACTERS // characters)
                waiting, size = [], 0
                self.spans += len(batch)
                self.share = done / len(self._sizes)
                yield batch

    def _read(self, trace_ids: list[str]) -> list[tuple[Span, SpanRow]]:
        with reading(self._store) as db:
            batch = [
                (span, row)
                for span, row in _rebuilt(db, trace_ids)
                if self._whole or row.run_id is None or row.run_id in self.run_ids
            ]
            tops: dict[str, Span] = {}  # or the first span, of a run whose top never came
            for span, row in sorted(batch, key=lambda pair: pair[1].parent_span_id is not None):
                if row.run_id:
                    tops.setdefault(row.run_id, span)
            for run_id, found in evaluation_events.events_by_run(db, tops).items():
                top = tops[run_id]
                evaluation_events.put(
                    top,
                    [evaluation_events.event(top.end_ns or top.start_ns, each) for each in found],
                )
        return batch


def write_out(form: str, batches: Iterable[Batch]) -> None:
    try:
        WRITERS[form](sys.stdout.buffer, batches)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise  # the reader has had enough, and the command ends quietly
    except OSError as error:
        raise CrewtraceError(f"cannot write to standard output: {error.strerror}") from error


def write_file(path: Path, form: str, batches: Iterable[Batch]) -> None:
    """Write an export under another name until it is whole, so a failure spoils no earlier one."""
    is_device = path.exists() and not path.is_file()  # such as /dev/stdout, or a named pipe
    target = path if is_device else path.resolve()
    draft = target if is_device else target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with ExitStack() as stack:
            # As private as the store, since it holds the same prompts.
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            file: BinaryIO = stack.enter_context(os.fdopen(descriptor, "wb"))
            if path.suffix.lower() == ".gz":
                file = cast(BinaryIO, stack.enter_context(gzip.GzipFile("", "wb", 6, file, 0)))
            WRITERS[form](file, batches)
        if not is_device:
            draft.replace(target)
    except OSError as error:
        raise CrewtraceError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if not is_device:
            with suppress(OSError):
                draft.unlink()
