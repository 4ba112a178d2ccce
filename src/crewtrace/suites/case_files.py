"""Reads cases from CSV or JSON Lines, as spreadsheets and people save them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crewtrace import table_file
from crewtrace.errors import CrewtraceError
from crewtrace.redaction import redact
from crewtrace.rules import names
from crewtrace.table_file import SEPARATORS, UNREADABLE_ROW
from crewtrace.text import count, one_line
from crewtrace.yaml_file import MOST_DEPTH, WrittenFloat, normalise_key

MOST_BYTES = 20 << 20
_CASE_KEYS = ("inputs", "expect", "requires", "only_tasks", "given", "tools", "timeout")
_NAMING = ("case", "case_name", "name")  # the first that a file has names its cases
_TOTALS = ("total", "totals", "grand_total", "sum")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?")
_LIKE_JSON = re.compile(r"""[\[{\s]+["'\u2018\u201c].*[]}]|\[[\w ]+(,[\w ]+)+]""", re.S)


@dataclass
class Row:
    line: int
    name: str | None = None  # None if the file has no column for it
    body: dict[str, Any] = field(default_factory=dict)  # as a case is written in a suite
    headings: tuple[str, ...] = ()  # the inputs that columns named
    problems: list[str] = field(default_factory=list)


def rows(path: Path) -> list[Row]:
    text = table_file.read_text(path, MOST_BYTES)
    is_json = text.lstrip().startswith("{") or path.suffix.lower().endswith(("json", "jsonl"))
    if is_json and text.lstrip().startswith("["):
        raise CrewtraceError(f"{path} is a JSON array. Write one object a line: `jq -c '.[]'`.")
    if found := list(_json_lines(text) if is_json else _table(text)):
        return found
    raise CrewtraceError(f"{path} holds no case. Write a header, and a row for each case under it.")


def _json_lines(text: str) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            value = _from_json(line)
            reason = "" if isinstance(value, dict) else "not an object"
        except ValueError as error:
            reason = _reason(error)
        if reason:
            yield Row(number, problems=[f"cannot read this ({reason}). Write one object a line"])
        elif problems := _heading_problems(list(value)):
            yield Row(number, problems=problems)
        else:
            yield _row(number, list(value.items()))


def _from_json(text: str) -> Any:
    """Parse JSON. Raises ValueError, also for what a suite file could not hold."""
    try:
        value = json.loads(text, object_pairs_hook=_once_each, parse_constant=_not_json)
        is_too_deep = _depth(value) > MOST_DEPTH
    except RecursionError:
        is_too_deep = True
    if is_too_deep:
        raise ValueError(f"it is nested over {MOST_DEPTH} deep")
    json.dumps(value, ensure_ascii=False).encode()  # half characters
    return value


def _reason(error: ValueError) -> str:
    return one_line(getattr(error, "msg", str(error)))


def _depth(value: object) -> int:
    items = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(_depth, items), default=0) if isinstance(items, list) else 0


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return mapping


def _not_json(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _table(text: str) -> Iterator[Row]:
    table = table_file.rows(text, _has_known_heading)
    if not table:
        return
    (first, header), *body = table
    if problems := _heading_problems(list(filter(None, header))) if header else [UNREADABLE_ROW]:
        yield Row(first, problems=problems)
        return
    for line, cells in body:
        unheaded = [c for n, c in enumerate(cells) if c and not "".join(header[n : n + 1])]
        lacking = len(
            [heading for heading in header[len(cells) :] if _path(heading)[0] == "inputs"]
        )
        if not cells:
            yield Row(line, problems=[UNREADABLE_ROW])
        elif unheaded:
            problem = f"'{one_line(redact(unheaded[0]), 30)}' has no heading"
            yield Row(line, problems=[f"{problem}. Quote text that has commas"])
        elif lacking and any(header[len(cells) :]):
            problem = f"this row has {count(len(cells), 'cell')}, and the header {len(header)}"
            yield Row(line, problems=[f"{problem}. Give every input, even an empty one"])
        elif line == body[-1][0] and normalise_key(cells[0].rstrip(":")) in _TOTALS and "" in cells:
            yield Row(line, problems=["this looks like a row of totals. Remove it, or rename it"])
        elif cells != header:
            yield _table_row(line, header, cells)


def _table_row(line: int, header: Sequence[str], cells: Sequence[str]) -> Row:
    try:
        pairs = [(h, _cell_value(h, c)) for h, c in zip(header, cells, strict=False) if h]
    except ValueError as error:
        return Row(line, problems=[str(error)])
    row = _row(line, pairs)
    if not row.problems and isinstance(inputs := row.body.get("inputs"), dict):
        row.headings = tuple(inputs)
    return row


def _has_known_heading(cells: Sequence[str]) -> bool:
    return any(
        normalise_key(cell.split(".")[0]) in (*_NAMING, *_CASE_KEYS)
        and set(cell).isdisjoint(SEPARATORS)
        for cell in cells
    )


def _path(heading: str) -> list[str]:
    """Find where a column's values go in a case. A heading with no known start names an input."""
    first, *rest = (part.strip() for part in heading.split("."))
    key = "inputs" if rest and normalise_key(first) == "input" else normalise_key(first)
    if key not in _CASE_KEYS:
        return ["name" if key in _NAMING else "inputs", heading.strip()]
    # A field of the state or of a tool's arguments may itself have dots.
    depth = 2 if key == "expect" and rest[:1] == ["state"] else 3
    return [key, *rest[: depth - 1], *filter(None, [".".join(rest[depth - 1 :])])]


def _heading_problems(headings: Sequence[str]) -> list[str]:
    """Refuse headings that were meant to assert something, and would quietly become inputs."""
    problems = []
    for heading in headings:
        first, shown = normalise_key(heading.split(".")[0]), one_line(heading, 40)
        is_input = _path(heading) == ["inputs", heading.strip()]
        if is_input and (
            "." in heading
            or first.startswith("expect")
            or names.closest_name(first, ("expect", "requires", "only_tasks"))
        ):
            problems.append(
                f"'{shown}' is not understood. Write an assertion as in `expect.output.contains`, "
                f"or an input as `inputs.{shown}`"
            )
    if len(set(map(normalise_key, headings))) < len(headings):
        problems.append("two columns have the same heading. Rename one")
    return problems


def _cell_value(heading: str, cell: str) -> Any:
    """Read a cell. Inputs stay text; other cells may hold JSON, such as a list, or be empty."""
    key, *rest = _path(heading)
    if key in ("inputs", "name") and rest:
        return cell
    if key == "expect" and (number := _NUMBER.fullmatch(cell)):
        fraction = WrittenFloat(cell)
        fraction.written = cell
        return fraction if number[2] else int(cell)
    if key == "expect" and cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if cell.startswith(("[", "{")) and not (key == "given" and rest):
        try:
            return _from_json(cell)
        except ValueError as error:
            # Taken as one text, a list of things to avoid would never be found.
            if key == "expect" and _LIKE_JSON.fullmatch(cell):
                raise ValueError(
                    f"{one_line(heading, 40)}: cannot read {one_line(cell, 40)} as JSON "
                    f'({_reason(error)}). Write a list as ["a", "b"], and such text as ["[a, b]"]'
                ) from None
    return cell or None


def _row(line: int, pairs: Sequence[tuple[str, Any]]) -> Row:
    row = Row(line)
    present = {normalise_key(heading) for heading, _ in pairs}
    naming = next((key for key in _NAMING if key in present), None)
    for heading, value in pairs:
        path = _path(heading)
        path = ["inputs", *path[1:]] if path[0] == "name" else path
        is_given = value is not None or (len(path) > 1 and path[0] == "inputs")
        if normalise_key(heading) == naming:
            row.name = "" if value is None else str(value)
        elif is_given and not _put(row.body, path, value):
            row.problems.append(f"'{one_line(heading, 40)}' is also given by another column")
    return row


def _put(body: dict[str, Any], path: Sequence[str], value: Any) -> bool:
    for step in path[:-1]:
        body = body.setdefault(step, {})
        if not isinstance(body, dict):
            return False
    if isinstance(value, dict) and isinstance(body.get(path[-1]), dict):
        return all(_put(body[path[-1]], [key], each) for key, each in value.items())
    return body.setdefault(path[-1], value) is value
