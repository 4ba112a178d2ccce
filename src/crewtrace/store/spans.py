"""Queries the spans of some runs: their calls, and what those used."""

from __future__ import annotations

import json
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from crewtrace import conventions as names
from crewtrace.model.case_results import ReuseTotals
from crewtrace.model.run import Run, Spend
from crewtrace.model.stored_span import StoredToolCall
from crewtrace.store.protocol import SqlRunner, select
from crewtrace.store.selection import Selection
from crewtrace.store.sql_text import is_among, prefixes


class MethodCall(NamedTuple):
    """One execution of a Flow's method."""

    run_id: str
    flow: str | None
    method: str | None
    status: str
    route: str | None  # the label that a router chose


class SpanUsage(NamedTuple):
    """The time, tokens and cost of a model call, a tool call or any other billed span."""

    run_id: str
    kind: str
    subject: str | None
    agent: str | None
    model: str | None
    status: str
    outcome: str
    duration_ns: int | None  # None while it has no end, and then it has no outcome either
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    cost_usd: float | None


def in_runs(runs: Collection[Run]) -> str:
    """Give the condition for a span to be in these runs. Its time range skips most of a store."""
    first = min((run.first_ns for run in runs), default=0)
    last = max((run.last_ns for run in runs), default=0)
    return f"start_ns BETWEEN {first} AND {last} AND {is_among({run.run_id for run in runs})}"


def tool_calls(
    db: SqlRunner, runs: Collection[Run], most_characters: int | None = None
) -> list[StoredToolCall]:
    """List the runs' tool calls, in the order they began."""
    calls = f"stored_spans WHERE kind = 'tool' AND {in_runs(runs)} ORDER BY start_ns, span_id"
    texts = prefixes(most_characters, arguments="arguments", result="output")
    return select(db, StoredToolCall, calls, tool="subject", result_cut="output_cut", **texts)


def method_calls(db: SqlRunner, runs: Collection[Run]) -> list[MethodCall]:
    """List the executions of the runs' Flow methods, in the order they began."""

    @cache
    def flow(lineage: str) -> str | None:
        return next((name for kind, name in json.loads(lineage)[::-1] if kind == "flow"), None)

    rows = db.rows(
        "SELECT run_id, lineage, subject, status, route FROM stored_spans"
        f" WHERE kind = 'method' AND {in_runs(runs)} ORDER BY start_ns, span_id"
    )
    return [MethodCall(run_id, flow(lineage), *rest) for run_id, lineage, *rest in rows]


def subjects(db: SqlRunner, runs: Collection[Run]) -> list[tuple[str, str, str]]:
    """List the tasks, agents, tools and models that ran, each as a run's id, a kind and a name."""
    ran = "kind IN ('task', 'agent', 'tool', 'llm') AND status != 'skipped' AND NOT delegation"
    named = f"stored_spans WHERE {ran} AND subject IS NOT NULL AND {in_runs(runs)}"
    return db.rows(f"SELECT DISTINCT run_id, kind, subject FROM {named}")


def blocked_calls(db: SqlRunner, selection: Selection) -> int:
    blocked = f"outcome = 'blocked' AND run_id IN (SELECT run_id FROM ({selection.sql()}))"
    return int(db.rows(f"SELECT count(*) FROM tool_calls WHERE {blocked}")[0][0])


def tools_never_reached(db: SqlRunner, runs: Collection[Run]) -> set[str]:
    """Name the tools of which no call came to a body: hosted ones, and those a model made up."""
    reached = "NOT hosted AND (outcome <> 'error' OR executions > 0 OR mocked OR replayed)"
    calls = f"tool_calls WHERE {is_among(run.run_id for run in runs)}"
    rows = db.rows(f"SELECT tool, bool_or(coalesce({reached}, TRUE)) FROM {calls} GROUP BY tool")
    return {tool for tool, is_reached in rows if not is_reached}


def usage(db: SqlRunner, runs: Collection[Run]) -> list[SpanUsage]:
    billed = "input_tokens IS NOT NULL OR output_tokens IS NOT NULL OR cost_usd IS NOT NULL"
    within = f"{in_runs(runs)} AND {is_among({run.trace_id for run in runs}, 'trace_id')}"
    spans = f"stored_spans WHERE {within} AND (kind IN ('llm', 'tool') OR {billed})"
    return select(db, SpanUsage, spans, duration_ns="end_ns - start_ns")


def reuse_totals(db: SqlRunner, runs: Collection[Run]) -> ReuseTotals:
    tokens = "coalesce(input_tokens, 0) + coalesce(output_tokens, 0)"
    [totals] = db.rows(
        f"""SELECT count(*), count(CASE WHEN executions = 0 THEN 1 END),
            coalesce(sum({tokens}), 0), coalesce(sum(CASE WHEN executions = 0 THEN {tokens} END), 0)
        FROM stored_spans WHERE kind = 'llm' AND {in_runs(runs)}"""
    )
    return ReuseTotals(*map(int, totals))


def spend_by_model(db: SqlRunner, selection: Selection) -> list[Spend]:
    """Add up what the runs paid for, which leaves out what a recording answered."""
    asked = "kind = 'llm' AND status = 'ok'"
    billed = "(kind IN ('llm', 'embedding') AND status = 'ok' OR hosted)"
    rows = db.rows(
        f"""SELECT coalesce(model, subject, '?'),
            coalesce(sum(input_tokens), 0) + coalesce(sum(output_tokens), 0),
            coalesce(sum(cost_usd), 0),
            count(CASE WHEN {asked} AND input_tokens + output_tokens IS NULL THEN 1 END),
            count(CASE WHEN {billed} AND cost_usd IS NULL THEN 1 END)
        FROM stored_spans WHERE start_ns >= (SELECT min(first_ns) FROM ({selection.sql()}))
            AND run_id IN (SELECT run_id FROM ({selection.sql()}))
            AND NOT json_exists(attributes, '$."{names.REPLAYED}"')
        GROUP BY 1 ORDER BY 1"""
    )
    return [
        Spend(model, None if uncounted else tokens, None if unpriced else cost)
        for model, tokens, cost, uncounted, unpriced in rows
    ]
