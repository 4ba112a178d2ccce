"""Moving spooled spans into the database.

A file is deleted only after its spans are committed. A kill between the two makes the next fold
read it again, which changes nothing, since the database keeps one copy of each span.
"""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from crewtrace.store import spool
from crewtrace.store.frames import Piece, pieces
from crewtrace.store.location import ROW_GROUP_SPANS, Location
from crewtrace.text import count

if TYPE_CHECKING:
    from crewtrace.otlp.span import Span
    from crewtrace.store.database import Database

_BATCH_BYTES = 32 << 20
_log = logging.getLogger("crewtrace")


def fold_if_free(location: Location) -> bool:
    """Fold now, unless another process has the database. False means the spans still wait."""
    if not spool.pending_files(location):
        return True
    from crewtrace.store.access import StoreBusy
    from crewtrace.store.database import folded

    try:
        with folded(location, wait=False):
            return True
    except StoreBusy:
        return False


@dataclass
class _Batch:
    """One commit. It stops short of a row group, or DuckDB would write it twice to close gaps."""

    spans: list[Span] = field(default_factory=list)
    size: int = 0
    finished: dict[Path, list[Piece]] = field(default_factory=dict)  # with their damage

    def has_room_for(self, spans: list[Span]) -> bool:
        return len(self.spans) + len(spans) <= ROW_GROUP_SPANS and self.size < _BATCH_BYTES

    def commit(self, database: Database) -> None:
        if not (self.spans or self.finished):
            return
        with database.transaction():
            database.merge(self.spans)
            for path, damage in self.finished.items():
                _record(database, path, damage)
        for path in self.finished:
            path.unlink()


def fold(database: Database, location: Location) -> None:
    batch = _Batch()
    for path in [spool.seal(path) for path in spool.pending_files(location)]:
        damage = []
        for piece in pieces(path.read_bytes()):
            spans, is_damaged = _decoded(piece)
            if is_damaged:
                damage.append(piece)
            if not batch.has_room_for(spans):
                batch.commit(database)
                batch = _Batch()
            batch.spans += spans
            batch.size += piece.size
        if spool.is_sealed(path):  # an open file may end in a write under way
            batch.finished[path] = damage
    batch.commit(database)


def _decoded(piece: Piece) -> tuple[list[Span], bool]:
    """Its spans, and whether any of it could not be read."""
    from crewtrace.otlp.protobuf import decode
    from crewtrace.otlp.span import Unreadable

    if piece.payload is not None:
        with suppress(Unreadable):
            spans, invalid = decode(piece.payload)
            return spans, invalid > 0
    return [], True


def _record(database: Database, path: Path, damage: list[Piece]) -> None:
    if not damage:
        return
    size = sum(piece.size for piece in damage)
    row = {"file": path.name, "frames": len(damage), "bytes": size, "found_ns": time.time_ns()}
    database.put("stored_damage", [row], key=["file"])
    _log.warning(
        "crewtrace: skipped %s (%s) in %s, as a kill or a full disk leaves. The rest is stored.",
        count(len(damage), "damaged frame"),
        count(size, "byte"),
        path,
    )
