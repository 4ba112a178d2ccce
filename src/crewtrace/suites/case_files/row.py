"""Builds a case from the fields of one record."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crewtrace.suites.case_files import records
from crewtrace.suites.case_files.columns import IGNORE, NAME, Meaning
from crewtrace.text import one_line
from crewtrace.yaml_file import WrittenFloat, normalise_key

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?")
_LIKE_JSON = re.compile(r"""[\[{\s]+["'\u2018\u201c].*[]}]|\[[\w ]+(,[\w ]+)+]""", re.S)


@dataclass
class Row:
    path: Path
    line: int
    item: str = ""  # where a line holds several
    name: str | None = None  # None to name it after its inputs
    body: dict[str, Any] = field(default_factory=dict)  # as a case is written in a suite
    headings: tuple[str, ...] = ()  # the inputs that columns named
    may_repeat: bool = False  # its tool allows two cases of one name
    problems: list[str] = field(default_factory=list)

    def put(self, heading: str, meaning: Meaning, value: Any, is_cell: bool = False) -> None:
        """Put a field where it belongs. A cell is text, which may spell another kind of value."""
        is_input = meaning[0] == "inputs" and len(meaning) > 1
        if meaning == NAME:
            self.name = "" if value is None else str(value)
        elif meaning != IGNORE:
            try:
                value = _from_cell(meaning, value) if is_cell and not is_input else value
            except ValueError as error:
                self.problems.append(f"{one_line(heading, 40)}: {error}")
                return
            if _is_reference(meaning) and isinstance(value, dict | list):
                value = json.dumps(value, ensure_ascii=False)
            if (is_input or value is not None) and not _put(self.body, meaning, value):
                self.problems.append(f"'{one_line(heading, 40)}' is also given by another column")

    def expect_too(self, rules: list[dict[str, Any]]) -> None:
        """Add rules after those that `put` gave it."""
        own = self.body.get("expect", [])
        if every := [*(own if isinstance(own, list) else [own]), *rules]:
            self.body["expect"] = every


def _is_reference(meaning: Meaning) -> bool:
    return tuple(map(normalise_key, meaning)) == ("expect", "reference")


def _from_cell(meaning: Meaning, cell: str) -> Any:
    key, *rest = meaning
    if _is_reference(meaning) or (key == "given" and rest):
        return cell or None
    if key == "expect" and (number := _NUMBER.fullmatch(cell)):
        fraction = WrittenFloat(cell)
        fraction.written = cell
        return fraction if number[2] else int(cell)
    if key in ("expect", "real_tools") and cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if cell.startswith(("[", "{")):
        try:
            return records.from_json(cell)
        except ValueError as error:
            # Taken as one text, a list of things to avoid would never be found.
            if key == "expect" and _LIKE_JSON.fullmatch(cell):
                raise ValueError(
                    f"cannot read {one_line(cell, 40)} as JSON ({records.reason(error)}). "
                    'Write a list as ["a", "b"], and such text as ["[a, b]"]'
                ) from None
    return cell or None


def _put(body: dict[str, Any], path: Meaning, value: Any) -> bool:
    for step in path[:-1]:
        body = body.setdefault(step, {})
        if not isinstance(body, dict):
            return False
    if isinstance(value, dict) and isinstance(body.get(path[-1]), dict):
        return all(_put(body[path[-1]], (key,), each) for key, each in value.items())
    return body.setdefault(path[-1], value) is value
