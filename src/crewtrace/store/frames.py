"""Writes and reads a spool's frames: a marker, the payload's length and CRC-32, the payload."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

# Not UTF-8, so no text inside a payload can pose as the start of a frame.
MARKER = b"\xff\xc0crew\xfe\xc1"
# Begins a payload that capture wrote. Any other is OTLP protobuf, in which no field has this tag.
RECORDED = b"\0"
_HEADER = struct.Struct(f"<{len(MARKER)}sII")
_MOST_PASSES = 16  # over the data, spent on checksums that fail


class Piece(NamedTuple):
    offset: int
    size: int
    payload: bytes | None  # None for a stretch of damage


def frame(payload: bytes) -> bytes:
    return _HEADER.pack(MARKER, len(payload), zlib.crc32(payload)) + payload


def pieces(data: bytes) -> Iterator[Piece]:
    """Give each frame, sound or damaged. After damage, reading resumes at the next marker."""
    offset, allowance = 0, _MOST_PASSES * len(data)
    while offset < len(data):
        payload = None
        if claim := _claim_at(data, offset):
            start, end, checksum = claim
            # False headers can each claim the rest of the data. Once they have cost too much,
            # a frame is believed only if no other starts inside it.
            if allowance > 0 or data.find(MARKER, start, end) < 0:
                payload = data[start:end]
                if zlib.crc32(payload) != checksum:
                    payload, allowance = None, allowance - (end - start)
        if payload is None and (end := data.find(MARKER, offset + 1)) < 0:
            end = len(data)
        yield Piece(offset, end - offset, payload)
        offset = end


def _claim_at(data: bytes, offset: int) -> tuple[int, int, int] | None:
    """Read a header: where it says that its payload starts and ends, and its checksum."""
    start = offset + _HEADER.size
    if start > len(data):
        return None
    marker, length, checksum = _HEADER.unpack_from(data, offset)
    if marker != MARKER or start + length > len(data):
        return None
    return start, start + length, checksum
