"""Reads a file of cases into records, whatever its format and its headings."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crewtrace import table_file, text_file
from crewtrace.errors import CrewtraceError
from crewtrace.redaction import redact
from crewtrace.suites.case_files import workbook
from crewtrace.table_file import UNREADABLE_ROW, IsHeader, TableRow
from crewtrace.text import listing, one_line
from crewtrace.yaml_file import MOST_DEPTH, Location, YamlFile, normalise_key, raise_problems

MOST_BYTES = 20 << 20
AS_A_LIST = "List the cases in an array, alone or under `cases`"
_LISTS = ("cases", "tests", "goldens")
_TOTALS = ("total", "totals", "grand_total", "sum")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_FILE = re.compile(r"file://.+|\S+\.(?:csv|jsonl?|ya?ml|xlsx)")
_NO_OBJECT = "expected a case's keys here"


@dataclass
class Record:
    line: int
    fields: dict[str, Any] = field(default_factory=dict)
    problem: str = ""
    item: str = ""  # where a line holds several
    reference: str = ""  # another file, which stands in a list in place of a case


@dataclass
class Records:
    path: Path
    records: list[Record]
    header: TableRow | None = None  # of a table, whose values are all text
    is_yaml: bool = False
    is_lines: bool = False
    beside: dict[str, Any] = field(default_factory=dict)  # what a document holds besides its list

    @property
    def headings(self) -> list[str]:
        if self.header:
            return list(filter(None, self.header.cells))
        return list(dict.fromkeys(key for record in self.records for key in record.fields))


def read(path: Path, sheet: str | None, is_header: IsHeader, may_be_header: IsHeader) -> Records:
    suffix = path.suffix.lower()
    if suffix in workbook.SUFFIXES:
        cells = workbook.rows(path, sheet, MOST_BYTES)
        return _table(path, table_file.from_header(cells, is_header, may_be_header))
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise CrewtraceError(f"cannot read {path}. Save it as .xlsx, or as CSV UTF-8.")
    if suffix in (".yaml", ".yml"):
        return _yaml(path)
    text = text_file.read(path, MOST_BYTES)
    if re.match(r"\s*(\[\s*)?\{", text) or suffix.endswith(("json", "jsonl")):
        return _json(path, text)
    return _table(path, table_file.rows(text, is_header, may_be_header))


def from_json(text: str) -> Any:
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


def reason(error: ValueError) -> str:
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


def _table(path: Path, table: Sequence[TableRow]) -> Records:
    if not table:
        return Records(path, [])
    header, *body = table
    if not header.cells:
        return Records(path, [Record(header.line, problem=UNREADABLE_ROW)])
    found = [
        Record(
            line,
            {heading: cell for heading, cell in zip(header.cells, cells, strict=False) if heading},
            _row_problem(header.cells, cells, is_last=line == body[-1].line),
        )
        for line, cells in body
        if cells != header.cells
    ]
    return Records(path, found, header)


def _row_problem(header: Sequence[str], cells: Sequence[str], is_last: bool) -> str:
    if not cells:
        return UNREADABLE_ROW
    if unheaded := [c for n, c in enumerate(cells) if c and not "".join(header[n : n + 1])]:
        return f"'{one_line(redact(unheaded[0]), 30)}' has no heading. Quote text that has commas"
    if is_last and normalise_key(cells[0].rstrip(":")) in _TOTALS and "" in cells:
        return "this looks like a row of totals. Remove it, or rename it"
    return ""


def _json(path: Path, text: str) -> Records:
    """Read one document, such as an array, or else an object on each line."""
    first_line = text.lstrip().partition("\n")[0].rstrip()
    is_json = path.suffix.lower() == ".json"
    is_document = first_line[:1] == "[" or first_line == "{" or (is_json and first_line[:1] != "{")
    try:
        data = from_json(text)
    except ValueError as error:
        if is_document:
            line = f":{error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            raise CrewtraceError(f"{path}{line}: not valid JSON: {reason(error)}.") from None
        data = None
    if isinstance(data, list):
        return Records(path, _items(data, text, text.index("[") + 1))
    if isinstance(data, dict) and (is_document or is_json):
        if key := _list_key(data):
            opening = re.search(rf"{re.escape(json.dumps(key))}\s*:\s*\[", text)
            items = _items(data.pop(key), text, opening.end() if opening else 0)
            return Records(path, items, beside=data)
        if _is_reference(tests := data.get("tests")) and "prompts" in data:  # a promptfooconfig
            return Records(path, [_record(1, tests)], beside=data)
        if is_document:
            keys = listing([f"'{one_line(key, 40)}'" for key in data], 6)
            raise CrewtraceError(f"{path} is one object, with {keys or 'no keys'}. {AS_A_LIST}.")
    return Records(path, list(_json_lines(text)), is_lines=True)


def _list_key(data: dict[str, Any]) -> str | None:
    """Find the key under which a document lists its cases."""
    return next(
        (
            key
            for key, value in data.items()
            if normalise_key(key) in _LISTS
            and isinstance(value, list)
            and all(isinstance(each, dict) or _is_reference(each) for each in value)
        ),
        None,
    )


def _is_reference(value: object) -> bool:
    return isinstance(value, str) and bool(_FILE.fullmatch(value))


def _record(line: int, value: object) -> Record:
    if isinstance(value, dict):
        return Record(line, value)
    if _is_reference(value):
        return Record(line, reference=str(value))
    return Record(line, problem=_NO_OBJECT)


def _items(items: list[Any], text: str, position: int) -> list[Record]:
    """Make records of an array that opens at `position`, walking its text for their lines."""
    found, line, counted, decoder = [], 1, 0, json.JSONDecoder()
    for item in items:
        gap = _BETWEEN_ITEMS.match(text, position)
        position = gap.end() if gap else position
        line, counted = line + text.count("\n", counted, position), position
        found.append(_record(line, item))
        with suppress(ValueError):
            position = decoder.raw_decode(text, position)[1]
    if len({each.line for each in found}) < len(found):
        for number, each in enumerate(found, start=1):
            each.item = f": item {number}"
    return found


def _json_lines(text: str) -> Iterator[Record]:
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            value = from_json(line)
            why = "" if isinstance(value, dict) else "not an object"
        except ValueError as error:
            why = reason(error)
        if why:
            yield Record(number, problem=f"cannot read this ({why}). Write one object a line")
        else:
            yield Record(number, value)


def _yaml(path: Path) -> Records:
    """Read a list of cases, or their names with their keys, alone or under `cases` or `tests`."""
    file = YamlFile(path)
    raise_problems(file.problems)
    data, beside = file.data, {}
    under: Location = ()
    keys = data if isinstance(data, dict) else ()
    if key := next((key for key in keys if normalise_key(key) in _LISTS), None):
        data, beside, under = data.pop(key), data, (key,)
    if isinstance(data, dict) and data.keys().isdisjoint({"vars", "assert"}):
        found = [
            _record(file.line((*under, name)), _named(name, body)) for name, body in data.items()
        ]
    else:
        items = data if isinstance(data, list) else [] if data is None else [data]
        found = [_record(file.line((*under, n)), item) for n, item in enumerate(items)]
    return Records(path, found, is_yaml=True, beside=beside)


def _named(name: str, body: object) -> object:
    return {"case": name, **(body or {})} if isinstance(body, dict | None) else body
