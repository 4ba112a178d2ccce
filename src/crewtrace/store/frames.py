"""A spool file is a row of frames: a marker, the payload's length and CRC-32, the payload."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

# Not UTF-8, so no text inside a payload can pose as the start of a frame.
MARKER = b"\xff\xc0crew\xfe\xc1"
_HEADER = struct.Struct(f"<{len(MARKER)}sII")


class Piece(NamedTuple):
    offset: int
    size: int
    payload: bytes | None  # None for a stretch of damage


def frame(payload: bytes) -> bytes:
    return _HEADER.pack(MARKER, len(payload), zlib.crc32(payload)) + payload


def pieces(data: bytes) -> Iterator[Piece]:
    """Every sound frame and every damaged one. After damage, reading resumes at the next marker."""
    offset = 0
    while offset < len(data):
        payload = _payload_at(data, offset)
        if payload is not None:
            end = offset + _HEADER.size + len(payload)
        elif (end := data.find(MARKER, offset + 1)) < 0:
            end = len(data)
        yield Piece(offset, end - offset, payload)
        offset = end


def _payload_at(data: bytes, offset: int) -> bytes | None:
    start = offset + _HEADER.size
    if start > len(data):
        return None
    marker, length, checksum = _HEADER.unpack_from(data, offset)
    if marker != MARKER or start + length > len(data):
        return None
    payload = data[start : start + length]
    return payload if zlib.crc32(payload) == checksum else None
