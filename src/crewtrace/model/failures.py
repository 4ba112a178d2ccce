"""Defines groups of failures, as triage finds them and reports show them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

CauseKind = Literal["tool", "model", "run", "rule"]
# Of two traits that the same runs have, the one that comes first here is named.
TraitKind = Literal[
    "model", "tool", "metadata", "commit", "experiment", "definition", "crew", "user"
]


class Trait(NamedTuple):
    """Something that a run may have: a model that answered, a commit, a value of its metadata."""

    kind: TraitKind
    value: str
    key: str = ""  # of metadata


class Distinction(NamedTuple):
    """A trait that a group's runs have more often than healthy ones, beyond chance.

    The shares of a group's later distinctions are among the runs that have its earlier ones.
    """

    trait: Trait
    share: float
    healthy_share: float
    p_value: float  # corrected for the number of traits that were tried


class Example(NamedTuple):
    run_id: str
    span_id: str | None
    message: str


@dataclass(frozen=True, kw_only=True)
class FailureGroup:
    """The runs that failed for one cause. `Selection.among(group.run_ids)` selects them."""

    key: str  # hex; the same for this cause in any store and any selection
    kind: CauseKind
    subject: str  # the tool's, model's or rule's name; "" for a run's own error
    pattern: str  # the error with * for what varies; "" for a rule
    rules: tuple[str, ...]  # that this cause broke
    run_ids: tuple[str, ...]  # newest first
    failed_runs: int  # those that ended in this error; the others went on
    first_ns: int  # when the oldest of its runs started
    last_ns: int
    trend: tuple[int, ...]  # its runs in each of `Failures.traffic`'s periods
    users: tuple[str, ...]  # most affected first
    example: Example  # from the newest run
    distinctions: tuple[Distinction, ...]  # most telling first

    @property
    def runs(self) -> int:
        return len(self.run_ids)


@dataclass(frozen=True, kw_only=True)
class Failures:
    groups: tuple[FailureGroup, ...] = ()  # largest first
    runs: int = 0  # selected
    affected_runs: int = 0  # in some group
    start_ns: int = 0  # of the first period
    period_ns: int = 0
    traffic: tuple[int, ...] = ()  # the selected runs in each of some equal periods

    def group(self, key: str) -> FailureGroup | None:
        return next((each for each in self.groups if each.key == key), None)
