"""Renders a query's result as a table, or a record at a time when a table cannot fit."""

from __future__ import annotations

from collections.abc import Iterator

from rich.cells import cell_len

from crewtrace.report.console import Line, Piece
from crewtrace.report.table import GAP, Column, clipped, fits, flat, table
from crewtrace.store.user_query import QueryResult
from crewtrace.text import printable

_NULL = ("NULL", "dim")


def query_table(result: QueryResult, margin: int | None) -> Iterator[Line]:
    columns = [
        Column(flat(name), [_cell(row[index]) for row in result.rows], result.numeric[index])
        for index, name in enumerate(result.names)
    ]
    if len(result.rows) == 1:
        several_lines = any("\n" in (value or "") for value in result.rows[0])
        if several_lines or (margin and not fits(columns, margin)):
            return _whole_record(result)
    if margin and result.rows and not fits(columns, margin, shortened=True):
        return _records(columns, margin)
    return table(columns, margin)


def _cell(value: str | None) -> Piece:
    return _NULL if value is None else (flat(value), "")


def _records(columns: list[Column], margin: int) -> Iterator[Line]:
    width = min(max(cell_len(column.title) for column in columns), margin // 2)
    for number, row in enumerate(zip(*(column.cells for column in columns), strict=True)):
        if number:
            yield []
        for column, (text, style) in zip(columns, row, strict=True):
            title = clipped(column.title, width).ljust(width) + GAP
            yield [(title, "bold"), (clipped(text, margin - len(title)), style)]


def _whole_record(result: QueryResult) -> Iterator[Line]:
    titles = [flat(name) for name in result.names]
    width = max(map(len, titles))
    for title, value in zip(titles, result.rows[0], strict=True):
        lines = [_NULL] if value is None else [(printable(t), "") for t in value.splitlines()]
        for number, line in enumerate(lines or [("", "")]):
            yield [(("" if number else title).ljust(width) + GAP, "bold"), line]
