"""Recorded text and JSON as SQL, with an account of which parts are missing."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from crewtrace.conventions import CUT_MARK
from crewtrace.errors import CrewtraceError
from crewtrace.store.sql_text import literal

MOST_DEPTH = 8  # DuckDB is very slow to bind deeper expressions
CUT = literal(CUT_MARK.lstrip("…"))  # JSON may have the ellipsis escaped
_CUT_MARK = r"(…|\\u2026)\[cut\]"
_MARKS = rf"{_CUT_MARK}|\[REDACTED(:[0-9a-f]{{8}})?\]|__REDACTED__"
_LARGEST = sys.float_info.max
_UNKNOWN = "\u3164"  # a letter that no text has, so that half a word never passes for a whole one


def redacted(text: str) -> str:
    return f"coalesce(contains({text}, '[REDACTED') OR contains({text}, '__REDACTED__'), FALSE)"


def _pointer(keys: list[str]) -> str:
    return literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys) or "$")


@dataclass(frozen=True)
class Content:
    text: str  # NULL when there is no such value, or it is JSON's null
    json: str  # NULL when there is no such value, or it is not JSON
    cut: str  # true when some or all of it was left out
    depth: int = 0
    is_intact: str | None = None  # of a field: a quick proof that nothing around it was lost

    @classmethod
    def of_text(cls, column: str, cut: str) -> Content:
        return cls(
            column,
            f"CASE WHEN json_valid({column}) THEN {column} END",
            f"({column} IS NULL OR {cut})",
        )

    @classmethod
    def of_arguments(cls, call: str) -> Content:
        return cls(f"{call}.arguments", f"{call}.arguments", f"({call}.arguments_digest IS NULL)")

    @classmethod
    def of_result(cls, call: str) -> Content:
        return cls.of_text(f"{call}.output", f"{call}.output_cut")

    def field(self, path: str) -> Content:
        """`customer.cards.0` goes down three levels, unless a key is spelt just so."""
        if self.depth == MOST_DEPTH:
            raise CrewtraceError(
                f"fields are nested over {MOST_DEPTH} deep. Name the path in one key, as in a.b.c"
            )
        keys = path.split(".")
        value = self._at([path], keys) if "." in path else self._at(keys)
        text = f"json_extract_string({value}, '$')"
        if "." not in path:  # parsed once
            text = f"json_extract_string({self.json}, {_pointer(keys)})"
        whole = f"coalesce(contains({self.text}, {CUT}) AND NOT contains({value}, {CUT}), FALSE)"
        # Redaction may have replaced a whole mapping on the way down, or broken the JSON.
        above = self._at(*(keys[:n] for n in reversed(range(len(keys)))))
        deepest = f"coalesce({above}, to_json({self.text}))"
        hidden = f"starts_with({deepest}, '\"') AND {redacted(deepest)}"
        cut = f"({self.cut} AND NOT {whole}) OR ({value} IS NULL AND {hidden})"
        # In JSON, an escape may stand for a letter of the mark.
        unmarked = (f"NOT contains({self.text}, {literal(s)})" for s in ("REDACTED", r"\u00"))
        is_intact = self.is_intact or " AND ".join([f"NOT {self.cut}", *unmarked])
        return Content(text, value, f"({cut})", self.depth + 1, is_intact)

    def _at(self, *paths: list[str]) -> str:
        """The first path that exists. The JSON is named once, or nested fields would double it."""
        pointers = list(map(_pointer, paths))
        if len(pointers) == 1:
            return f"json_extract({self.json}, {pointers[0]})"
        return f"list_any_value(json_extract({self.json}, [{', '.join(pointers)}]))"

    @property
    def lost(self) -> str:
        """True when what was recorded may differ from what happened."""
        lost = f"({self.cut} OR {redacted(self.text)})"
        return f"CASE WHEN {self.is_intact} THEN FALSE ELSE {lost} END" if self.is_intact else lost

    @property
    def whole_text(self) -> str:
        return f"(CASE WHEN NOT {self.lost} THEN {self.text} END)"

    @property
    def searchable(self) -> str:
        """The text without the marks of cutting and redaction, which the crew never wrote."""
        unmarked = f"regexp_replace({self.text}, '{_MARKS}', '{_UNKNOWN}', 'g')"
        return f"CASE WHEN {self.lost} THEN {unmarked} ELSE {self.text} END"

    @property
    def uncut(self) -> str:
        unmarked = f"regexp_replace({self.text}, '{_CUT_MARK}', '', 'g')"
        return f"CASE WHEN {self.cut} THEN {unmarked} ELSE {self.text} END"

    @property
    def type(self) -> str:
        return f"json_type({self.json})"

    @property
    def comparable(self) -> str:
        """Text that is the same for 7, 7.0 and "7"."""
        whole = rf"regexp_replace({self.text}, '\.0$', '')"
        is_whole = f"ends_with({self.text}, '.0') AND {self.type} = 'DOUBLE'"
        return f"CASE WHEN {is_whole} THEN {whole} ELSE {self.text} END"

    def same_as(self, other: Content) -> str:
        """Most are spelt alike, and each mention of a field parses its JSON again."""
        alike = f"{self.comparable} = {other.comparable}"
        return f"CASE WHEN {self.text} = {other.text} THEN TRUE ELSE {alike} END"

    def number_between(self, low: float, high: float) -> str:
        """Models often send numbers as text, such as "$1,200". NaN and infinity are no numbers."""
        digits = rf"regexp_replace({self.text}, '^\$|,(\d\d\d)', '\1', 'g')"
        number = f"coalesce(TRY_CAST({self.text} AS DOUBLE), TRY_CAST({digits} AS DOUBLE))"
        return f"{number} BETWEEN {max(low, -_LARGEST):.17e} AND {min(high, _LARGEST):.17e}"

    def exactly(self, test: str) -> str:
        """A test that needs the whole value."""
        return f"CASE WHEN NOT {self.lost} THEN coalesce({test}, FALSE) END"

    def somewhere(self, test: str) -> str:
        """A test that any part of the value can satisfy."""
        return f"CASE WHEN {test} THEN TRUE WHEN NOT {self.lost} THEN FALSE END"
