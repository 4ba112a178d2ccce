"""Defines a translated expression, and converts between kinds of value."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from crewtrace.errors import CrewtraceError
from crewtrace.text import one_line

TEXT, INT, FLOAT, BOOL, JSON, TIME, NULL = "text", "int", "float", "bool", "json", "time", "null"
STRUCT = "struct"  # held as JSON text, since a ClickHouse tuple cannot be NULL
LIST = "[]"  # follows the kind of the items
NUMBERS = (INT, FLOAT)
TYPES = {
    TEXT: "String",
    INT: "Int64",
    FLOAT: "Float64",
    BOOL: "UInt8",
    JSON: "String",
    STRUCT: "String",
    TIME: "DateTime64(6, 'UTC')",
    NULL: "Int32",
}

# ClickHouse reads 7.0 as 7, and refuses NaN, huge integers and trailing commas. So inside a JSON
# value those numbers are strings that begin with a mark, which Unicode keeps out of real text.
MARK = "\ufdd0"
_AWKWARD = r"\d\.0+\b|\d{19}|\d[eE]\+?\d{3}|,\s*[\]}]|[:,\[\s-](?i:nan|inf)|^(?i:nan|inf)"
_HUGE = (
    r"(?:-?\b[1-9]\d{19,}|-9(?:[3-9]\d|2[3-9])\d{16})(?:\.\d+)?(?:[eE][+-]?\d+)?"
    r"|-?\b\d+(?:\.\d+)?[eE]\+?(?:30[89]|3[1-9]\d|[4-9]\d\d|[1-9]\d{3,})"
)
_TOKENS = (
    r'("(?:[^"\\]|\\.)*"|\.\d+)|,\s*([\]}])'  # text and fractions are passed over
    rf"|(-?\b(?:0|[1-9]\d*)\.0)0*\b|({_HUGE}|-?\b(?i:nan|inf(?:inity)?))\b"
)
# The client looks for words such as INSERT INTO in a query's text, even between quotes.
_NOT_PLAIN = re.compile(rb"[^\w.,:|^$*+?()\[\]]")


class Untranslatable(CrewtraceError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{one_line(what, 200)} is not supported on a ClickHouse store, where it might give"
            " another answer than on DuckDB. docs/reference/clickhouse.md lists the SQL that is"
        )


@dataclass(frozen=True)
class Term:
    sql: str
    kind: str
    # A ClickHouse array cannot be NULL. Where DuckDB's list would be, it is empty and this is true.
    absent: str | None = None
    constant: str | int | tuple[Term, ...] | None = None

    @property
    def is_list(self) -> bool:
        return self.kind.endswith(LIST)

    @property
    def item_kind(self) -> str:
        if not self.is_list:
            raise Untranslatable(f"{self.kind} in place of a list")
        return self.kind.removesuffix(LIST)


def quoted(text: str) -> str:
    data = _NOT_PLAIN.sub(lambda byte: b"\\x%02X" % byte[0][0], text.encode(errors="replace"))
    return f"'{data.decode()}'"


def let(value: str, body: str) -> str:
    """Bind a value to `x` in `body`. Repeating it would double the query at every level."""
    return f"arrayMap(x -> {body}, [{value}])[1]"


def constant_text(term: Term) -> str:
    if not isinstance(term.constant, str):
        raise Untranslatable("an expression in place of a quoted path, pattern or option")
    return term.constant


def as_kind(term: Term, kind: str) -> str:
    """Convert a term as DuckDB does without being asked."""
    if term.kind == kind:
        return term.sql
    if kind.endswith(LIST):
        if term.kind in (NULL, NULL + LIST):
            return "[]" if term.kind == NULL else term.sql
        item = as_kind(Term("x", term.item_kind), kind.removesuffix(LIST))
        return f"arrayMap(x -> {item}, {term.sql})"
    if term.kind == NULL:
        return f"CAST(NULL AS Nullable({TYPES[kind]}))"
    if (term.kind, kind) == (INT, FLOAT):
        return f"toFloat64({term.sql})"
    if (term.kind, kind) == (BOOL, INT):
        return f"toInt64({term.sql})"
    if (term.kind, kind) == (JSON, TEXT):
        return f"replaceRegexpAll({term.sql}, {_MARKED}, {_UNMARKED})"
    if (term.kind, kind) == (TEXT, JSON):
        return let(term.sql, _MARKING)
    if kind == TIME and isinstance(term.constant, str):
        return f"fromUnixTimestamp64Micro(toInt64({_microseconds(term.constant)}), 'UTC')"
    raise Untranslatable(f"{term.kind} in place of {kind}, with no CAST,")


_MARKED, _UNMARKED = quoted(f'"{MARK}([^"]*)"'), quoted(r"\1")
_MARKING = "if(match(x, {}), replaceAll(replaceRegexpAll(x, {}, {}), {}, ''), x)".format(
    *map(quoted, (_AWKWARD, _TOKENS, rf'\1\2"{MARK}\3\4"', f'"{MARK}"'))
)


def unmarked(json: str) -> str:
    return re.sub(f'"{MARK}([^"]*)"', r"\1", json)


def _microseconds(moment: str) -> int:
    import duckdb

    with duckdb.connect() as connection:
        [(since_epoch,)] = connection.execute("SELECT epoch_us(?::TIMESTAMP)", [moment]).fetchall()
    return int(since_epoch)


def common_kind(kinds: Sequence[str]) -> str:
    known = set(kinds) - {NULL}
    if known and all(kind.endswith(LIST) for kind in known):
        return common_kind([kind.removesuffix(LIST) for kind in known]) + LIST
    if len(known) <= 1:
        return known.pop() if known else NULL
    for wide, narrow in ((FLOAT, INT), (INT, BOOL), (TEXT, JSON), (TIME, TEXT)):
        if known == {wide, narrow}:
            return wide
    raise Untranslatable(f"mixing {' and '.join(sorted(known))}, with no CAST,")


def alike(terms: Sequence[Term]) -> tuple[list[str], str]:
    """Convert the terms to one kind, and give that kind too."""
    kind = common_kind([term.kind for term in terms])
    return [as_kind(term, kind) for term in terms], kind


def texts(*terms: Term) -> list[str]:
    return [as_kind(term, TEXT) for term in terms]


def number(term: Term) -> Term:
    if term.kind in NUMBERS:
        return term
    return Term(as_kind(term, INT), INT)
