"""Reads a sheet of an Excel workbook as rows of text."""

from __future__ import annotations

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from crewtrace.errors import CrewtraceError
from crewtrace.table_file import TableRow, has_content
from crewtrace.text import listing, one_line

SUFFIXES = (".xlsx", ".xlsm")
MOST_CELLS = 2_000_000  # empty ones count, and an empty row counts as one
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell\s[^>]*?ref="([A-Z]+\d+:[A-Z]+\d+)"')
_PLAIN_FORMAT = re.compile(r"(0+)(?:\.(0+))?")


def rows(path: Path, name: str | None, most_bytes: int) -> list[TableRow]:
    """Read the named sheet, or the only one that has anything in it."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions that it leaves out
            parts = (each for each in archive.infolist() if "/media/" not in each.filename)
            if sum(each.file_size for each in parts) > most_bytes:
                raise CrewtraceError(f"{path} is over {most_bytes >> 20} MB unpacked. Split it.")
            with (
                closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as values,
                closing(openpyxl.load_workbook(path, read_only=True)) as formulas,
            ):
                sheet = _chosen(path, values.worksheets, name)
                texts = _texts(path, sheet, formulas[sheet.title])
                _fill_merged(texts, archive.read(sheet._worksheet_path))
    except CrewtraceError:
        raise
    except FileNotFoundError as error:
        raise CrewtraceError(f"cannot read {path}: {error.strerror}.") from None
    except Exception as error:  # a damaged workbook raises errors of every kind
        raise CrewtraceError(
            f"cannot read {path} as a workbook ({one_line(str(error))}). "
            "Save it as .xlsx with no password, or as CSV UTF-8."
        ) from None
    width = max(map(len, texts.values()), default=0)
    if width * len(texts) > MOST_CELLS:
        raise _too_large(path)
    return [
        TableRow(line, cells + [""] * (width - len(cells)))
        for line, cells in texts.items()
        if has_content(cells)
    ]


def _chosen(path: Path, sheets: list[Any], name: str | None) -> Any:
    if name is None:
        shown = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        filled = [
            sheet
            for sheet in shown
            if any(cell.value is not None for row in _cells(path, sheet) for cell in row)
        ]
        found, problem = filled or shown[:1], "has several sheets"
    else:
        found = [sheet for sheet in sheets if sheet.title.strip().casefold() == name.casefold()]
        problem = f"has no sheet '{one_line(name)}'"
    if len(found) != 1:
        titles = [one_line(sheet.title) for sheet in found or sheets]
        raise CrewtraceError(
            f"{path} {problem}. Name one of {listing(titles, 10)}, as in "
            f"`cases: {path.name}#{titles[0]}`."
        )
    return found[0]


def _cells(path: Path, sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs state too few rows
    left = MOST_CELLS
    for row in sheet.iter_rows():
        if (left := left - len(row) - 1) < 0:
            raise _too_large(path)
        yield row


def _too_large(path: Path) -> CrewtraceError:
    return CrewtraceError(
        f"{path} has a sheet of over {MOST_CELLS:,} cells. Copy the cases into a new workbook."
    )


def _texts(path: Path, values: Any, formulas: Any) -> dict[int, list[str]]:
    texts = {}
    both = zip(_cells(path, values), _cells(path, formulas), strict=True)
    for line, (row, as_typed) in enumerate(both, start=1):
        for cell, typed in zip(row, as_typed, strict=True):
            if cell.data_type == "e":
                problem = f"holds the error {one_line(str(cell.value))}. Correct it"
            elif typed.data_type == "f" and cell.value is None and cell.data_type == "n":
                problem = "has a formula with no saved result. Open the file in Excel, and save it"
            else:
                continue
            raise CrewtraceError(f"{path}:{line}: cell {typed.coordinate} {problem}.")
        cells = list(map(_text, row))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            texts[line] = cells
    return texts


def _fill_merged(texts: dict[int, list[str]], xml: bytes) -> None:
    """Give a cell that spans rows to each of them, or all but the first would assert nothing."""
    from openpyxl.utils import range_boundaries

    last = max(texts, default=0)
    for merged in _MERGED.findall(xml):
        column, top, _, bottom = range_boundaries(merged.decode())
        if value := texts.get(top, [])[column - 1 : column]:
            for cells in filter(None, map(texts.get, range(top + 1, min(bottom, last) + 1))):
                cells += [""] * (column - len(cells))
                cells[column - 1] = value[0]


def _text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    match cell.value:
        case None:
            return ""
        case bool(truth):
            return str(truth).lower()
        case int(number) | float(number):
            return _number(number, cell.number_format or "")
        case datetime.datetime() as moment:
            return moment.isoformat(" ").removesuffix(" 00:00:00")
    return str(unescape(str(cell.value))).replace("\r\n", "\n").strip()


def _number(number: float, shown_as: str) -> str:
    """Write a number with the zeros and percent sign that the sheet shows, and never round it."""
    percent = "%" * shown_as.endswith("%")
    number *= 100 if percent else 1
    is_whole = abs(number) < 1e21 and number == int(number)
    text = str(int(number)) if is_whole else f"{number:.15g}"  # the digits that Excel keeps
    if (zeros := _PLAIN_FORMAT.fullmatch(shown_as.removesuffix("%"))) and "e" not in text:
        whole, _, fraction = text.partition(".")
        fraction = fraction.ljust(len(zeros[2] or ""), "0")
        text = whole.zfill(len(zeros[1])) + (fraction and f".{fraction}")
    return text + percent
