"""Reads cases from CSV, Excel, JSON or YAML, as people, promptfoo and DeepEval save them.

`records` reads a file's format, `columns` says what its headings mean, and `row` builds each case.
`promptfoo` and `deepeval` first take out the fields that are their own.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from crewtrace.errors import CrewtraceError
from crewtrace.rules.user_code import beside
from crewtrace.suites.case_files import columns, deepeval, promptfoo, records
from crewtrace.suites.case_files.columns import NAME, NAMING, PROMPTFOO, Columns, Meaning
from crewtrace.suites.case_files.records import Record, Records
from crewtrace.suites.case_files.row import Row
from crewtrace.suites.case_files.translation import Translation
from crewtrace.suites.suite import MOST_CASES
from crewtrace.table_file import HEADER_WITHIN
from crewtrace.text import count
from crewtrace.yaml_file import normalise_key

_WITH_SHEET = re.compile(r"(?i)(.+\.xls[xm])#(.+)")


class CaseFiles:
    """Reads the files of one suite, and keeps the warnings about them."""

    def __init__(self, mapped: Columns) -> None:
        self._columns = mapped
        self.warnings: list[str] = []

    def rows(self, named: str, folder: Path) -> list[Row]:
        file = self._read(named, folder)
        rows = self._rows(file, promptfoo.default_test(file))
        if found := list(islice(rows, MOST_CASES + 1)):
            return found
        shape = "Write a header, and a row for each case under it"
        raise CrewtraceError(f"{file.path} holds no case. {shape}.")

    def _read(self, named: str, folder: Path) -> Records:
        named = named.removeprefix("file://")
        name, sheet = match.groups() if (match := _WITH_SHEET.fullmatch(named)) else (named, None)
        may_be_header = self._columns.may_be_header
        file = records.read(beside(name, folder), sheet, columns.is_header, may_be_header)
        if file.header and not may_be_header(file.header.cells):
            for record in file.records[:HEADER_WITHIN]:
                if may_be_header(list(record.fields.values())):
                    self.warnings.append(
                        f"{file.path}:{record.line}: this row is read as a case. If it is the "
                        "header, remove the rows above it."
                    )
                    break
        if file.is_lines and len(file.records) == 1 and file.path.suffix.lower() == ".json":
            self.warnings.append(
                f"{file.path}: all of it is read as one case. {records.AS_A_LIST}."
            )
        return file

    def _rows(self, file: Records, defaults: Mapping[str, Any] | None) -> Iterator[Row]:
        is_promptfoo = defaults is not None or promptfoo.wrote(file)
        is_deepeval = not is_promptfoo and deepeval.wrote(file)
        headings = _Headings(file, self._columns, self.warnings, is_promptfoo)
        if file.header and len(set(map(normalise_key, file.headings))) < len(file.headings):
            problem = "two columns have the same heading. Rename one"
            yield Row(file.path, file.header.line, problems=[problem])
            return
        for record in file.records:
            row = Row(file.path, record.line, record.item)
            if record.reference and file.beside:
                named = self._read(record.reference, file.path.parent)
                yield from self._rows(replace(named, beside={}), defaults)
            elif record.reference:
                yield replace(row, problems=["name this file under the suite's `cases`"])
            elif record.problem:
                yield replace(row, problems=[record.problem])
            else:
                fields = dict(self._columns.opened(record.fields))
                if is_promptfoo or PROMPTFOO in map(self._columns.meaning, fields):
                    parts = promptfoo.translated(fields, defaults or {}, self._columns)
                elif is_deepeval:
                    parts = iter([deepeval.translated(fields, self._columns)])
                else:
                    parts = iter([Translation(fields)])
                for part in parts:
                    yield _row(file, record, part, headings, is_promptfoo or is_deepeval)
        yield from headings.refused


class _Headings:
    """Works out what each heading of a file means, and says once what is wrong with one."""

    def __init__(
        self, file: Records, mapped: Columns, warnings: list[str], is_promptfoo: bool
    ) -> None:
        self._file, self._columns, self._warnings = file, mapped, warnings
        self._is_promptfoo = is_promptfoo
        self._met: set[str] = set()
        self.refused: list[Row] = []

    def meanings(self, record: Record, headings: list[str]) -> dict[str, Meaning]:
        mapped = {h: meaning for h in headings if (meaning := self._columns.meaning(h))}
        free = {normalise_key(heading): heading for heading in headings if heading not in mapped}
        if NAME not in mapped.values() and not self._is_promptfoo:
            mapped |= dict.fromkeys([free[key] for key in NAMING if key in free][:1], NAME)
        return {heading: mapped.get(heading) or self._own(record, heading) for heading in headings}

    def of_variable(self, record: Record, name: str, has_rules: bool) -> Meaning:
        """Give the meaning of one of promptfoo's `vars`, which its assertions may refer to."""
        if meaning := self._columns.meaning(name):
            return meaning
        if not has_rules and name not in self._met and (warning := columns.warning(name)):
            self._met.add(name)
            self._warnings.append(f"{self._file.path}:{record.line}: {warning}.")
        return "inputs", name

    def _own(self, record: Record, heading: str) -> Meaning:
        keys = columns.CASE_KEYS if self._file.is_yaml else columns.TABLE_KEYS
        is_a_variable = self._is_promptfoo and "." not in heading  # such as `name` or `tools`
        if meaning := columns.spelt_out(heading, ["expect"] if is_a_variable else keys):
            return meaning
        line, problem = (self._file.header or record).line, columns.refusal(heading)
        if heading not in self._met:
            self._met.add(heading)
            if problem:
                self.refused.append(Row(self._file.path, line, problems=[problem]))
            elif warning := columns.warning(heading):
                self._warnings.append(f"{self._file.path}:{line}: {warning}.")
        return columns.IGNORE if problem else ("inputs", heading.strip())


def _row(
    file: Records, record: Record, part: Translation, headings: _Headings, is_foreign: bool
) -> Row:
    row = Row(file.path, record.line, record.item, may_repeat=is_foreign, problems=part.problems)
    lacking = [h for h in file.headings if h not in record.fields] if file.header else []
    lacking = [heading for heading in lacking if not heading.startswith("__")]
    meanings = headings.meanings(record, [*part.fields, *lacking])
    if file.header and any(meanings[heading][0] == "inputs" for heading in lacking):
        sizes = f"{count(len(record.fields), 'cell')}, and the header {len(file.headings)}"
        row.problems.append(f"this row has {sizes}. Give every input, even an empty one")
    if len(set(map(normalise_key, part.fields))) < len(part.fields):
        row.problems.append("two keys are the same but for their spelling. Rename one")
    for heading, value in part.fields.items():
        row.put(heading, meanings[heading], value, bool(file.header) and isinstance(value, str))
    for name, value in part.inputs.items():
        row.put(name, headings.of_variable(record, name, bool(part.rules)), value)
    row.body |= part.keys
    if part.rules:
        row.expect_too(part.rules)
    if isinstance(inputs := row.body.get("inputs"), dict):
        # Goldens that are written by hand have little but `input` to show whose they are.
        has_input = "input" in part.fields or "input" in part.inputs
        row.headings = tuple(key for key in inputs if file.header or (has_input and key == "input"))
    if is_foreign:
        row.name = row.name or part.name or (None if inputs else f"line {record.line}")
    return row
