"""Reads a CSV file with a row for each span, or for each of Langfuse's observations or scores."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice

from crewtrace.ingest.dialects.values import decoded
from crewtrace.ingest.formats import flat_spans
from crewtrace.ingest.formats.records import plain_name
from crewtrace.ingest.formats.shapes import Shapes
from crewtrace.model.span import Span, Unreadable
from crewtrace.table_file import HEADER_WITHIN, SEPARATORS

MOST_BYTES = 64 << 20  # of one cell

_IDS = frozenset({"id", "spanid", "contextspanid"})
_TIMES = frozenset(map(plain_name, flat_spans.START))
_NULLS = ("", "\\N", "null")


def recognises(head: bytes) -> bool:
    lines = head.decode("utf-8-sig", "replace").splitlines()[:HEADER_WITHIN]
    return not head.lstrip().startswith((b"{", b"[")) and any(map(_separator, lines))


def _separator(line: str) -> str | None:
    """Give the separator that makes this line a header with an id and a time, if any does."""
    for separator in SEPARATORS:
        headings = {plain_name(cell.strip(' "\r\n')) for cell in line[:50_000].split(separator)}
        if headings & _IDS and headings & _TIMES:
            return separator
    return None


def read(stream: io.BufferedReader) -> Iterator[list[Span] | Unreadable]:
    text = io.TextIOWrapper(stream, "utf-8-sig", newline="")
    lines = iter(lambda: text.readline(MOST_BYTES), "")
    usual_limit = csv.field_size_limit(MOST_BYTES)
    number, shapes = 1, Shapes()
    try:
        for above, line in enumerate(islice(lines, HEADER_WITHIN)):
            if separator := _separator(line):
                rows = csv.reader(
                    chain([line], lines), delimiter=separator, skipinitialspace=True, strict=True
                )
                header = [heading.strip() for heading in next(rows)]
                number = above + 2
                for cells in rows:
                    if any(map(str.strip, cells)):
                        yield _spans(header, cells, number, shapes)
                    number = above + rows.line_num + 1
    except csv.Error as error:
        yield Unreadable(f"line {number}: not valid CSV ({error}), so the rest was not read")
    except UnicodeDecodeError:
        yield Unreadable("not UTF-8 text. Save it as CSV UTF-8")
    finally:
        csv.field_size_limit(usual_limit)


def _spans(
    header: list[str], cells: list[str], number: int, shapes: Shapes
) -> list[Span] | Unreadable:
    try:
        if len(cells) < len(header) or any(cells[len(header) :]):
            raise Unreadable(f"{len(cells)} cells under {len(header)} headings")
        # Langfuse writes each cell as JSON, so text has quotes of its own.
        values = (decoded(cell) if cell.startswith('"') else cell for cell in cells)
        row = zip(header, values, strict=False)
        return shapes.spans_in({name: value for name, value in row if value.strip() not in _NULLS})
    except Unreadable as error:
        return Unreadable(f"line {number}: {error}")
