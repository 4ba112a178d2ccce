"""What an assertion is: some keys of a rule, which compile to a three-valued test on each run."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from crewtrace.rules.fields import Model
from crewtrace.rules.plan import Runs
from crewtrace.rules.quantity import Band, Unit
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
    unit: Unit
    band: Band


@dataclass(frozen=True)
class Check:
    """SQL is for one run, as `Plan` describes."""

    holds: str  # TRUE, FALSE, or NULL when missing data leaves it open
    doubt: str  # SQL for why it is NULL, and the remedy
    explain: Callable[
        [Runs], Iterable[Finding]
    ]  # at least one finding for each run it is FALSE for
    applies: str = "TRUE"
    relative: Relative | None = None


class Assertion(Model):
    """The fields are the keys that it owns in a rule. The docstring is its reference entry."""

    family: ClassVar[str] = "other"

    @abstractmethod
    def compile(self, scope: Scope) -> Check: ...

    @property
    def needs_baseline(self) -> bool:
        return any(isinstance(value, Band) for _, value in self)
