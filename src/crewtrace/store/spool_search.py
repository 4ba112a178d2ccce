"""Finds the spooled spans that have a label, without a fold and without taking any lock."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic_core import to_json

from crewtrace import conventions as names
from crewtrace.ingest import otlp_proto
from crewtrace.model.span import Span, Unreadable
from crewtrace.store import capture_frames, spool
from crewtrace.store.frames import MARKER, RECORDED, pieces
from crewtrace.store.location import Location


class SpoolSearch:
    """Follows the spool for spans with any of these attributes, except those of one run.

    Frames are searched as bytes, and only those that match are decoded.
    """

    def __init__(self, location: Location, labels: Mapping[str, str], own_run_id: str) -> None:
        self._location = location
        self._values = set(labels.values())
        self._raw = [value.encode() for value in self._values]
        self._recorded = [_as_recorded(key, value) for key, value in labels.items()]
        self._own = _as_recorded(names.RUN_ID, own_run_id)
        self._offsets: dict[str, int] = {}  # by a file's name, less the suffix that sealing changes
        self.has_met_own_run = False

    def new_spans(self) -> Iterator[Span]:
        """Give those spooled since the last time. What a fold has taken is in the database."""
        for path in spool.pending_files(self._location):
            offset = self._offsets.get(path.stem, 0)
            data = _read_from(path, offset)
            # With no match, only the last frame matters: it may be half written.
            is_wanted = _has_any(data, self._recorded) or _has_any(data, self._raw)
            start = 0 if is_wanted else max(data.rfind(MARKER), 0)
            done = start
            for piece in pieces(data[start:]):
                if piece.payload is not None:
                    yield from self._matches(piece.payload)
                    done = start + piece.offset + piece.size
            self._offsets[path.stem] = offset + done

    def _matches(self, payload: bytes) -> list[Span]:
        with suppress(Unreadable):
            if payload.startswith(RECORDED):
                if self._own in payload:
                    self.has_met_own_run = True
                elif _has_any(payload, self._recorded):
                    return capture_frames.decode(payload)
            elif _has_any(payload, self._raw):
                # Other tools label only some spans of a trace, and under names of their own.
                spans, _ = otlp_proto.decode(payload)
                traces = {span.trace_id for span in spans if self._is_labelled(span)}
                return [span for span in spans if span.trace_id in traces]
        return []

    def _is_labelled(self, span: Span) -> bool:
        return any(type(each) is str and each in self._values for each in span.attributes.values())


def _as_recorded(key: str, value: str) -> bytes:
    return to_json({key: value})[1:-1]


def _has_any(data: bytes, sought: Iterable[bytes]) -> bool:
    return any(each in data for each in sought)


def _read_from(path: Path, offset: int) -> bytes:
    for each in (path, path.with_suffix(".sealed")):
        with suppress(FileNotFoundError), each.open("rb") as file:
            file.seek(offset)
            return file.read()
    return b""
