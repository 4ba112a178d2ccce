"""Compiles tests on an output's exact characters, with none of the usual normalisation."""

from __future__ import annotations

from collections.abc import Iterator

from crewtrace.rules import patterns
from crewtrace.rules.assertions.comparisons import expecting
from crewtrace.rules.assertions.conditions import Condition
from crewtrace.rules.assertions.messages import value_text
from crewtrace.rules.assertions.values import Value
from crewtrace.rules.content import Content
from crewtrace.store.sql_text import literal
from crewtrace.text import one_line


def can_test(value: Value) -> bool:
    keys = value.model_fields_set
    return (
        bool(keys & {"equals", "contains", "excludes", "matches"})
        and not keys & {"one_of", "number", "fields"}
        and ("equals" not in keys or isinstance(value.equals, str))
    )


def conditions(value: Value, content: Content, label: str) -> Iterator[Condition]:
    text = content.forms.stored

    def condition(holds: str, expected: str) -> Condition:
        return expecting(content, label, holds, expected, content.why_lost(label))

    def has(part: str) -> str:
        return content.somewhere(f"contains({text}, {literal(part)})")

    if value.equals is not None:
        is_equal = content.exactly(f"{text} = {literal(value.equals)}")
        yield condition(is_equal, f"exactly {value_text(value.equals)}")
    for part in value.contains:
        yield condition(has(part), f"it to contain {value_text(part)}, verbatim")
    for part in value.excludes:
        yield condition(f"NOT ({has(part)})", f"it not to contain {value_text(part)}, verbatim")
    for pattern in value.matches:
        reach = content.exactly if patterns.reaches_the_end(pattern) else content.somewhere
        found = f"regexp_matches({text}, {literal(patterns.without_codes(pattern))})"
        yield condition(reach(found), f"it to match /{one_line(pattern)}/")
