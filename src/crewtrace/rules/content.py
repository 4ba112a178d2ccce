"""Reads recorded text and JSON in SQL, and tracks which parts are missing, and why."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from crewtrace.conventions import CUT_MARK
from crewtrace.errors import CrewtraceError
from crewtrace.rules import missing_data, normalise
from crewtrace.rules.derived_table import DerivedTable
from crewtrace.store.sql_text import literal

MOST_DEPTH = 8
CUT = literal(CUT_MARK.lstrip("…"))  # JSON may have the ellipsis escaped
_CUT_MARK = r"(…|\\u2026)\[cut\]"
_MARKS = rf"{_CUT_MARK}|\[REDACTED(:[0-9a-f]{{8}})?\]|__REDACTED__"
_UNKNOWN = "\u3164"  # a letter that no text has, so that half a word never passes for a whole one
_NOT_A_MAPPING = (
    " cannot be read, as it would lie in a list or in text, and not in a mapping. "
    "Name an item, as in `items.0.id`, or use `contains`"
)


def redacted(text: str) -> str:
    return f"coalesce(contains({text}, '[REDACTED') OR contains({text}, '__REDACTED__'), FALSE)"


def withheld(text: str) -> str:
    """Give SQL for whether a placeholder stands for the whole value. The store calls that cut."""
    return rf"regexp_matches({text}, '(?i)^[\W_]*redacted[\W_]*$')"


def exact_pattern(text: str) -> str:
    return "".join(rf"\x{{{ord(each):x}}}" for each in text)


def _pointer(keys: Sequence[str]) -> str:
    return literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys) or "$")


def key_spellings(key: str) -> list[str]:
    """Give the ways in which JSON may spell a key that reads like this one."""
    plain = normalise.folded(key)
    decomposed = unicodedata.normalize("NFD", plain)
    return list(dict.fromkeys([key, plain, decomposed, plain.replace("'", "\u2019")]))


@dataclass(frozen=True)
class Content:
    """One value in each row of `table`."""

    table: DerivedTable
    text: str  # NULL when there is no such value, or it is JSON's null
    json: str  # NULL when there is no such value, or it is not JSON
    cut: str  # true when some or all of it was left out
    is_banned: bool = False  # see `Scope.is_banning`
    has_fields: bool = False  # it ought to be a mapping, as arguments ought
    depth: int = 0
    root: Content | None = None  # of a field: the recorded value that holds it
    out_of_reach: str = "FALSE"  # of a banned field: it may be there, where no path leads

    @classmethod
    def of_text(
        cls, table: DerivedTable, column: str, cut: str, is_banned: bool = False
    ) -> Content:
        json = table.column(f"CASE WHEN json_valid({column}) THEN {column} END")
        return cls(table, column, json, f"({column} IS NULL OR {cut})", is_banned)

    @classmethod
    def of_arguments(cls, calls: DerivedTable, is_banned: bool = False) -> Content:
        cut = "(arguments_digest IS NULL)"
        return cls(calls, "arguments", "arguments", cut, is_banned, has_fields=True)

    @classmethod
    def of_result(cls, calls: DerivedTable, is_banned: bool = False) -> Content:
        return cls.of_text(calls, "output", "output_cut", is_banned)

    def field(self, path: str) -> Content:
        """Go down to a field. `customer.cards.0` is three levels, unless a key is spelt just so."""
        if self.depth == MOST_DEPTH:
            raise CrewtraceError(
                f"fields are nested over {MOST_DEPTH} deep. Name the path in one key, as in a.b.c"
            )
        column, keys = self.table.column, path.split(".")
        ways = (way for each in key_spellings(path) for way in ([each], each.split(".")))
        value = column(self._at(*ways))
        above = self._at(*(keys[:n] for n in reversed(range(len(keys)))))
        deepest = f"coalesce({above}, to_json({self.text}))"
        # Redaction may have replaced a whole mapping on the way down, or broken the JSON.
        hidden = f"starts_with({deepest}, '\"') AND {redacted(deepest)}"
        out_of_reach = "FALSE"
        if self.is_banned:
            out_of_reach = column(
                f"CASE WHEN {value} IS NULL THEN {self._may_hold(keys, deepest)} ELSE FALSE END"
            )
        is_whole = f"contains({self.text}, {CUT}) AND NOT contains({value}, {CUT})"
        cut = column(
            f"CASE WHEN {value} IS NULL THEN {self.cut} OR ({hidden}) OR {out_of_reach} "
            f"WHEN {self.cut} THEN NOT ({is_whole}) ELSE FALSE END"
        )
        return replace(
            self,
            text=column(f"json_extract_string({value}, '$')"),
            json=value,
            cut=cut,
            has_fields=False,
            depth=self.depth + 1,
            root=self.root or self,
            out_of_reach=out_of_reach,
        )

    def _at(self, *paths: Sequence[str]) -> str:
        """Give the first path that exists."""
        pointers = list(dict.fromkeys(map(_pointer, paths)))
        if len(pointers) == 1:
            return f"json_extract({self.json}, {pointers[0]})"
        return f"list_any_value(json_extract({self.json}, [{', '.join(pointers)}]))"

    def _may_hold(self, keys: Sequence[str], deepest: str) -> str:
        """Give SQL for whether the path ends in text or a list that names the field."""
        tests = [self.out_of_reach]
        if names := [key for key in keys if not re.fullmatch("[0-9]*", key)]:
            named = rf"""(?s)^["\[].*{exact_pattern(names[-1])}[\\"']*\s*[:=]"""
            tests.append(f"regexp_matches({deepest}, {literal(named)})")
            if self.has_fields and keys[0] == names[0]:
                tests.append(rf"""regexp_matches({self.json}, '^\s*("[^"]|\[\s*[^\]\s])')""")
        return f"coalesce({' OR '.join(tests)}, FALSE)"

    @property
    def lost(self) -> str:
        """SQL for whether what was recorded may differ from what happened."""
        return self.table.column(f"({self.cut} OR {redacted(self.text)})")

    def why_lost(self, label: str) -> str:
        """Give SQL for the reason, and its remedy, where `lost` is true."""
        root = self.root or self
        is_cut = f"{root.cut} AND {self.cut} AND NOT {withheld(root.text)}"
        return (
            f"{literal(label)} || CASE "
            f"WHEN {root.text} IS NULL THEN {literal(missing_data.UNRECORDED)} "
            f"WHEN {is_cut} THEN {literal(missing_data.CUT)} "
            f"WHEN {self.out_of_reach} AND NOT {root.cut} THEN {literal(_NOT_A_MAPPING)} "
            f"ELSE {literal(missing_data.REDACTED)} END"
        )

    @cached_property
    def forms(self) -> normalise.Forms:
        """The text without the marks of cutting and redaction, which the crew never wrote."""
        return self._forms_without(_MARKS, _UNKNOWN, self.lost)

    @property
    def uncut(self) -> str:
        """The text as a reader sees it, in which a redacted secret is a word."""
        return self._forms_without(_CUT_MARK, "", self.cut).read

    def _forms_without(self, marks: str, instead: str, is_marked: str) -> normalise.Forms:
        unmarked = f"regexp_replace({self.text}, '{marks}', '{instead}', 'g')"
        text = self.table.column(f"CASE WHEN {is_marked} THEN {unmarked} ELSE {self.text} END")
        return normalise.forms(self.table, text)

    @property
    def type(self) -> str:
        return f"json_type({self.json})"

    @property
    def shown(self) -> str:
        """The value as JSON, for a message."""
        return f"coalesce({self.json}, to_json({self.text}))"

    @property
    def is_something(self) -> str:
        """SQL for whether the value is not missing, null or empty."""
        return f"coalesce({self.text} NOT IN ('', '[]', '{{}}'), FALSE)"

    @property
    def is_collection(self) -> str:
        """SQL for whether it is a list or mapping with something in it, or the JSON of one."""
        if not self.depth:  # a whole output or result is text, whatever it spells
            return "FALSE"
        is_one = rf"regexp_matches({self.json}, '^[\[{{][^\]}}]')"
        spells_one = rf"""regexp_matches({self.text}, '^\s*[\[{{]\s*["'']')"""
        return self.table.column(f"coalesce({is_one} OR {spells_one}, FALSE)")

    @property
    def key(self) -> str:
        """Text that is the same for 7, 7.0 and "7", and for lookalikes. NULL if it is lost."""
        whole = rf"regexp_replace({self.text}, '^(-?\d+)\.0$', '\1')"
        comparable = self.table.column(
            f"CASE WHEN {self.lost} THEN NULL WHEN ends_with({self.text}, '.0') THEN {whole} "
            f"ELSE {self.text} END"
        )
        return normalise.forms(self.table, comparable).read

    def exactly(self, test: str) -> str:
        """Wrap a test that needs the whole value, so that it is NULL if any is lost."""
        return f"CASE WHEN NOT {self.lost} THEN coalesce({test}, FALSE) END"

    def somewhere(self, test: str) -> str:
        """Wrap a test that any part of the value can satisfy, so that it is NULL only if unmet."""
        return f"CASE WHEN {test} THEN TRUE WHEN NOT {self.lost} THEN FALSE END"
