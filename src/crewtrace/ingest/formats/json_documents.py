"""Reads JSON files: a document on each line, or documents laid out over many lines."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Iterator
from itertools import chain, islice

from crewtrace.ingest import otlp_json
from crewtrace.ingest.formats.shapes import Shapes, items_of
from crewtrace.model.span import Span, Unreadable

MOST_BYTES = 256 << 20  # of one line or one document, since each is parsed in memory

_OPENING = rb'\{\s*"(?:resourceSpans|resource_spans|batches|trace|result|data|traceID)"'
_START = re.compile(rb"\s*(?:\{(?!\0)|\[\s*[{\[\]])|.*\n" + _OPENING, re.S)
_WHOLE_LINE = re.compile(rb"\s*" + _OPENING + rb".*\}\s*$|\[\s*\{.*\]\s*$")
_LIST_OPENING = re.compile(rb'(\{"(?:resourceSpans|data)":\[)\s*$')
_LIST_ITEM = re.compile(rb"\{.*\},?\s*$")
_CONTENT = re.compile(r"\S")

Part = list[Span] | Unreadable


def recognises(head: bytes) -> bool:
    return _START.match(head.removeprefix(codecs.BOM_UTF8)) is not None


def read(stream: io.BufferedReader) -> Iterator[Part]:
    shapes, is_whole = Shapes(), True
    for part in _parts(_lines(stream), shapes):
        is_whole &= not isinstance(part, Unreadable)
        yield part
    yield from shapes.transcripts.of_loose_messages(is_whole=is_whole)


def _parts(lines: Iterator[tuple[int, bytes]], shapes: Shapes) -> Iterator[Part]:
    try:
        first = list(islice(lines, 3))
        opening = first[0][1].lstrip()[:1] if first else b""
        listed = _LIST_OPENING.match(first[0][1]) if len(first) > 1 else None
        if listed and _LIST_ITEM.match(first[1][1]):
            yield from _items(listed[1], chain(first[1:], lines), shapes)
        elif opening != b"[" and not _is_open(first) and _are_documents(first):
            for number, line in chain(first, lines):
                yield from _documents(line, number, shapes)
        elif first:
            yield from _documents(_joined(chain(first, lines)), 1, shapes)
    except Unreadable as error:
        yield error


def _is_open(first: list[tuple[int, bytes]]) -> bool:
    """Tell whether the first line starts a document that goes on, as an indented one does."""
    return bool(first) and first[0][1].rstrip().endswith((b"{", b"["))


def _are_documents(first: list[tuple[int, bytes]]) -> bool:
    """Tell whether the file has a document on each line, even if its first one is damaged."""
    if any(_WHOLE_LINE.match(line) for _, line in first):
        return True
    whole = (_is_object(line) for _, line in first)
    return len(first) > 1 and (next(whole) or all(whole))


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _items(opening: bytes, lines: Iterator[tuple[int, bytes]], shapes: Shapes) -> Iterator[Part]:
    """Read a list with an item on each line, as export writes it, without loading it whole."""
    number, closed = 1, False
    for number, line in lines:
        if not (closed := line.startswith(b"]")) and not _LIST_OPENING.match(line):
            yield from _documents(
                opening + line.rstrip().removesuffix(b",") + b"]}", number, shapes
            )
    if not closed:
        yield Unreadable(f"line {number}: the file is cut short here")


def _lines(stream: io.BufferedReader) -> Iterator[tuple[int, bytes]]:
    """Yield the lines that are not blank, with their numbers."""
    size = 0  # with the blank lines before it
    for number, line in enumerate(iter(lambda: stream.readline(MOST_BYTES + 1), b""), 1):
        if (size := size + len(line)) > MOST_BYTES:
            raise _too_large(number)
        if (line := line.removeprefix(codecs.BOM_UTF8)) and not line.isspace():
            size = 0
            yield number, line


def _joined(lines: Iterator[tuple[int, bytes]]) -> bytearray:
    data, previous = bytearray(), 0
    for number, line in lines:
        data += b"\n" * (number - previous - 1) + line
        previous = number
        if len(data) > MOST_BYTES:
            raise _too_large(number)
    return data


def _too_large(number: int) -> Unreadable:
    return Unreadable(
        f"line {number}: more than {MOST_BYTES >> 20} MB in one piece, so the rest was not read."
        " Save it as JSON Lines, with a smaller request on each line"
    )


def _documents(data: bytes | bytearray, number: int, shapes: Shapes) -> Iterator[Part]:
    """Yield the spans of each JSON value in `data`, which starts on line `number`."""
    try:
        text = data.decode().rstrip()
    except UnicodeDecodeError as error:
        number += data.count(b"\n", 0, error.start)
        yield Unreadable(f"line {number}: not UTF-8 text")
        return
    decoder = json.JSONDecoder()
    line, start, end = number, 0, 0
    while found := _CONTENT.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"line {number + error.lineno - 1}, column {error.colno}"
            yield Unreadable(f"{place}: not valid JSON ({error.msg.removesuffix(' at')})")
            return
        except (RecursionError, ValueError):
            yield Unreadable(f"line {line}: the JSON is nested too deeply, or a number is too long")
            return
        try:
            items = items_of(document)
        except RecursionError:
            yield Unreadable(f"line {line}: the JSON is nested too deeply")
            continue
        for position, item in enumerate(items, 1):
            place = f"line {line}, item {position}" if len(items) > 1 else f"line {line}"
            try:
                yield shapes.spans_in(item)
            except Unreadable as error:
                yield Unreadable(f"{place}: {error}{_bad_span(item)}")


def _bad_span(request: object) -> str:
    """Name the first bad OTLP span, since a line number is no help within a large document."""
    waiting = [request]
    while waiting:
        if isinstance(value := waiting.pop(), dict) and "spanId" in value:
            try:
                otlp_json.decode({"resourceSpans": [{"scopeSpans": [{"spans": [value]}]}]})
            except Unreadable:
                return f", in the span {value['spanId']!r:.40}"
        elif isinstance(value, dict | list):
            waiting += reversed(value.values() if isinstance(value, dict) else value)
    return ""
