"""Reads what Python's ConsoleSpanExporter prints, amid whatever else the program logs."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Iterator

from crewtrace.ingest.formats import flat_spans
from crewtrace.model.span import Span, Unreadable

MOST_BYTES = 64 << 20  # of one span

_MARK = re.compile(rb'"context": ?\{(?:\r?\n[^"\n]*)?"trace_id": ?"0x')
# Spans in a list, in an object that lists them, or with their fields in another order.
_NOT_PRINTED = re.compile(
    rb'\s*(\[\s*\{|\{[^{]*"(spans|data|traces)": ?\[|\{(?!"name": )[^\n]*"context")'
)
_ON_ONE_LINE = re.compile(rb'\{"name": ?"(?:[^"\\]|\\.){0,2000}", ?"context": ?\{"trace_id"')


def recognises(head: bytes) -> bool:
    return _MARK.search(head) is not None and not _NOT_PRINTED.match(
        head.removeprefix(codecs.BOM_UTF8)
    )


def read(stream: io.BufferedReader) -> Iterator[list[Span] | Unreadable]:
    found = False
    for number, text in _printed(stream):
        found = True
        if len(text) > MOST_BYTES:
            yield Unreadable(
                f"line {number}: a span of more than {MOST_BYTES >> 20} MB in one piece"
            )
            continue
        try:
            yield flat_spans.spans_in(json.JSONDecoder().raw_decode(text.decode())[0]) or []
        except (ValueError, RecursionError):
            yield Unreadable(f"line {number}: the span that starts here is cut short or damaged")
        except Unreadable as error:
            yield Unreadable(f"line {number}: {error}")
    if not found:
        yield Unreadable(
            "no traces found. Expected OTLP protobuf, Parquet, or UTF-8 text: JSON, CSV with a"
            " span's id and start time on each row, or the output of Python's ConsoleSpanExporter"
        )


def _printed(stream: io.BufferedReader) -> Iterator[tuple[int, bytes]]:
    """Yield each span's first line number and text, without Docker's or a logger's prefix."""
    before = b""
    body = bytearray()
    start = margin = 0
    for number, line in enumerate(iter(lambda: stream.readline(MOST_BYTES + 1), b""), 1):
        if line.isspace():
            continue
        if (new_margin := _margin(before, line)) is not None and (not body or new_margin <= margin):
            if b'"context"' in body:
                yield start, bytes(body)
            body, start, margin = bytearray(b"{"), number - 1, new_margin
        own = line[margin:]
        if body and (own.startswith(b"}") or len(body) > MOST_BYTES):
            if b'"trace_id"' in body:  # or it is some other JSON that the program printed
                yield start, bytes(body + b"}")
            body.clear()
        elif body and own[:1].isspace() and own.lstrip()[:1] in b'"{}[]-0123456789tfnNI':
            body += own
        elif found := _ON_ONE_LINE.search(line):
            yield number, line[found.start() :]
        before = line.removeprefix(codecs.BOM_UTF8)
    if b'"context"' in body:
        yield start, bytes(body)


def _margin(before: bytes, line: bytes) -> int | None:
    """Return the width of the lines' prefix, when these two start an object as a span's starts."""
    if b'"name": ' not in line or not (opening := before.rstrip()).endswith(b"{"):
        return None
    width = len(opening) - 1
    # A prefix may be on the first line alone, as when other output had no line end.
    is_on_both = not opening[:width].strip() or not line.lstrip().startswith(b'"name": ')
    margin = width if is_on_both else 0
    if opening[:width].endswith(b'": ') or not line[margin:].lstrip().startswith(b'"name": '):
        return None
    return margin
