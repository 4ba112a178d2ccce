"""Defines what is left of another tool's test once its own fields are put in crewtrace's terms."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

# A rule, as it is written under `expect`.
Expectation = dict[str, Any]


@dataclass
class Translation:
    fields: dict[str, Any]  # still to be read by their headings
    name: str = ""
    inputs: dict[str, Any] = field(default_factory=dict)  # unless `columns` says otherwise
    keys: dict[str, Any] = field(default_factory=dict)  # other keys of the case
    rules: list[Expectation] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def is_blank(value: object) -> bool:
    return value in (None, "", [], {})
