"""Reads tables as spreadsheets and people save them: any usual separator, under any title."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from crewtrace.errors import CrewtraceError

SEPARATORS = ",;\t|"
UNREADABLE_ROW = "a quote is not closed, text follows it, or a cell is over 128 kB"
_HEADER_WITHIN = 20  # rows; a title or notes may come first

IsHeader = Callable[[Sequence[str]], bool]


class TableRow(NamedTuple):
    line: int  # its first
    cells: list[str]  # none if the row cannot be read


def read_text(path: Path, most_bytes: int) -> str:
    try:
        if path.stat().st_size > most_bytes:
            raise CrewtraceError(f"{path} is over {most_bytes >> 20} MB. Split it.")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise CrewtraceError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise CrewtraceError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None


def rows(text: str, is_header: IsHeader) -> list[TableRow]:
    """Give the header and the rows under it, without blank ones and notes.

    The separator is one that gives a header that `is_header` knows, or else the widest header.
    """

    def fitness(separator: str) -> tuple[bool, int]:
        top = list(islice(_rows(text, separator), _HEADER_WITHIN))
        header = top[_header_index(top, is_header)].cells if top else []
        return is_header(header), sum(map(bool, header))

    table = list(_rows(text, max(SEPARATORS, key=fitness)))
    return table[_header_index(table[:_HEADER_WITHIN], is_header) :]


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
        is_note = bool(cells) and cells[0].startswith(("# ", "sep=")) and not any(cells[1:])
        if any(cells) and not is_note:
            yield TableRow(line, cells)


def _header_index(top: Sequence[TableRow], is_header: IsHeader) -> int:
    known = (n for n, row in enumerate(top) if is_header(row.cells))
    wide = [n for n, row in enumerate(top) if sum(map(bool, row.cells)) > 1]
    # Rows of one cell above a table are its title, but a table of one column has no others.
    return next(known, wide[0] if len(wide) * 2 > len(top) else 0)
