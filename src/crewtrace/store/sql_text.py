"""Values as SQL text, for queries that are put together from parts."""

from __future__ import annotations

import re
from collections.abc import Iterable


def literal(value: str | float | bool | None) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, str):
        # A NUL would end the statement early.
        parts = ("'" + part.replace("'", "''") + "'" for part in value.split("\0"))
        text = " || chr(0) || ".join(parts)
        return f"({text})" if "\0" in value else text
    return repr(value)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def is_in(column: str, values: Iterable[str]) -> str:
    listed = ", ".join(map(literal, sorted(values)))
    return f"{column} IN ({listed})" if listed else "FALSE"


def is_among(run_ids: Iterable[str]) -> str:
    """Test `run_id` against any number of ids. A long IN list is slow to plan."""
    return f"run_id IN (SELECT unnest(string_split({literal(' '.join(sorted(run_ids)))}, ' ')))"


def words_in(sql: str) -> frozenset[str]:
    """They include every column that it names."""
    return frozenset(re.findall(r"\w+", sql))
