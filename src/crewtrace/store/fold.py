"""Moving spooled spans into the database.

A file is deleted only after its spans are committed. A kill between the two makes the next fold
read it again, which changes nothing, since the database keeps one copy of each span.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from crewtrace.store import spool
from crewtrace.store.frames import Piece, pieces
from crewtrace.store.location import Location
from crewtrace.text import count

if TYPE_CHECKING:
    from crewtrace.otlp.span import Span
    from crewtrace.store.database import Database

_BATCH_BYTES = 16 << 20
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


def fold(database: Database, location: Location) -> None:
    files = [spool.seal(path) for path in spool.pending_files(location)]
    if not files:
        return
    for batch in _batches(files):
        spans: list[Span] = []
        damage = {path: _read(path, spans) for path in batch}
        with database.transaction():
            database.merge(spans)
            for path in filter(spool.is_sealed, batch):  # an open file may end in a write under way
                _record(database, path, damage[path])
        for path in filter(spool.is_sealed, batch):
            path.unlink()


def _batches(files: list[Path]) -> Iterator[list[Path]]:
    batch: list[Path] = []
    size = 0
    for path in files:
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(path)
        size += path.stat().st_size
    yield batch


def _read(path: Path, spans: list[Span]) -> list[Piece]:
    """Add the file's spans to `spans`, and return what could not be read."""
    from crewtrace.otlp.protobuf import decode
    from crewtrace.otlp.span import Unreadable

    damage = []
    for piece in pieces(path.read_bytes()):
        if piece.payload is None:
            damage.append(piece)
            continue
        try:
            decoded, invalid = decode(piece.payload)
        except Unreadable:
            decoded, invalid = [], 1
        spans += decoded
        if invalid:
            damage.append(piece)
    return damage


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
