"""OTLP/JSON: a request on each line, or requests laid out over many lines."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Iterator
from itertools import chain, islice

from crewtrace.otlp import json_request
from crewtrace.otlp.span import Span, Unreadable
from crewtrace.text import listing

MOST_BYTES = 256 << 20  # of one line or one document, since each is parsed in memory

_START = re.compile(rb"\s*[{\[](?!\0)|.*\n\{\"resourceSpans\"", re.S)
_WHOLE_LINE = re.compile(rb'\{\s*"resourceSpans".*\}\s*$|\[\s*\{.*\]\s*$')
_CONTENT = re.compile(r"\S")

Part = list[Span] | Unreadable


def recognises(head: bytes) -> bool:
    return _START.match(head.removeprefix(codecs.BOM_UTF8)) is not None


def read(stream: io.BufferedReader) -> Iterator[Part]:
    lines = _lines(stream)
    try:
        first = list(islice(lines, 3))
        opening = first[0][1].lstrip()[:1] if first else b""
        if opening != b"[" and any(_WHOLE_LINE.match(line) for _, line in first):
            for number, line in chain(first, lines):
                yield from _documents(line, number)
        elif first:
            yield from _documents(_joined(chain(first, lines)), 1)
    except Unreadable as error:
        yield error


def _lines(stream: io.BufferedReader) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, with their numbers."""
    for number, line in enumerate(iter(lambda: stream.readline(MOST_BYTES + 1), b""), 1):
        if len(line) > MOST_BYTES:
            raise _too_large(number)
        if (line := line.removeprefix(codecs.BOM_UTF8)) and not line.isspace():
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
    """The JSON values in `data`, which starts on line `number`."""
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
        for request in document if isinstance(document, list) else [document]:
            try:
                yield _spans(request)
            except Unreadable as error:
                yield Unreadable(f"line {line}: {error}")


def _spans(request: object) -> list[Span]:
    if not isinstance(request, dict):
        raise Unreadable("not OTLP traces: expected an object with resourceSpans")
    if request and "resourceSpans" not in request:
        found = listing([repr(key[:40]) for key in request], 3)
        raise Unreadable(f"not OTLP traces: expected resourceSpans, and found {found}")
    return json_request.decode(request)
