"""Conditions on one value: an argument, a result, an output or a field of one."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import duckdb
from pydantic import AfterValidator, Field, model_validator

from crewtrace.rules import gaps, names, quantity
from crewtrace.rules.assertions.base import Check, Finding
from crewtrace.rules.assertions.wording import names_text, value_text
from crewtrace.rules.content import Content
from crewtrace.rules.fields import ONE_OR_LIST, Model, Names, Number, Text, Times
from crewtrace.rules.gaps import Gap
from crewtrace.rules.plan import SPAN_ORDER, Row, Runs
from crewtrace.rules.scope import Scope
from crewtrace.store.sql_text import literal
from crewtrace.store.user_query import parsed
from crewtrace.text import one_line, printable
from crewtrace.yaml_file import plain_key

_LONGEST_AS_PATTERN = 100  # RE2 is slow with a long one

# Given where a value may come from, and the value: SQL for whether it did.
Origins = Callable[[Sequence[str], Content], str]


@dataclass(frozen=True)
class Condition:
    """A three-valued test on one row, and the words for when it is FALSE."""

    holds: str
    say: Callable[[Any], str]
    evidence: str = "NULL"  # SQL for what `say` is given


def every(conditions: Iterable[Condition]) -> str:
    return "(" + (" AND ".join(f"({each.holds})" for each in conditions) or "TRUE") + ")"


def as_columns(conditions: Sequence[Condition]) -> str:
    """Select list that `complaints` reads back, with `holds` for all of them together."""
    own = (
        f"{c.holds} AS holds{n}, {c.evidence} AS evidence{n}, " for n, c in enumerate(conditions)
    )
    together = " AND ".join(f"holds{n}" for n in range(len(conditions))) or "TRUE"
    return f"{''.join(own)}{together} AS holds"


def column_names(conditions: Sequence[Condition]) -> str:
    return ", ".join(["holds", *(f"holds{n}, evidence{n}" for n in range(len(conditions)))])


def complaints(conditions: Sequence[Condition], row: Row) -> list[str]:
    return [
        c.say(row[f"evidence{n}"]) for n, c in enumerate(conditions) if row[f"holds{n}"] is False
    ]


def broken_and_unsure(scope: Scope, tested: str) -> tuple[str, str]:
    """Counts of each run's rows. Most hold, and are left out before anything is grouped."""
    others = f"(SELECT run_id, holds FROM {tested} WHERE NOT coalesce(holds, FALSE))"
    return scope.plan.count(others, "NOT holds"), scope.plan.count(others, "holds IS NULL")


def each_row(
    scope: Scope,
    source: str,
    conditions: Sequence[Condition],
    missing: Sequence[Gap],
    order: str = SPAN_ORDER,
) -> Check:
    """The conditions hold for every row of `source`. Each complaint follows the row's `label`."""
    tested = f"(SELECT run_id, {order}, label, {as_columns(conditions)} FROM {source})"
    broken, unsure = broken_and_unsure(scope, tested)

    def explain(runs: Runs) -> Iterator[Finding]:
        for row in runs.rows_in(tested, f"label, {column_names(conditions)}", "NOT holds", order):
            label = printable(row["label"][:80])
            for complaint in complaints(conditions, row):
                yield Finding(row["run_id"], row["span_id"], label + complaint)

    certain = f"{unsure} = 0 AND NOT {gaps.any_of(missing)}"
    holds = f"CASE WHEN {broken} > 0 THEN FALSE WHEN {certain} THEN TRUE END"
    return Check(holds, gaps.first_message(missing), explain)


def _valid_pattern(pattern: str) -> str:
    try:
        duckdb.cursor().execute("SELECT regexp_matches('', ?)", [pattern]).fetchall()
    except duckdb.Error as error:
        reason = one_line(str(error).partition(": ")[2])
        raise ValueError(
            f"not a valid pattern ({reason}). Patterns are RE2, which has no lookaround or "
            "backreferences: combine `matches` with `not`, or use `python`"
        ) from None
    return pattern


Texts = Annotated[tuple[Text, ...], ONE_OR_LIST]
Pattern = Annotated[Text, AfterValidator(_valid_pattern)]
Patterns = Annotated[tuple[Pattern, ...], ONE_OR_LIST]


class Value(Model):
    """A test on an argument, a result, an output or a field of one. Every key must hold.

    Text, a number or a boolean alone means `equals`. A [quantity](rules.md#quantities) means
    `number`, a list means `one_of` (or that very list), and a mapping of other keys means `fields`.
    A missing field equals `null` and nothing else. Cut or redacted text decides what it can: a
    match in the part that is left counts, and otherwise the test is undecided.

    ```yaml
    each_call: issue_refund
    args:
      amount: between 1 and 500
      currency: [USD, EUR]
      reason: {words: at least 3, excludes: lorem}
      customer.id: {from: [inputs, customer_lookup.id]}
      age_group: {equals: under 18}
    ```
    """

    equals: Any = Field(
        default=None,
        description="Exactly this. Spaces around text are ignored, and `7` equals `7.0` and `'7'`.",
    )
    one_of: tuple[Any, ...] = Field(default=(), min_length=1, description="Equal to any of these.")
    number: Number | None = Field(
        default=None, description="A number within these limits. Text such as `$1,200` counts."
    )
    contains: Texts = Field(default=(), description="Has all of these, in any letter case.")
    excludes: Texts = Field(default=(), description="Has none of these, in any letter case.")
    matches: Patterns = Field(
        default=(), description="Each of these RE2 patterns matches somewhere. `(?i)` ignores case."
    )
    words: Times | None = Field(
        default=None,
        description="How many words. A word has a letter or digit; a redacted secret is one word.",
    )
    fields: dict[str, Value] = Field(
        default_factory=dict,
        description="Values for the fields of JSON. `cards.0.id` goes down three levels.",
    )
    origins: Names = Field(
        default=(),
        alias="from",
        description="Under `args` only: it stands in the run's `inputs`, or in an earlier "
        "successful result of this tool, as a whole word or at a path (`tool.field`, "
        "`tool.items.*.id`). A list means any of them.",
    )

    @model_validator(mode="before")
    @classmethod
    def _not_empty(cls, value: Any) -> Any:
        if value in ({}, {"fields": {}}):
            raise ValueError("this asserts nothing. Give it a value, or remove it")
        return value

    @classmethod
    def from_shorthand(cls, value: object) -> object:
        if isinstance(value, dict):
            is_own = (
                plain_key(k) in cls.own_keys() or names.meant(k, cls.own_keys()) for k in value
            )
            return value if any(is_own) else {"fields": value}
        if isinstance(value, str) and quantity.is_bounds(value):
            return {"number": value}
        return {"one_of": [value, *value]} if isinstance(value, list) else {"equals": value}

    @property
    def has_origins(self) -> bool:
        return bool(self.origins) or any(field.has_origins for field in self.fields.values())

    def conditions(
        self, content: Content, label: str, came_from: Origins | None = None
    ) -> Iterator[Condition]:
        def expecting(holds: str, expected: str) -> Condition:
            return Condition(
                holds,
                lambda actual: f"{label} is {_shown(actual)}; expected {expected}",
                f"coalesce({content.json}, to_json({content.text}))",
            )

        if "equals" in self.model_fields_set:
            yield expecting(_equals(content, self.equals), value_text(self.equals))
        if self.one_of:
            choices = " OR ".join(f"({_equals(content, choice)})" for choice in self.one_of)
            is_shorthand = self.one_of[0] == list(self.one_of[1:])
            yield expecting(choices, f"one of {value_text(self.one_of[is_shorthand:], 100)}")
        if self.number:
            within = content.number_between(self.number.low, self.number.high)
            yield expecting(content.exactly(within), str(self.number))
        for text in self.contains:
            found, _ = _search(content, text)
            yield expecting(found, f"it to contain {value_text(text)}")
        for text in self.excludes:
            found, excerpt = _search(content, text)
            yield Condition(
                f"NOT ({found})",
                _says(f"{label} contains {value_text(text)}: ", lambda near: f"…{one_line(near)}…"),
                excerpt,
            )
        for pattern in self.matches:
            test = f"regexp_matches({content.searchable}, {literal(pattern)})"
            # What was cut off may undo a match that reaches for the end.
            reach = content.exactly if _reaches_the_end(pattern) else content.somewhere
            yield expecting(reach(test), f"it to match /{one_line(pattern)}/")
        if self.words:
            yield word_count(content, label, self.words)
        yield from field_conditions(
            self.fields, content, f"{label}." if label else "'s ", came_from
        )
        if self.origins and came_from:
            yield expecting(
                came_from(self.origins, content), f"a value from {names_text(self.origins)}"
            )


Value.model_rebuild()  # or every model that holds a Value would build its schema again


def without_origins(value: Value) -> Value:
    if value.has_origins:
        raise ValueError(
            "`from` works only on the `args` of `each_call`, `calls` and `never_calls`"
        )
    return value


PlainValue = Annotated[Value, AfterValidator(without_origins)]
Fields = Annotated[dict[str, Value], Field(min_length=1)]
PlainFields = Annotated[dict[str, PlainValue], Field(min_length=1)]


def field_conditions(
    fields: Mapping[str, Value],
    content: Content,
    prefix: str = "",
    came_from: Origins | None = None,
) -> Iterator[Condition]:
    for path, value in fields.items():
        yield from value.conditions(content.field(path), prefix + one_line(path), came_from)


def _reaches_the_end(pattern: str) -> bool:
    return bool({"$", r"\z"} & set(re.findall(r"\\.|\[[^\]]+]|\$", pattern)))


def _says(opening: str, rest: Callable[[Any], str]) -> Callable[[Any], str]:
    return lambda evidence: opening + rest(evidence)


def _shown(actual: str | None) -> str:
    return "missing" if actual is None else value_text(parsed(actual), 80)


def _search(content: Content, text: str) -> tuple[str, str]:
    """SQL for whether the text is there in any letter case, and for what stands around it."""
    if len(text) > _LONGEST_AS_PATTERN:
        position = f"strpos(lower({content.searchable}), lower({literal(text)}))"
        found = f"{position} > 0"
        onward = f"substr({content.searchable}, greatest({position} - 30, 1))"
    else:
        # Far quicker than `lower`. RE2 alone would not pair the Turkish İ with i.
        letters = "".join("[iİ]" if each in "iIİ" else rf"\x{{{ord(each):x}}}" for each in text)
        found = f"regexp_matches({content.searchable}, '(?i){letters}')"
        onward = f"regexp_extract({content.searchable}, '(?is).{{0,30}}{letters}.{{0,78}}', 0)"
    return content.somewhere(found), f"substr({onward}, 1, 78)"


def word_count(content: Content, label: str, limits: quantity.Bounds) -> Condition:
    # A word has a letter or digit in it, so Markdown's # and - are not words.
    words = rf"coalesce(len(regexp_extract_all({content.uncut}, '[\pL\pN][^\s\pZ]*')), 0)"
    most = f"CASE WHEN {content.cut} THEN {quantity.UNBOUNDED} ELSE {words} END"
    return Condition(
        limits.holds(words, most), lambda n: f"{label} has {n:,} words; expected {limits}", words
    )


def _equals(content: Content, wanted: object) -> str:
    if isinstance(wanted, dict | list):
        is_list = isinstance(wanted, list)
        items = enumerate(wanted) if isinstance(wanted, list) else wanted.items()
        size = (
            f"json_array_length({content.json})" if is_list else f"len(json_keys({content.json}))"
        )
        shape = f"{content.type} = '{'ARRAY' if is_list else 'OBJECT'}' AND {size} = {len(wanted)}"
        parts = (_equals(content.field(str(key)), item) for key, item in items)
        return " AND ".join(f"({part})" for part in (content.exactly(shape), *parts))
    if wanted is None:
        return content.exactly(f"{content.text} IS NULL")
    if isinstance(wanted, bool):
        return content.exactly(f"lower({content.text}) = '{str(wanted).lower()}'")
    if isinstance(wanted, int | float) and abs(wanted) < 2**53:
        return content.exactly(content.number_between(wanted, wanted))
    trimmed = rf"regexp_replace({content.text}, '^\s+|\s+$', '', 'g')"
    return content.exactly(f"{trimmed} = {literal(str(wanted).strip())}")
