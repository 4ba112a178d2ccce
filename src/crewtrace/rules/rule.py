"""Defines a rule: a sentence, its assertions, their scope, and how often they must hold."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from crewtrace.rules import quantity
from crewtrace.rules.assertions.base import Assertion
from crewtrace.rules.assertions.registry import Assertions, written
from crewtrace.rules.fields import Model, Names
from crewtrace.rules.groups import Per
from crewtrace.rules.judge_settings import Budget, JudgeSettings
from crewtrace.text import one_line

Severity = Literal["error", "warn"]
AS_BASELINE: Literal["as often as baseline"] = "as often as baseline"
Share = float | Literal["as often as baseline"]


def _share(value: object) -> Share:
    text = quantity.tidy(str(value))
    if text == "always":
        return 1.0
    if re.fullmatch("(at least )?as often as (the )?baseline", text):
        return AS_BASELINE
    if match := re.fullmatch(
        r"(?:in )?(?:at least )?(.+?) ?(?:%|per ?cent)(?: of (?:the )?(?:runs|sessions))?", text
    ):
        if 0 < (share := quantity.percentage(match[1])) <= 1:
            return share
        raise ValueError("the share of runs must be above 0% and at most 100%")
    raise ValueError(
        f"cannot read `{one_line(text)}`. Write `always`, `in 90% of runs` or `{AS_BASELINE}`"
    )


def _lower(value: object) -> str:
    return str(value).strip().lower()


def _severity(value: object) -> str:
    return "warn" if _lower(value) == "warning" else _lower(value)


def _as_text(value: object) -> object:
    """Write the values of metadata as they are compared: `true` and `3` are text too."""
    if isinstance(value, dict):
        return {str(key): _as_text(own) for key, own in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    return json.dumps(value) if isinstance(value, bool | int | float) else value


class RuleSettings(Model):
    """The keys of a rule that are not assertions.

    ```yaml
    crew: support
    task: write_*
    when: {calls: web_search}
    output: {matches: 'https?://'}
    holds: in 90% of runs
    severity: warn
    ```
    """

    crew: Names = Field(default=(), description="Only these crews or Flows, nested ones too.")
    task: Names = Field(default=(), description="Only what happened within these tasks.")
    agent: Names = Field(default=(), description="Only what these agents did or delegated.")
    metadata: Annotated[dict[str, Names], BeforeValidator(_as_text)] = Field(
        default={}, description="Only runs whose metadata has one of these values for each key."
    )
    per: Annotated[Per, BeforeValidator(_lower)] = Field(
        default="run",
        description="`run` (the default), or `session`, to judge a session's runs in order as one.",
    )
    when: Assertions = Field(
        default=(), description="Only runs for which these assertions hold, within the scope."
    )
    holds: Annotated[Share, PlainValidator(_share, json_schema_input_type=str)] = Field(
        default=1.0,
        description="`always` (the default), `in 90% of runs`, or `as often as baseline`.",
    )
    severity: Annotated[Severity, BeforeValidator(_severity)] = Field(
        default="error", description="`error` (the default), or `warn`, which never blocks."
    )
    intended: Names = Field(
        default=(), description="Names that no run uses, and that are not misspellings."
    )


@dataclass(frozen=True)
class Rule:
    name: str
    place: str  # file and line
    settings: RuleSettings
    assertions: tuple[Assertion, ...]
    case: str | None = None  # the only one that it applies to: the rule is that case's `expect`

    @property
    def has_bands(self) -> bool:
        """Whether it keeps a figure within some share of the baseline's."""
        return any(assertion.needs_baseline for assertion in self.assertions)

    @property
    def needs_baseline(self) -> bool:
        return self.has_bands or self.settings.holds == AS_BASELINE

    @property
    def decides_single_runs(self) -> bool:
        """Whether it has an assertion besides bands, which are judged over many runs."""
        return not all(assertion.needs_baseline for assertion in self.assertions)

    @property
    def is_for_one_case(self) -> bool:
        """Whether one case's runs are all that it needs."""
        return self.case is not None and not self.needs_baseline

    @property
    def judges(self) -> list[JudgeSettings]:
        return [judge for part in self._parts() if (judge := part.judge_settings)]

    @property
    def score_names(self) -> set[str]:
        return {name for part in self._parts() for name in part.score_names}

    @property
    def sample(self) -> float:
        return min((judge.sample for judge in self.judges), default=1)

    @property
    def daily_budget(self) -> Budget | None:
        """What all its judges may spend together. The first that gives one counts."""
        return next((judge.daily_budget for judge in self.judges if judge.daily_budget), None)

    def _parts(self) -> Iterator[Assertion]:
        return _with_nested((*self.settings.when, *self.assertions))

    def without_bands(self) -> Rule:
        return replace(self, assertions=tuple(a for a in self.assertions if not a.needs_baseline))

    def run_by_run(self) -> Rule:
        """Give the part that needs no baseline. `as often as baseline` becomes a warning."""
        if self.settings.holds != AS_BASELINE:
            return self.without_bands()
        settings = self.settings.model_copy(update={"holds": 1.0, "severity": "warn"})
        return replace(self.without_bands(), settings=settings)

    def fingerprint(self, *, scope_only: bool = False) -> str:
        """Hash the parts of the rule that could change its result in a run."""
        scope = self.settings.model_dump(
            include={"crew", "task", "agent", "when", "metadata", "per"}, exclude_unset=True
        )
        meaning = [scope, {} if scope_only else written(self.assertions)]
        meaning += [] if self.case is None else [{"case": self.case}]
        return hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()[:12]


def _with_nested(values: Iterable[object]) -> Iterator[Assertion]:
    for value in values:
        if isinstance(value, Assertion):
            yield value
            yield from _with_nested(vars(value).values())
        elif isinstance(value, tuple):
            yield from _with_nested(value)
