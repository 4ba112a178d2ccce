"""Moves spooled spans into the database.

A file is deleted only after its spans are committed. A kill between the two makes the next fold
read it again, which changes nothing, since the database keeps one copy of each span.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from crewtrace.store import processes, spool
from crewtrace.store.frames import RECORDED, Piece, pieces
from crewtrace.store.location import Location
from crewtrace.store.protocol import Store
from crewtrace.text import count

if TYPE_CHECKING:
    from crewtrace.model.span import Span

_BATCH_SPANS, _BATCH_BYTES = 8000, 32 << 20
_COMMIT_BYTES, _BULK_BYTES = 64 << 20, 16 << 20
_log = logging.getLogger("crewtrace")


def fold(db: Store, location: Location) -> None:
    gone = processes.gone(location)  # first, so that all that they wrote is among the files
    for paths, size in _commits([spool.seal(path) for path in spool.pending_files(location)]):
        from crewtrace.store import erased, feedback  # slow to import, and often nothing waits

        damage: dict[Path, list[Piece]] = {path: [] for path in paths}
        finished = list(filter(spool.is_sealed, paths))  # an open file may end in a write under way
        with db.transaction(is_bulk=size >= _BULK_BYTES):
            for spans in _batches(damage):
                feedback.merge(db, erased.left_out(db, spans))
                spans.clear()  # before the next is read
            for path in finished:
                _record(db, path, damage[path])
        for path in finished:
            path.unlink()
    if gone:
        from crewtrace.store import liveness

        liveness.mark_dead(db, [path.stem for path in gone])
        for path in gone:
            path.unlink(missing_ok=True)
    processes.forget_strangers(location)


def _commits(paths: list[Path]) -> Iterator[tuple[list[Path], int]]:
    """Group files into commits, with their sizes. Few and large: each leaves a short row group."""
    group: list[Path] = []
    size = 0
    for path in paths:
        group.append(path)
        if (size := size + path.stat().st_size) >= _COMMIT_BYTES:
            yield group, size
            group, size = [], 0
    if group:
        yield group, size


def _batches(damage: dict[Path, list[Piece]]) -> Iterator[list[Span]]:
    """Read the files' spans in batches. What cannot be read is added to each file's list."""
    batch: list[Span] = []
    size = 0
    for path, damaged in damage.items():
        for piece in pieces(path.read_bytes()):
            spans, is_damaged = _decoded(piece)
            if is_damaged:
                damaged.append(piece)
            batch += spans
            size += piece.size
            if len(batch) >= _BATCH_SPANS or size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _decoded(piece: Piece) -> tuple[list[Span], bool]:
    """Decode a frame's spans, and say whether any of it could not be read."""
    from crewtrace.ingest import otlp_proto
    from crewtrace.model.span import Unreadable
    from crewtrace.store import capture_frames

    if piece.payload is not None:
        with suppress(Unreadable):
            if piece.payload.startswith(RECORDED):
                return capture_frames.decode(piece.payload), False
            spans, invalid = otlp_proto.decode(piece.payload)
            return spans, invalid > 0
    return [], True


def _record(db: Store, path: Path, damage: list[Piece]) -> None:
    if not damage:
        return
    size = sum(piece.size for piece in damage)
    row = {"file": path.name, "frames": len(damage), "bytes": size, "found_ns": time.time_ns()}
    db.put("stored_damage", [row], key=["file"])
    _log.warning(
        "crewtrace: skipped %s (%s) in %s, as a kill or a full disk leaves. The rest is stored.",
        count(len(damage), "damaged frame"),
        count(size, "byte"),
        path,
    )
