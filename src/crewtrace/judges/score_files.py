"""Reads rows of scores from CSV or JSON Lines, as spreadsheets and people save them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from crewtrace import table_file, text_file
from crewtrace.errors import CrewtraceError
from crewtrace.yaml_file import normalise_key

_MOST_BYTES = 50 << 20
NEEDED = ("run", "name", "value")
_COLUMNS = {
    spelling: column
    for column, spellings in {
        "run": "run run_id runid",
        "name": "name score_name metric rubric",
        "value": "value score",
        "task": "task",
        "agent": "agent",
        "by": "by scorer reviewer",
        "reason": "reason comment note notes",
        "source": "source",
    }.items()
    for spelling in spellings.split()
}


class ScoreRow(NamedTuple):
    line: int
    fields: dict[str, str]  # only those that are filled in
    problem: str | None = None


def entries(path: Path) -> list[ScoreRow]:
    text = text_file.read(path, _MOST_BYTES)
    is_json = path.suffix.lower() in (".jsonl", ".ndjson") or text.lstrip().startswith(("{", "["))
    return list(_json_lines(text) if is_json else _table(text, path))


def _json_lines(text: str) -> Iterator[ScoreRow]:
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip() or line.startswith("#"):
            continue
        try:
            # Pairs keep a repeated key, and text keeps the digits of an id.
            pairs = json.loads(line, object_pairs_hook=tuple, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            pairs = None
        if not isinstance(pairs, tuple):
            yield ScoreRow(number, {}, "this is not a JSON object. Write one whole object a line")
        else:
            yield _entry(number, ((k, str(v)) for k, v in pairs if v is not None))


def _table(text: str, path: Path) -> Iterator[ScoreRow]:
    table = table_file.rows(text, _is_header)
    if not (table and _is_header(header := table[0].cells)):
        raise CrewtraceError(
            f"{path} has no header that names the columns {', '.join(NEEDED)}. Add one, with a row "
            "for each score under it; task, agent, by and reason are optional"
        )
    for line, cells in table[1:]:
        if not cells:
            yield ScoreRow(line, {}, table_file.UNREADABLE_ROW)
        elif any(cells[len(header) :]):
            problem = "there are more cells than columns. Quote text that has commas"
            yield ScoreRow(line, {}, problem)
        elif cells != header and not cells[0].startswith("#"):
            yield _entry(line, zip(header, cells, strict=False))


def _is_header(cells: Sequence[str]) -> bool:
    return set(NEEDED) <= {_COLUMNS.get(normalise_key(cell)) for cell in cells}


def _entry(line: int, cells: Iterable[tuple[str, str]]) -> ScoreRow:
    fields: dict[str, str] = {}
    for key, cell in cells:
        column, text = _COLUMNS.get(normalise_key(key)), cell.strip()
        if column and text and fields.setdefault(column, text) != text:
            return ScoreRow(line, {}, f"two columns give the {column}. Keep one")
    return ScoreRow(line, fields)
