"""Renders rows as aligned columns, as JSON and as CSV."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len, set_cell_size

from crewtrace.report.console import Line, Piece
from crewtrace.text import printable

GAP = "  "
_NARROWEST = 13  # a shortened run id, with its ellipsis, still names the run
_WIDEST_PADDING = 60


@dataclass(frozen=True)
class Column:
    title: str
    cells: Sequence[Piece]  # printable, on one line
    numeric: bool = False
    whole: bool = False  # never shortened

    @property
    def width(self) -> int:
        return max(cell_len(text) for text, _style in [(self.title, ""), *self.cells])


def fits(columns: Sequence[Column], margin: int, *, shortened: bool = False) -> bool:
    widths = [_narrowest(column) if shortened else column.width for column in columns]
    return _total(widths) <= margin


def table(columns: Sequence[Column], margin: int | None) -> Iterator[Line]:
    """Lay out columns. With a margin, the widest text is shortened to fit."""
    widths = [column.width for column in columns]
    if margin is None:
        widths = [min(width, _WIDEST_PADDING) for width in widths]
    else:
        _squeeze(widths, [_narrowest(column) for column in columns], margin)
    titles = tuple((column.title, "bold") for column in columns)
    for row in [titles, *zip(*(column.cells for column in columns), strict=True)]:
        line = []
        for column, width, (text, style) in zip(columns, widths, row, strict=True):
            shown = text if margin is None else clipped(text, width)
            padding = " " * (width - cell_len(shown))
            line.append(((padding + shown if column.numeric else shown + padding) + GAP, style))
        yield [*line[:-1], (line[-1][0].rstrip(), line[-1][1])]


def clipped(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1).rstrip() + "…"


def flat(text: str) -> str:
    """Put users' text on one line, in full."""
    return printable(" ".join(text.split()))


def json_array(objects: Iterable[Mapping[str, Any]]) -> str:
    """Format a JSON array, one object a line, in ASCII so that every encoding agrees."""
    lines = ",\n".join(" " + json.dumps(item, allow_nan=False) for item in objects)
    return f"[\n{lines}\n]\n" if lines else "[]\n"


def csv_text(names: Sequence[str], rows: Iterable[Sequence[str | None]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([names, *rows])
    return text.getvalue()


def _narrowest(column: Column) -> int:
    return column.width if column.numeric or column.whole else min(column.width, _NARROWEST)


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + len(GAP) * (len(widths) - 1)


def _squeeze(widths: list[int], narrowest: Sequence[int], margin: int) -> None:
    widths[:] = [
        max(min(width, margin), least) for width, least in zip(widths, narrowest, strict=True)
    ]
    while _total(widths) > margin:
        spare = [index for index, least in enumerate(narrowest) if widths[index] > least]
        if not spare:
            return
        widths[max(spare, key=widths.__getitem__)] -= 1
