"""Defines the assertions on what a run may spend."""

from __future__ import annotations

from collections.abc import Iterator

from crewtrace.rules import missing_data, quantity
from crewtrace.rules.assertions.base import Finding
from crewtrace.rules.assertions.measured import Figure, Measured, crossing
from crewtrace.rules.fields import Count, Dollars, Seconds
from crewtrace.rules.missing_data import MissingData
from crewtrace.rules.plan import Runs
from crewtrace.rules.scope import Scope
from crewtrace.text import one_line, seconds

_BILLED = "kind = 'llm' AND NOT refused"
_ALSO_BILLED = "kind = 'embedding' OR hosted"


def _spent(scope: Scope, *columns: str) -> Figure:
    """Build the total of token or cost columns, which spans and runs name alike."""
    is_cost = columns == ("cost_usd",)
    amount = " + ".join(f"coalesce({column}, 0)" for column in columns)
    if scope.is_whole_run:
        known = amount.replace("coalesce(", "coalesce(r.")
        no_usage, no_price = "NOT r.usage_complete", "NOT r.cost_complete"
    else:
        source = scope.spans()
        known = scope.plan.tally(source, f"sum({amount})")
        unmetered = f"{_BILLED} AND (input_tokens IS NULL OR output_tokens IS NULL)"
        # With no model span of its own, the part's usage may be counted on a span around it.
        unplaced = f"r.llm_calls = 0 AND {known} = 0 AND r.input_tokens IS NOT NULL"
        no_usage = f"({scope.plan.count(source, unmetered)} > 0 OR {unplaced})"
        unpriced = f"cost_usd IS NULL AND ({_BILLED} OR input_tokens IS NOT NULL OR {_ALSO_BILLED})"
        no_price = f"{scope.plan.count(source, unpriced)} > 0"
    missing = [*missing_data.OF_MODELS, missing_data.MAYBE_REPEATED]
    missing.append(MissingData(no_usage, missing_data.NO_USAGE))
    if is_cost:
        missing.append(missing_data.EMBEDDINGS_UNSEEN)
        missing.append(MissingData(no_price, missing_data.NO_PRICE))
        known = f"round({known}, 9)"
    return Figure(f"({known})", missing, crossing(scope.spans(f"{amount} > 0"), amount))


def _counted(scope: Scope, kind: str, total: str, missing: tuple[MissingData, ...]) -> Figure:
    known = f"coalesce(r.{total}, 0)"
    if not scope.is_whole_run:
        known = scope.plan.count(scope.spans(), f"kind = '{kind}'")
    return Figure(known, missing, crossing(scope.spans(f"kind = '{kind}'")))


class Tokens(Measured):
    """Input and output tokens together, as the provider billed them.

    ```yaml
    tokens: at most 60k
    ```
    """

    family = "budgets"
    meter = "billed"
    sentence = "used {} token(s)"
    tokens: Count

    @classmethod
    def figure(cls, scope: Scope) -> Figure:
        return _spent(scope, "input_tokens", "output_tokens")


class InputTokens(Measured):
    """Input tokens, cached ones included.

    ```yaml
    input_tokens: at most 20% above baseline
    ```
    """

    family = "budgets"
    meter = "billed"
    sentence = "used {} input token(s)"
    input_tokens: Count

    @classmethod
    def figure(cls, scope: Scope) -> Figure:
        return _spent(scope, "input_tokens")


class OutputTokens(Measured):
    """Output tokens, reasoning included.

    ```yaml
    output_tokens: between 200 and 4,000
    ```
    """

    family = "budgets"
    meter = "billed"
    sentence = "used {} output token(s)"
    output_tokens: Count

    @classmethod
    def figure(cls, scope: Scope) -> Figure:
        return _spent(scope, "output_tokens")


class Cost(Measured):
    """The price of the model calls, embeddings and hosted tools, in US dollars.

    ```yaml
    cost: at most $0.05
    ```
    """

    family = "budgets"
    meter = "billed"
    unit = quantity.DOLLARS
    sentence = "cost {}"
    cost: Dollars

    @classmethod
    def figure(cls, scope: Scope) -> Figure:
        return _spent(scope, "cost_usd")


class Duration(Measured):
    """Time on the clock. A bare number is seconds. A task or agent that ran twice counts twice.

    ```yaml
    duration: at most 3m
    ```
    """

    family = "budgets"
    meter = "clock"
    unit = quantity.SECONDS
    sentence = "took {}"
    duration: Seconds

    @property
    def needs_turn_search(self) -> bool:
        return isinstance(self.duration, quantity.Bounds) and self.duration.low <= 0

    @classmethod
    def figure(cls, scope: Scope) -> Figure:
        nanoseconds = "(r.end_ns - r.start_ns)"
        if not scope.is_whole_run:
            nanoseconds = scope.plan.tally(scope.tops, "sum(end_ns - start_ns)")

        def slowest(runs: Runs, _limit: float) -> Iterator[Finding]:
            calls = scope.spans("kind IN ('llm', 'tool') AND end_ns IS NOT NULL")
            for run_id, rows in runs.grouped(calls, "subject, end_ns - start_ns AS ns").items():
                call = max(rows, key=lambda row: row["ns"])
                name, took = one_line(call["subject"] or "unnamed"), seconds(call["ns"] / 1e9)
                yield Finding(run_id, call["span_id"], f"The slowest call, {name}, took {took}")

        known = f"(CASE WHEN {missing_data.NO_TIMES.present} THEN 0 ELSE {nanoseconds} END / 1e9)"
        missing = (*missing_data.OF_RUN, missing_data.NO_TIMES, scope.without_top)
        return Figure(known, missing, slowest)


class LlmCalls(Measured):
    """Model calls, failed ones included.

    ```yaml
    llm_calls: at most 12
    ```
    """

    family = "budgets"
    meter = "llm"
    sentence = "made {} model call(s)"
    llm_calls: Count

    @classmethod
    def figure(cls, scope: Scope) -> Figure:
        return _counted(scope, "llm", "llm_calls", missing_data.OF_MODELS)


class ToolCalls(Measured):
    """Tool calls, whatever their outcome.

    ```yaml
    tool_calls: between 1 and 8
    ```
    """

    family = "budgets"
    meter = "tool"
    sentence = "made {} tool call(s)"
    tool_calls: Count

    @classmethod
    def figure(cls, scope: Scope) -> Figure:
        return _counted(scope, "tool", "tool_calls", missing_data.OF_TOOLS)


class Steps(Measured):
    """Turns of the agents' loops. A step is one model call and the tools that it asked for.

    ```yaml
    steps: at most 10
    ```
    """

    family = "budgets"
    meter = "step"
    sentence = "took {} step(s)"
    steps: Count

    @classmethod
    def figure(cls, scope: Scope) -> Figure:
        scope.needs.add("step")
        return _counted(scope, "step", "steps", (*missing_data.OF_MODELS, missing_data.NO_STEPS))
