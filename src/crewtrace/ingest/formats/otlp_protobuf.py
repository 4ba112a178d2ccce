"""Reads OTLP protobuf: requests back to back, or each after its length as the Collector writes."""

from __future__ import annotations

import io
from collections.abc import Iterator

from crewtrace.ingest import otlp_json, otlp_proto
from crewtrace.ingest.otlp_encoder import to_json_request
from crewtrace.model.span import Span, Unreadable
from crewtrace.text import count

MOST_BYTES = 128 << 20  # of one resource's spans, since they are parsed in memory

_FIRST_FIELD = b"\n"  # the tag of resource_spans. No length within the limit starts with it.


def recognises(head: bytes) -> bool:
    # Text may start with a line end too, but never holds the tag of a second field.
    is_framed = head[:1] < b"\x09" and head[4:5] == _FIRST_FIELD
    return (head.startswith(_FIRST_FIELD) or is_framed) and b"\x12" in head


def read(stream: io.BufferedReader) -> Iterator[list[Span] | Unreadable]:
    offset = 0
    while first := stream.read(1):
        header, size = _header(first, stream)
        where = f"byte {offset:,}"
        if size > MOST_BYTES:
            yield Unreadable(
                f"{where}: damaged, or more than {MOST_BYTES >> 20} MB in one piece,"
                " so the rest was not read"
            )
            return
        if len(body := stream.read(size)) < size:
            yield Unreadable(f"{where}: the protobuf is cut short or damaged")
            return
        offset += len(header) + size
        try:
            spans, invalid = otlp_proto.decode(header + body if first == _FIRST_FIELD else body)
            yield otlp_json.decode(to_json_request(spans))  # which redacts
            if invalid:
                raise Unreadable(f"{count(invalid, 'span')} with an invalid id or time")
        except Unreadable as error:
            yield Unreadable(f"{where}: {error}")


def _header(first: bytes, stream: io.BufferedReader) -> tuple[bytes, int]:
    if first != _FIRST_FIELD:
        header = first + stream.read(3)
        return header, int.from_bytes(header.ljust(4, b"\1"), "big")
    header, size = first, 0
    for shift in range(0, 42, 7):
        header += stream.read(1)
        size |= (header[-1] & 0x7F) << shift
        if header[-1] < 0x80:
            break
    return header, size
