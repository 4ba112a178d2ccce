"""Stores spans from files and requests, without the spool."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from crewtrace import conventions as names
from crewtrace import pricing
from crewtrace.errors import CrewtraceError
from crewtrace.ingest.formats import read_file
from crewtrace.ingest.span_summary import SpanSummary
from crewtrace.model.span import Span, Unreadable
from crewtrace.store import erased, evaluation_events, feedback
from crewtrace.store.database import writing
from crewtrace.store.location import ROW_GROUP_SPANS
from crewtrace.store.merge import Added
from crewtrace.store.protocol import Store
from crewtrace.store.sql_text import is_among
from crewtrace.text import count, listing, short_id

BATCH_SPANS = ROW_GROUP_SPANS - 256  # with room for the rest of a trace
_BATCH_CHARACTERS = 32 << 20
_MOST_PROBLEMS = 20  # named for each file; the rest are counted


@dataclass
class Imported:
    added: Added = field(default_factory=Added)
    problems: list[str] = field(default_factory=list)  # each names a file, and a line if it can
    warnings: list[str] = field(default_factory=list)  # about what was stored
    bytes_read: int = 0
    total_bytes: int = 0  # a pipe adds nothing to either


def import_files(
    store: str | Path | None, paths: Sequence[Path], progress: Callable[[Imported], None]
) -> Imported:
    """Store every span that can be read, and name what cannot."""
    pricing.configured_prices()  # importing again would not mend costs stored without them
    for path in paths:
        if path.is_dir():
            raise CrewtraceError(f"{path} is a folder. Name the files in it, such as {path}/*.json")
        if not path.exists():
            raise CrewtraceError(f"{path} does not exist, so nothing was imported")
    imported = Imported(total_bytes=sum(path.stat().st_size for path in paths))
    summaries = {path: SpanSummary() for path in paths}
    spans = chain.from_iterable(_spans(*each, imported) for each in summaries.items())
    if (first := next(spans, None)) is None:
        return imported  # files with no spans make no store
    in_doubt: set[str] = set()
    overlapping = f"contains(unseen, '{names.OVERLAP}')"
    with writing(store) as db:
        for batch in _batches(chain([first], spans)):
            imported.added += _store(db, batch)
            in_doubt.update(_traces_with_runs(db, {span.trace_id for span in batch}, overlapping))
            progress(imported)
        for path, summary in summaries.items():
            if summary.trace_ids and not _traces_with_runs(db, summary.trace_ids):
                imported.warnings.append(f"{path}: {summary.why_no_run()}")
        # A later batch may have settled the doubt.
        if in_doubt and (traces := _traces_with_runs(db, in_doubt, overlapping)):
            imported.warnings.append(
                f"in {count(len(traces), 'trace')} ({listing(list(map(short_id, traces)), 3)}),"
                " a span states tokens that other spans may state too. They were left out, so the"
                " totals may be too low, and no limit on tokens or cost can pass"
            )
    return imported


def _traces_with_runs(db: Store, trace_ids: set[str], condition: str = "TRUE") -> list[str]:
    runs = f"stored_runs WHERE {condition} AND {is_among(trace_ids, 'trace_id')}"
    return [each for (each,) in db.rows(f"SELECT DISTINCT trace_id FROM {runs} ORDER BY 1")]


def _spans(path: Path, summary: SpanSummary, imported: Imported) -> Iterator[Span]:
    problems, before = imported.problems, imported.bytes_read
    unreadable = found = 0
    try:
        with path.open("rb") as file:
            for part in read_file(file):
                if not file.closed and file.seekable():
                    imported.bytes_read = before + file.tell()
                if not isinstance(part, Unreadable):
                    found += len(part)
                    summary.add(part)
                    yield from part
                elif (unreadable := unreadable + 1) <= _MOST_PROBLEMS:
                    problems.append(f"{path}: {part}")
    except OSError as error:
        problems.append(f"{path}: {error.strerror}")
        return
    if unreadable > _MOST_PROBLEMS:
        problems.append(f"{path}: {unreadable - _MOST_PROBLEMS:,} more parts cannot be read")
    elif not found and not unreadable:
        problems.append(f"{path}: holds no spans")


def _store(db: Store, batch: list[Span]) -> Added:
    with db.transaction():
        wanted = erased.left_out(db, batch)
        evaluation_events.restore(db, wanted)
        return feedback.merge(db, wanted)


def _batches(spans: Iterable[Span]) -> Iterator[list[Span]]:
    """Batch spans, whole traces where it can: a trace in two batches is worked out twice."""
    batch: list[Span] = []
    characters = 0
    for span in spans:
        fullness = max(len(batch) / BATCH_SPANS, characters / _BATCH_CHARACTERS)
        if fullness >= 2 or (fullness >= 1 and span.trace_id != batch[-1].trace_id):
            yield batch
            batch, characters = [], 0
        batch.append(span)
        characters += span.characters()
    if batch:
        yield batch
