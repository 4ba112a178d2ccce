"""Defines conditions on one value: an argument, a result, an output or a field of one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import duckdb
from pydantic import AfterValidator, Field, model_validator

from crewtrace.rules import names, patterns, quantity
from crewtrace.rules.assertions import comparisons
from crewtrace.rules.assertions.conditions import Condition
from crewtrace.rules.assertions.messages import value_text
from crewtrace.rules.content import Content
from crewtrace.rules.field_names import Path
from crewtrace.rules.fields import ONE_OR_LIST, Model, Names, Number, Text, Times
from crewtrace.text import one_line
from crewtrace.yaml_file import normalise_key

# Given where a value may come from, the value and its label: the condition that it did.
Origins = Callable[[Sequence[str], Content, str], Condition]


def _valid_pattern(pattern: str) -> str:
    try:
        as_used = patterns.normalised(pattern)
        duckdb.cursor().execute("SELECT regexp_matches('', ?)", [as_used]).fetchall()
        duckdb.cursor().execute("SELECT " + patterns.found_in("'é'", as_used)).fetchall()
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

    Text, a number or a boolean alone means `equals`. A [quantity](reference/rules.md#quantities)
    means `number`, a list means `one_of` (or that very list), and a mapping of other keys means
    `fields`. A missing field equals `null` and nothing else. Cut or redacted text decides what it
    can: a match in the part that is left counts, and otherwise the test is undecided.

    Text is compared [as a reader sees it](reference/rules.md#text). A list where text is expected,
    or any other [value of the wrong kind](reference/rules.md#values-of-the-wrong-kind), meets no
    requirement and passes no ban.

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
        description="How many [words](reference/rules.md#words). A word has a letter or digit; "
        "a redacted secret is one word.",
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
                normalise_key(k) in cls.own_keys() or names.closest_name(k, cls.own_keys())
                for k in value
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
        if "equals" in self.model_fields_set:
            yield comparisons.is_one_of(content, label, [self.equals], value_text(self.equals))
        if self.one_of:
            is_shorthand = self.one_of[0] == list(self.one_of[1:])
            expected = f"one of {value_text(self.one_of[is_shorthand:], 100)}"
            yield comparisons.is_one_of(content, label, self.one_of, expected)
        if self.number:
            yield comparisons.is_within(content, label, self.number)
        yield from (comparisons.contains(content, label, text) for text in self.contains)
        yield from (comparisons.excludes(content, label, text) for text in self.excludes)
        yield from (comparisons.matches(content, label, pattern) for pattern in self.matches)
        if self.words:
            yield comparisons.has_words(content, label, self.words)
        yield from field_conditions(
            self.fields, content, f"{label}." if label else "'s ", came_from
        )
        if self.origins and came_from:
            yield came_from(self.origins, content, label)

    def paths(self) -> Iterator[Path]:
        """Give the fields within the value that it names."""
        yield from field_paths(self.fields)
        for wanted in (self.equals, *self.one_of):
            yield from _paths_in(wanted)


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


def field_paths(fields: Mapping[str, Value]) -> Iterator[Path]:
    for key, value in fields.items():
        yield (key,)
        yield from ((key, *below) for below in value.paths())


def _paths_in(wanted: object) -> Iterator[Path]:
    if isinstance(wanted, dict):
        for key, item in wanted.items():
            yield (str(key),)
            yield from ((str(key), *below) for below in _paths_in(item))
