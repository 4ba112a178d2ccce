"""Holds the rules that are being enforced, and tells the program what it does with them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

import duckdb

from crewtrace import conventions as names
from crewtrace.errors import CrewtraceError
from crewtrace.evaluation.live.scope import LiveVocabulary
from crewtrace.guard.bans import BanCheck
from crewtrace.guard.enforced import EnforcedRule
from crewtrace.guard.history import ToolNames
from crewtrace.guard.split import RuleSplit, split
from crewtrace.guard.typos import FieldSpelling, warn_of_misspellings
from crewtrace.rules.rule import Rule
from crewtrace.text import count, one_line
from crewtrace.tracing.faults import logger
from crewtrace.tracing.spans import LiveSpan

_MOST_REMEMBERED = 1024
_COLUMNS = {
    names.TOOL_ARGUMENTS: ("arguments", "arguments_digest"),
    names.TOOL_RESULT: ("output",),
}


class Guard:
    def __init__(self, rules: Sequence[Rule], *, dry_run: bool, fail_open: bool) -> None:
        self.is_dry_run, self.fails_open = dry_run, fail_open
        self._splits = [split(rule) for rule in rules]
        self.rules = [_prepared(each) for each in self._splits if each.bans or each.ceilings]
        self.budgets = [(each, budget) for each in self.rules for budget in each.budgets]
        self.reads_sessions = any(each.rule.settings.per == "session" for each in self.rules)
        self.spelling = FieldSpelling((each.rule, each.fields) for each in self.rules)
        self.concerning = lru_cache(_MOST_REMEMBERED)(self._concerning)
        self._content_of = lru_cache(_MOST_REMEMBERED)(self._content_read)
        self._met: set[tuple[object, ...]] = set()

    def notice(self) -> str:
        """Describe what the guard will do, and what it leaves to `check`."""
        verb = "is trying out" if self.is_dry_run else "enforces"
        opening = f"the guard {verb} {len(self.rules):,} of {count(len(self._splits), 'rule')}"
        if self.is_dry_run:
            opening += ", and will block and stop nothing"
        left = [
            f"\n  {one_line(each.rule.name)} "
            f"({'in part: ' * bool(each.bans or each.ceilings)}{each.afterwards})"
            for each in self._splits
            if each.afterwards
        ]
        afterwards = " Only `crewtrace check` can judge these, afterwards:" if left else ""
        return f"{opening}.{afterwards}{''.join(left)}"

    def report(self, action: str, rules: Sequence[str]) -> None:
        """Log an action, as a warning in a dry run, which has nothing else to show."""
        log = logger.warning if self.is_dry_run else logger.info
        log("crewtrace: the guard %s: %s", action, "; ".join(map(one_line, rules)))

    def content_to_keep(self, span: LiveSpan, known_as: ToolNames) -> Collection[str]:
        if span.kind == "tool":
            return self._content_of(known_as)
        return (names.INPUTS,) if span.is_root else ()

    def prepare_for_crew(self, vocabulary: LiveVocabulary, definition: dict[str, Any]) -> None:
        """Warn of misspellings and plan the queries, once for each crew's set of names."""
        key = tuple(tuple(definition.get(part) or ()) for part in ("tools", "tasks", "agents"))
        if (definition["name"], key) in self._met or len(self._met) >= _MOST_REMEMBERED:
            return
        self._met.add((definition["name"], key))
        for enforced in self.rules:
            warn_of_misspellings(enforced, vocabulary)
            enforced.prepare(vocabulary)

    def _concerning(self, tool: ToolNames) -> list[tuple[EnforcedRule, list[BanCheck]]]:
        pairs = ((each, [ban for ban in each.bans if ban.concerns(tool)]) for each in self.rules)
        return [(each, bans) for each, bans in pairs if bans]

    def _content_read(self, tool: ToolNames) -> list[str]:
        read = frozenset().union(*(each.reads_calls_of(tool) for each in self.rules))
        return [key for key, columns in _COLUMNS.items() if read.intersection(columns)]


def _prepared(parts: RuleSplit) -> EnforcedRule:
    try:
        enforced = EnforcedRule(parts)
        enforced.prepare(LiveVocabulary())
    except (CrewtraceError, duckdb.Error) as error:
        place = f"{parts.rule.place}: in '{one_line(parts.rule.name, 50)}'"
        raise CrewtraceError(f"{place}: {one_line(str(error), 300)}") from None
    return enforced
