"""Takes spans out of the queue in which the sidecar keeps those that it has yet to forward."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from crewtrace.ingest import otlp_proto
from crewtrace.ingest.otlp_encoder import to_protobuf
from crewtrace.model.span import Span, Unreadable
from crewtrace.store import spool
from crewtrace.store.frames import frame, pieces
from crewtrace.store.location import Location

TRACES_NAME = "traces.v1"  # the ids of the traces that were queued lately


def queue_of(location: Location) -> Location:
    return replace(location, spool=location.spool / "forward")


def sealed_files(location: Location) -> list[Path]:
    """Take every file from the sidecar. One stays open if it is stopped in mid-append."""
    while True:
        with suppress(FileNotFoundError):  # the sidecar sealed or sent one meanwhile
            return [spool.seal(path) for path in spool.pending_files(queue_of(location))]


def spans_in(path: Path) -> list[Span]:
    return [span for _, spans in _frames(path) for span in spans]


def remove(path: Path, choose: Callable[[list[Span]], Callable[[Span], bool]]) -> None:
    """Rewrite a sealed file. `choose` is given its spans, and gives the test for one to go."""
    frames = list(_frames(path))
    goes = choose([span for _, spans in frames for span in spans])
    kept = []
    for payload, spans in frames:
        if staying := [span for span in spans if not goes(span)]:
            kept.append(payload if len(staying) == len(spans) else to_protobuf(staying))
    if not kept:
        path.unlink(missing_ok=True)
    elif kept != [payload for payload, _ in frames]:
        draft = path.with_suffix(".draft")
        draft.touch(mode=0o600)
        draft.write_bytes(b"".join(map(frame, kept)))
        if os.name == "posix" and os.getuid() == 0:  # or `sudo` would lock the sidecar out
            folder = path.parent.stat()
            os.chown(draft, folder.st_uid, folder.st_gid)
        draft.replace(path)


def discard_drafts(location: Location) -> None:
    for path in queue_of(location).spool.glob("*.draft"):
        path.unlink(missing_ok=True)


def forget(location: Location, trace_ids: Collection[str]) -> None:
    """Blank these ids in the list of queued traces, which the sidecar may be appending to."""
    path = queue_of(location).spool / TRACES_NAME
    with suppress(FileNotFoundError), path.open("r+b") as file:
        for found in re.finditer(rb"\w+", file.read()):
            if found[0].decode() in trace_ids:
                file.seek(found.start())
                file.write(b" " * len(found[0]))


def _frames(path: Path) -> Iterator[tuple[bytes, list[Span]]]:
    """Give each frame's payload and spans. A damaged one, which is never sent, has none."""
    with suppress(FileNotFoundError):
        for piece in pieces(path.read_bytes()):
            spans: list[Span] = []
            with suppress(Unreadable):
                spans = otlp_proto.decode(piece.payload or b"")[0]
            yield piece.payload or b"", spans
