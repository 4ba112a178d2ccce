"""Writes values as SQL text, for queries that are put together from parts."""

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


def is_among(ids: Iterable[str], column: str = "run_id") -> str:
    """Test a column against any number of hex ids. A long IN list is slow to plan."""
    if len(ids := sorted(ids)) == 1:  # the engine then reads the other columns of its rows only
        return f"{column} = {literal(ids[0])}"
    return f"{column} IN (SELECT unnest(string_split({literal(' '.join(ids))}, ' ')))"


def prefixes(most_characters: int | None, **columns: str) -> dict[str, str]:
    """Give an expression for the beginning of each column, or with no limit for all of it."""
    if most_characters is None:
        return columns
    return {name: f"substr({sql}, 1, {most_characters:d})" for name, sql in columns.items()}


def words_in(sql: str) -> frozenset[str]:
    """Give the words in some SQL, which include every column that it names."""
    return frozenset(re.findall(r"\w+", sql))
