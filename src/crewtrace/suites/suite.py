"""Defines a loaded golden set."""

from __future__ import annotations

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from crewtrace.conventions import TURN
from crewtrace.errors import CrewtraceError
from crewtrace.model.variant import ANSWER, Variant
from crewtrace.redaction import redact
from crewtrace.rules.rule import Rule
from crewtrace.text import listing, one_line

MOST_CASES = 2000

# In a conversation, an input with one of these values is filled in at each turn.
MESSAGE, SESSION, HISTORY = "$message", "$session", "$history"


class StoredRun(NamedTuple):
    """A reference to a task's output in the run whose id begins so."""

    run: str


class Turn(NamedTuple):
    """One turn of a conversation."""

    message: str | None
    inputs: Mapping[str, Any]
    human: tuple[str, ...] = ()
    tools: Mapping[str, Any] | None = None
    may_raise: bool = False  # and the conversation goes on


class UserRole(NamedTuple):
    """Whom a model is to play in a conversation."""

    goal: str
    persona: str
    max_turns: int
    model: str | None
    base_url: str | None


@dataclass(frozen=True)
class Setup:
    """The settings that decide what a case does, as plain data that can be sent to a worker."""

    inputs: Mapping[str, Any]
    headings: tuple[str, ...]  # inputs that a table named, in whatever letter case
    only_tasks: tuple[str, ...]
    given: Mapping[str, str | StoredRun]
    tools: Mapping[str, Any]
    real_tools: tuple[str, ...] | None = None  # those that may run with no mock. None is all
    human: tuple[str, ...] | None = None
    turns: tuple[Turn, ...] | None = None
    simulated_user: UserRole | None = None

    @property
    def is_conversation(self) -> bool:
        return bool(self.turns or self.simulated_user)

    def under(self, variant: Variant | None) -> Setup:
        """Put a variant's answers for tools in the place of the case's own mocks of them."""
        changes = variant.changes if variant else ()
        if not (mocks := {c.name: [dict([c.value])] for c in changes if c.field == ANSWER}):
            return self

        def first(own: Mapping[str, Any] | None) -> Mapping[str, Any]:
            return {**mocks, **(own or {}), **mocks}  # first in order too, ahead of any glob

        turns = self.turns and tuple(
            t._replace(tools=t.tools and first(t.tools)) for t in self.turns
        )
        return replace(self, tools=first(self.tools), turns=turns)


@dataclass(frozen=True)
class Case:
    name: str
    place: str  # file and line
    setup: Setup
    rules: tuple[Rule, ...]  # from `expect`
    requires: tuple[str, ...]
    timeout_s: float | None
    raw_name: str = field(repr=False)  # with any secret that `name` leaves out. Never shown

    @property
    def file(self) -> Path:
        return Path(self.place.rpartition(":")[0])

    @property
    def expects_an_error(self) -> bool:
        return expects_an_error(rule for rule in self.rules if turn_of(rule) is None)


@dataclass(frozen=True)
class Suite:
    path: Path
    target: str
    rules: tuple[Rule, ...]  # for every case
    cases: Mapping[str, Case]  # each after those that it requires
    edited: Mapping[Path, int]  # when each file that holds cases was last changed
    warnings: tuple[str, ...] = ()  # about how its files were read
    variants: tuple[Variant, ...] = ()

    @property
    def all_rules(self) -> list[Rule]:
        return [*self.rules, *(rule for case in self.cases.values() for rule in case.rules)]

    def digest(self, case: Case) -> str:
        """Hash everything in the suite that could change how the case runs."""
        setup = {key: value for key, value in vars(case.setup).items() if value is not None}
        text = json.dumps([self.target, setup], sort_keys=True)
        if (clean := redact(text)) != text:
            # A password could be guessed from its digest, so any edit of its files stands for it.
            text = f"{clean} {self.edited[self.path]} {self.edited[case.file]}"
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def matching(self, patterns: Sequence[str]) -> Suite:
        """Keep the cases that the patterns choose, and all that those require."""
        for pattern in patterns:
            if not self._chosen_by(pattern):
                known = listing([one_line(name, 40) for name in self.cases])
                raise CrewtraceError(
                    f"no case of {self.path} has '{one_line(redact(pattern))}' in its name. "
                    f"Its cases: {known}."
                )
        return self.with_required(name for pattern in patterns for name in self._chosen_by(pattern))

    def _chosen_by(self, pattern: str) -> list[str]:
        cases = self.cases.values()
        return [c.name for c in cases if chooses(pattern, c.name) or chooses(pattern, c.raw_name)]

    def with_required(self, cases: Iterable[str]) -> Suite:
        wanted = set(cases)
        for case in reversed(list(self.cases.values())):
            if case.name in wanted:
                wanted.update(case.requires)
        return replace(self, cases={n: case for n, case in self.cases.items() if n in wanted})


def expects_an_error(rules: Iterable[Rule]) -> bool:
    return any(
        getattr(assertion, "completes", None) is False
        for rule in rules
        if rule.settings.severity == "error" and not rule.settings.when
        for assertion in rule.assertions
    )


def turn_of(rule: Rule) -> str | None:
    """Give the number of the turn whose `expect` a rule is."""
    return next(iter(rule.settings.metadata.get(TURN, ())), None)


def chooses(pattern: str, name: str) -> bool:
    """Match a name to a part of it, or to a glob for all of it, in any letter case."""
    pattern, name = tidy_name(pattern).casefold(), name.casefold()
    return pattern in name or fnmatchcase(name, pattern.replace("[", "[[]"))


def tidy_name(name: object) -> str:
    return unicodedata.normalize("NFC", " ".join(str(name).split()))
