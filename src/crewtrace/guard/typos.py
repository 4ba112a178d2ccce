"""Warns of names in a rule that look misspelt. The guard applies them as written."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial

from crewtrace import conventions
from crewtrace.evaluation.live.scope import FieldsAsked, LiveScope, LiveVocabulary
from crewtrace.guard.enforced import EnforcedRule
from crewtrace.guard.history import HistorySpan
from crewtrace.guard.view import PARTS
from crewtrace.rules import names
from crewtrace.rules.field_names import EVERY, Path
from crewtrace.rules.rule import Rule
from crewtrace.rules.scope import NameCheck, as_intended
from crewtrace.text import one_line
from crewtrace.tracing.faults import warn_once

_ATTRIBUTES = {"argument": conventions.TOOL_ARGUMENTS, "result field": conventions.TOOL_RESULT}
_CALLS_READ = 100  # for each list of fields: parsing every call would cost each of them time


class _Misspellings(NameCheck):
    lacking = "this crew"

    def worded(self, shown: str, noun: str, advice: str) -> str:
        return (
            f"the {noun} '{shown}', which {self.lacking} does not have. "
            f"{advice[0].upper()}{advice[1:]} "
            f"The guard applies it as written. If it is right, add `{as_intended(shown)}`."
        )

    def warn(self, rule: Rule) -> None:
        for name, problem in self.typos.items():
            warn_once(
                f"guard: {rule.name} {name}",
                f"{rule.place}: '{one_line(rule.name, 50)}' names {problem}",
            )


def warn_of_misspellings(enforced: EnforcedRule, vocabulary: LiveVocabulary) -> None:
    """Check the rule's names against those that a crew declares."""
    settings = enforced.rule.settings
    found = _Misspellings(settings.intended)
    scope = LiveScope(vocabulary, found)
    for noun in PARTS:
        scope.named(getattr(settings, noun), noun)
    for assertion in settings.when:
        assertion.compile(scope)
    for question in (question for ban in enforced.bans for question in ban.questions):
        question.compile(scope)
    found.warn(enforced.rule)


class FieldSpelling:
    """Checks nested fields against the first calls, as no crew declares them."""

    def __init__(self, rules: Iterable[tuple[Rule, Sequence[FieldsAsked]]]) -> None:
        self._asked = [(rule, asked) for rule, fields in rules for asked in fields]
        self._left = [_CALLS_READ] * len(self._asked)

    def hear(self, call: HistorySpan) -> None:
        for number, (rule, (paths, tools, noun)) in enumerate(self._asked):
            text, _ = call.content(_ATTRIBUTES[noun])
            if text and self._left[number] > 0 and names.matches_any(tools, call.known_as):
                self._left[number] -= 1
                found = _Misspellings(rule.settings.intended)
                found.lacking = f"a call of {one_line(call.subject)}"
                with suppress(ValueError, RecursionError):
                    found.fields(paths, noun, partial(_keys, json.loads(text)))
                found.warn(rule)


def _keys(value: object, at: Path, /, enough: Collection[str] = ()) -> set[str]:
    if isinstance(value, list):
        below = at[1:] if at[:1] == (EVERY,) else at
        return {key for item in value for key in _keys(item, below)}
    if not isinstance(value, dict):
        return set()
    return _keys(value.get(at[0]), at[1:]) if at else set(value)
