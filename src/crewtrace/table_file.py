"""Reads tables as spreadsheets and people save them: any usual separator, under any title."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from statistics import median_low
from typing import NamedTuple

SEPARATORS = ",;\t|"
UNREADABLE_ROW = "a quote is not closed, text follows it, or a cell is over 128 kB"
HEADER_WITHIN = 20  # rows; a title or notes may come first
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d")
_NO_ROW = re.compile(r"# |sep=|```\w*\Z")

IsHeader = Callable[[Sequence[str]], bool]


class TableRow(NamedTuple):
    line: int  # its first
    cells: list[str]  # none if the row cannot be read


def rows(text: str, is_header: IsHeader, may_be_header: IsHeader | None = None) -> list[TableRow]:
    """Give the header and the rows under it, as `from_header` does.

    The separator is one that gives a known header, or else the widest header.
    """

    def fitness(separator: str) -> tuple[bool, int]:
        top = list(islice(_rows(text, separator), HEADER_WITHIN))
        header = next((row.cells for row in from_header(top, is_header, may_be_header)), [])
        return (may_be_header or is_header)(header), sum(map(bool, header))

    return from_header(_rows(text, max(SEPARATORS, key=fitness)), is_header, may_be_header)


def from_header(
    table: Iterable[TableRow], is_header: IsHeader, may_be_header: IsHeader | None = None
) -> list[TableRow]:
    """Leave out any title above the header.

    `may_be_header` also knows the headings that are ordinary words, which data may hold too. A row
    with one of those is the header only if no row above it could be.
    """
    table = list(table)
    top = table[:HEADER_WITHIN]
    known = next((n for n, row in enumerate(top) if (may_be_header or is_header)(row.cells)), None)
    if not top or (known is not None and is_header(top[known].cells)):
        return table[known:]
    wide = [n for n, row in enumerate(top) if sum(map(bool, row.cells)) > 1]
    # Rows of one cell above a table are its title, but a table of one column has no others.
    first = wide[0] if len(wide) * 2 > len(top) else 0
    usual = median_low(len(row.cells) for row in top)
    if known is None:
        headers = (n for n in wide if n >= first and not _is_label(top[n].cells))
        return table[next(headers, first) if first in wide and usual > 2 else first :]
    width = min(_width(top[known].cells), usual)
    above = ((n, top[n].cells) for n in range(first, known))
    return table[next((n for n, c in above if _width(c) >= width and not _is_label(c)), known) :]


def has_content(cells: Sequence[str]) -> bool:
    """Tell a row of a table from a blank one, a note or a Markdown fence."""
    return any(cells[1:]) or (any(cells) and not _NO_ROW.match(cells[0]))


def _width(cells: Sequence[str]) -> int:
    return max((n for n, cell in enumerate(cells, start=1) if cell), default=0)


def _is_label(cells: Sequence[str]) -> bool:
    """Tell whether a row is a line of a title block, such as `Exported:` beside a date."""
    filled = list(filter(None, cells))
    return len(filled) == 2 and bool(
        _DATE.search(filled[1]) or (filled[0].endswith(":") and not filled[1].endswith(":"))
    )


def _rows(text: str, separator: str) -> Iterator[TableRow]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        line = reader.line_num + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:
            yield TableRow(line, [])
            continue
        if has_content(cells):
            yield TableRow(line, cells)
