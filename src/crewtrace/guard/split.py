"""Splits a rule into what can be enforced while a run is going, and what must wait for its end."""

from __future__ import annotations

from dataclasses import dataclass

from crewtrace.rules.assertions.base import Ban, Ceiling
from crewtrace.rules.rule import Rule


@dataclass(frozen=True)
class RuleSplit:
    """A rule's bans and ceilings, and the rest. Breaking one of them breaks the whole rule."""

    rule: Rule
    bans: tuple[Ban, ...] = ()
    ceilings: tuple[Ceiling, ...] = ()
    afterwards: str = ""  # what is left to `check`, or why all of it is
    triggering_ban: Ban | None = None  # that of `each_call`, whose own call triggers the rule


def split(rule: Rule) -> RuleSplit:
    settings = rule.settings
    if settings.severity != "error":
        return RuleSplit(rule, afterwards="it only warns")
    if settings.holds != 1:
        return RuleSplit(rule, afterwards="it need not hold in every run")
    if not all(each.stays_true for each in settings.when):
        return RuleSplit(rule, afterwards="its `when` is not known until the run ends")
    parts = [
        each.live_parts_in_session() if settings.per == "session" else each.live_parts()
        for each in rule.assertions
    ]
    pairs = zip(rule.assertions, parts, strict=True)
    return RuleSplit(
        rule,
        tuple(each.ban for each in parts if each.ban),
        tuple(each.ceiling for each in parts if each.ceiling),
        ", ".join(words for each in parts for words in each.afterwards),
        next((own.ban for each, own in pairs if each.trigger_tools), None),
    )
