"""Defines an assertion: some keys of a rule, which compile to a three-valued test on each run."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from crewtrace.rules.fields import Model
from crewtrace.rules.judge_settings import JudgeSettings
from crewtrace.rules.plan import Runs
from crewtrace.rules.quantity import Band, UnitOfMeasure
from crewtrace.rules.scope import Scope


class Finding(NamedTuple):
    run_id: str
    span_id: str | None  # None stands for the run's top span
    message: str


@dataclass(frozen=True)
class Relative:
    """A figure of each run, which is judged against a baseline and not run by run."""

    key: str
    value: str  # SQL; NULL when it is not known exactly
    unit: UnitOfMeasure
    band: Band


@dataclass(frozen=True)
class Check:
    """A compiled assertion. Its SQL is for one run, as `Plan` describes."""

    holds: str  # TRUE, FALSE, or NULL when missing data leaves it open
    doubt: str  # SQL for why it is NULL, and the remedy
    explain: Callable[
        [Runs], Iterable[Finding]
    ]  # at least one finding for each run it is FALSE for
    applies: str = "TRUE"
    relative: Relative | None = None


Compile = Callable[[Scope], Check]
# What uses a budget up: billed calls, the clock, or each span of one kind.
Meter = Literal["billed", "clock", "llm", "step", "tool"]


@dataclass(frozen=True)
class CallBan:
    """The part of an assertion that a single tool call can break before it runs."""

    compile: Compile
    tools: Sequence[str]  # the patterns of the calls that it is about
    is_allow_list: bool = False  # it is about every other tool instead
    lists_calls: bool = False  # its explanation names the calls at fault, and says what is wrong


@dataclass(frozen=True)
class RepeatBan:
    """A ban on a call that has been made `limit` times already."""

    compile: Compile
    limit: float


@dataclass(frozen=True)
class EitherBan:
    """A ban on a call that would break every one of the alternatives."""

    alternatives: Sequence[Sequence[Ban]]


class CallLimit(NamedTuple):
    tool: str  # a pattern
    compile: Compile  # holds while few enough calls count
    compile_none: Compile  # holds while none does


@dataclass(frozen=True)
class CountBan:
    """A ban on a call that, if it succeeded, would pass one of the limits."""

    limits: Sequence[CallLimit]


Ban = CallBan | RepeatBan | EitherBan | CountBan


@dataclass(frozen=True)
class Ceiling:
    """A limit on what a run spends. Once past it, the run is broken whatever it does next."""

    compile: Compile
    limit: float
    meter: Meter


@dataclass(frozen=True)
class LiveParts:
    """An assertion, split by what the guard can decide before a run ends."""

    ban: Ban | None = None
    ceiling: Ceiling | None = None
    afterwards: Sequence[str] = ()  # in words, each part that must wait for the run's end


class Assertion(Model):
    """The base of all assertions. Fields are its keys in a rule; the docstring is its reference."""

    family: ClassVar[str] = "other"
    reads_only_calls: ClassVar[bool] = False  # and only those of the tools that it names
    reads_each_turn: ClassVar[bool] = False  # so a session meets it only if every turn does

    @abstractmethod
    def compile(self, scope: Scope) -> Check: ...

    @property
    def judge_settings(self) -> JudgeSettings | None:
        """The judge that it asks itself, if any."""
        return None

    @property
    def score_names(self) -> set[str]:
        """The stored scores that it reads itself."""
        return set()

    @property
    def needs_baseline(self) -> bool:
        return any(isinstance(value, Band) for _, value in self)

    @property
    def trigger_tools(self) -> Sequence[str]:
        """The tools that a run must call for the rule to apply to it, if there are such."""
        return ()

    @property
    def stays_true(self) -> bool:
        """Whether it can be found true of an unfinished run, which then cannot undo that."""
        return False

    @property
    def stays_false(self) -> bool:
        """Whether it can be found false of an unfinished run, which then cannot undo that."""
        return False

    @property
    def needs_turn_search(self) -> bool:
        """Whether one turn can break a session, with no step that shows which it was."""
        return False

    def live_parts(self) -> LiveParts:
        key = self.own_keys()[0]
        return LiveParts(afterwards=[f"{key} against the baseline" if self.needs_baseline else key])

    def live_parts_in_session(self) -> LiveParts:
        """Split it for a rule with `per: session`."""
        return self.live_parts()

    def add_notes(self, scope: Scope, rule_name: str) -> None:
        """Add to the scope's notes what a reader of the rule's result should also know."""
