"""Rows of scores from CSV or JSON Lines, as spreadsheets and people save them."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from crewtrace.errors import CrewtraceError
from crewtrace.yaml_file import plain_key

_MOST_BYTES = 50 << 20
_HEADER_WITHIN = 20  # rows; a title or notes may come first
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
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise CrewtraceError(f"{path} is larger than {_MOST_BYTES >> 20} MB. Split it")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise CrewtraceError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise CrewtraceError(f"{path} is not UTF-8 text. Save it as CSV UTF-8") from None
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
    for delimiter in ",;\t|":
        rows = _rows(text, delimiter)
        for _, (_, header) in zip(range(_HEADER_WITHIN), rows, strict=False):
            if set(NEEDED) <= {_COLUMNS.get(plain_key(cell)) for cell in header or ()}:
                yield from _under(header or [], rows)
                return
    raise CrewtraceError(
        f"{path} has no header that names the columns {', '.join(NEEDED)}. Add one, with a row "
        "for each score under it; task, agent, by and reason are optional"
    )


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str] | None]]:
    """Each row with its first line; None for one that cannot be read."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        line = reader.line_num + 1
        try:
            yield line, next(reader)
        except StopIteration:
            return
        except csv.Error:
            yield line, None


def _under(header: list[str], rows: Iterable[tuple[int, list[str] | None]]) -> Iterator[ScoreRow]:
    for line, cells in rows:
        if cells is None:
            problem = "a quote is not closed, text follows it, or a cell is over 128 kB"
            yield ScoreRow(line, {}, problem)
        elif "".join(cells[len(header) :]).strip():
            yield ScoreRow(
                line, {}, "there are more cells than columns. Quote text that has commas"
            )
        elif "".join(cells).strip() and cells != header and not cells[0].startswith("#"):
            yield _entry(line, zip(header, cells, strict=False))


def _entry(line: int, cells: Iterable[tuple[str, str]]) -> ScoreRow:
    fields: dict[str, str] = {}
    for key, cell in cells:
        column, text = _COLUMNS.get(plain_key(key)), cell.strip()
        if column and text and fields.setdefault(column, text) != text:
            return ScoreRow(line, {}, f"two columns give the {column}. Keep one")
    return ScoreRow(line, fields)
