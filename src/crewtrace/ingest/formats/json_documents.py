"""Reads JSON files: a document on each line, or documents laid out over many lines."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from crewtrace.ingest import otlp_json
from crewtrace.ingest.formats import console, jaeger, tempo
from crewtrace.model.span import Span, Unreadable
from crewtrace.text import listing

MOST_BYTES = 256 << 20  # of one line or one document, since each is parsed in memory

_OPENING = rb'\{\s*"(?:resourceSpans|resource_spans|batches|trace|result|data|traceID)"'
_START = re.compile(rb"\s*(?:\{(?!\0)|\[\s*[{\[\]])|.*\n" + _OPENING, re.S)
_WHOLE_LINE = re.compile(rb"\s*" + _OPENING + rb".*\}\s*$|\[\s*\{.*\]\s*$")
_LIST_OPENING = re.compile(rb'(\{"\w+":\[)\s*$')
_LIST_ITEM = re.compile(rb"\{.*\},?\s*$")
_CONTENT = re.compile(r"\S")

Part = list[Span] | Unreadable


def recognises(head: bytes) -> bool:
    return _START.match(head.removeprefix(codecs.BOM_UTF8)) is not None


def read(stream: io.BufferedReader) -> Iterator[Part]:
    lines = _lines(stream)
    try:
        first = list(islice(lines, 3))
        opening = first[0][1].lstrip()[:1] if first else b""
        listed = _LIST_OPENING.match(first[0][1]) if len(first) > 1 else None
        if listed and _LIST_ITEM.match(first[1][1]):
            yield from _items(listed[1], chain(first[1:], lines))
        elif (
            opening != b"["
            and not _is_open(first)
            and any(_WHOLE_LINE.match(line) for _, line in first)
        ):
            for number, line in chain(first, lines):
                yield from _documents(line, number)
        elif first:
            yield from _documents(_joined(chain(first, lines)), 1)
    except Unreadable as error:
        yield error


def _is_open(first: list[tuple[int, bytes]]) -> bool:
    """Tell whether the first line starts a document that goes on, as an indented one does."""
    return bool(first) and first[0][1].rstrip().endswith((b"{", b"["))


def _items(opening: bytes, lines: Iterator[tuple[int, bytes]]) -> Iterator[Part]:
    """Read a list with an item on each line, as export writes it, without loading it whole."""
    number, closed = 1, False
    for number, line in lines:
        if not (closed := line.startswith(b"]")) and not _LIST_OPENING.match(line):
            yield from _documents(opening + line.rstrip().removesuffix(b",") + b"]}", number)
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


def _documents(data: bytes | bytearray, number: int) -> Iterator[Part]:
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
        requests = document if isinstance(document, list) else jaeger.one_by_one(document)
        for item, request in enumerate(requests, 1):
            place = f"line {line}, item {item}" if len(requests) > 1 else f"line {line}"
            try:
                yield _spans(request)
            except Unreadable as error:
                yield Unreadable(f"{place}: {error}{_bad_span(request)}")
            except RecursionError:
                yield Unreadable(f"{place}: the JSON is nested too deeply")


def _spans(request: object) -> list[Span]:
    if not isinstance(request, dict):
        raise Unreadable("not OTLP traces: expected an object with resourceSpans")
    if not request or "resourceSpans" in request:
        return otlp_json.decode(request)
    if "resource_spans" in request:
        return otlp_json.decode(_in_camel_case(request))
    for spans_in in (tempo.spans_in, jaeger.spans_in, console.spans_in):
        if (spans := spans_in(request)) is not None:
            return spans
    found = listing([repr(key[:40]) for key in request], 3)
    raise Unreadable(
        f"not traces: expected resourceSpans (OTLP), batches (Tempo) or data (Jaeger),"
        f" and found {found}"
    )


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


def _in_camel_case(value: Any) -> Any:
    """Convert protobuf's own field names to camel case.

    An attribute's name is a value, and stays.
    """
    if isinstance(value, dict):
        return {
            re.sub("_(.)", lambda match: match[1].upper(), key): _in_camel_case(item)
            for key, item in value.items()
        }
    return list(map(_in_camel_case, value)) if isinstance(value, list) else value
