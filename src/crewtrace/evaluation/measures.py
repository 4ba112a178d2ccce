"""Defines the figures that are taken of each run, for comparison with a baseline."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Literal

from crewtrace.model.overview import CaseMeans
from crewtrace.rules.assertions import budgets, health
from crewtrace.rules.assertions.measured import Measured
from crewtrace.rules.rule import Rule
from crewtrace.rules.scope import Scope

NOT_APPLIED: Literal["n/a"] = "n/a"
Measurement = float | Literal["n/a"] | None  # None where data is missing
Measures = Callable[[Scope], Mapping[str, str]]  # adds a column for each, and gives them by name

STANDARD: Mapping[str, type[Measured]] = {
    "tokens": budgets.Tokens,
    "duration": budgets.Duration,
    "input_tokens": budgets.InputTokens,
    "output_tokens": budgets.OutputTokens,
    "cost": budgets.Cost,
    "llm_calls": budgets.LlmCalls,
    "tool_calls": budgets.ToolCalls,
    "steps": budgets.Steps,
    "tool_errors": health.ToolErrors,
    "identical_calls": health.IdenticalCalls,
    "delegations": health.Delegations,
    "retries": health.Retries,
}


def standard(scope: Scope) -> dict[str, str]:
    return {name: scope.plan.column(kind.exactly(scope)) for name, kind in STANDARD.items()}


def standard_and_scores(scope: Scope) -> dict[str, str]:
    from crewtrace.rules.assertions import quality  # slow to import

    return standard(scope) | quality.measures(scope)


def measure_name(rule: Rule, key: str) -> str:
    """Name a band's figure: by its key, with a digest if the rule is about some runs or a part."""
    settings = rule.settings
    if any(assertion.trigger_tools for assertion in rule.assertions):
        return f"{key}@{rule.without_bands().fingerprint()}"
    parts = (settings.crew, settings.task, settings.agent, settings.when, settings.metadata)
    if any(parts) or rule.case or settings.per != "run":
        return f"{key}@{rule.fingerprint(scope_only=True)}"
    return key


def of_repeat(measure: str, values: Sequence[float | None]) -> Measurement:
    """Give a repeat's figure from its runs'. Amounts add up over turns, and scores do not."""
    if len(values) < 2:
        return rounded(values[0]) if values else NOT_APPLIED
    if len(known := [value for value in values if value is not None]) < len(values):
        return None
    if (key := re.sub("@[0-9a-f]{12}$", "", measure)) == "identical_calls":
        return rounded(max(known))
    # An amount goes by its rule's key, and a score by a phrase.
    return rounded(math.fsum(known) if key.isidentifier() else fmean(known))


def rounded(value: float | None) -> float | None:
    if value is None:
        return None
    # A foreign span may end before it starts.
    return max(0, int(value) if value.is_integer() else float(f"{value:.6g}"))


def case_means(runs: int, measurements: Mapping[str, Sequence[Measurement]]) -> CaseMeans:
    def mean(measure: str) -> float | None:
        known = [v for v in measurements.get(measure, ()) if isinstance(v, int | float)]
        return fmean(known) if known else None

    return CaseMeans(runs, mean("tokens"), mean("duration"))
