"""Reading, a batch at a time, the runs and verdicts that were stored after some moment."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from crewtrace.server.live_check import ABSENT_PARENT_S
from crewtrace.server.metrics import catalogue
from crewtrace.server.metrics.counted_runs import Amounts
from crewtrace.store.protocol import Store
from crewtrace.store.verdicts import with_absent_parent

BATCH_TRACES = 1000
BATCH_VERDICTS = 10_000
STALLED_AFTER_S = 600

_TRACES = ("stored_traces", "changed_ns", BATCH_TRACES)
_VERDICTS = ("stored_verdicts", "checked_ns", BATCH_VERDICTS)


class Cursor(NamedTuple):
    """The last moments that have been read."""

    traces_ns: int
    verdicts_ns: int


class Change(NamedTuple):
    run_id: str
    amounts: Amounts
    has_ended: bool
    due_ns: int  # more spans may still say whose calls these are; 0 when none are expected


def last_batch(db: Store) -> Cursor:
    def before(table: str, column: str, size: int) -> int:
        rows = db.rows(f"SELECT {column} FROM {table} ORDER BY 1 DESC LIMIT 1 OFFSET {size}")
        return int(rows[0][0]) - 1 if rows else 0

    return Cursor(before(*_TRACES), before(*_VERDICTS))


def next_place(db: Store, place: Cursor) -> Cursor:
    def after(moment: int, table: str, column: str, size: int) -> int:
        batch = f"SELECT {column} FROM {table} WHERE {column} > {moment} ORDER BY 1 LIMIT {size}"
        return int(db.rows(f"SELECT max({column}) FROM ({batch}) AS batch")[0][0] or moment)

    return Cursor(after(place.traces_ns, *_TRACES), after(place.verdicts_ns, *_VERDICTS))


def verdicts(db: Store, after: Cursor, upto: Cursor) -> dict[str, Amounts]:
    by_run: dict[str, Amounts] = defaultdict(Amounts)
    for run_id, rule, severity, verdict in db.rows(
        "SELECT DISTINCT run_id, rule, severity, verdict FROM stored_verdicts"
        f" WHERE checked_ns > {after.verdicts_ns} AND checked_ns <= {upto.verdicts_ns}"
    ):
        by_run[run_id].add(catalogue.VERDICTS, (rule, severity), 1, verdict)
    return by_run


def runs(db: Store, after: Cursor, upto: Cursor) -> list[Change]:
    changed = (
        "FROM stored_traces"
        f" WHERE changed_ns > {after.traces_ns} AND changed_ns <= {upto.traces_ns}"
    )
    moments = dict(db.rows(f"SELECT trace_id, changed_ns {changed}"))
    among = f"trace_id IN (SELECT trace_id {changed})"
    columns = "run_id, trace_id, name, status, start_ns, end_ns, first_ns, last_ns"
    rows = db.dicts(f"SELECT {columns} FROM stored_runs WHERE {among}") if moments else []
    if not rows:
        return []
    by_run = {run["run_id"]: _of_run(run) for run in rows}
    first, last = min(run["first_ns"] for run in rows), max(run["last_ns"] for run in rows)
    for span in db.dicts(
        "SELECT run_id, kind, subject, agent, model, status, outcome, end_ns - start_ns AS taken,"
        " input_tokens, output_tokens, cached_tokens, cost_usd FROM stored_spans"
        f" WHERE start_ns BETWEEN {first} AND {last} AND {among} AND run_id IS NOT NULL"
        " AND (kind IN ('llm', 'tool') OR input_tokens IS NOT NULL OR output_tokens IS NOT NULL"
        " OR cost_usd IS NOT NULL)"
    ):
        if span["run_id"] in by_run:
            _add_span(span, by_run[span["run_id"]])
    doubtful = with_absent_parent(db, by_run)
    changes = []
    for run in rows:
        run_id, has_ended = run["run_id"], run["status"] != "incomplete"
        wait_s = STALLED_AFTER_S if not has_ended else ABSENT_PARENT_S if run_id in doubtful else 0
        due_ns = moments[run["trace_id"]] + int(wait_s * 1e9) if wait_s else 0
        changes.append(Change(run_id, by_run[run_id], has_ended, due_ns))
    return changes


def _of_run(run: dict[str, Any]) -> Amounts:
    amounts, crew = Amounts(), (run["name"] or "",)
    amounts.add(catalogue.STALLED, crew, int(run["status"] == "incomplete"))
    if run["status"] != "incomplete":
        amounts.add(catalogue.RUNS, crew, 1, run["status"])
        amounts.observe(catalogue.RUN_SECONDS, crew, run["end_ns"] - run["start_ns"])
    return amounts


def _add_span(span: dict[str, Any], amounts: Amounts) -> None:
    model = span["model"] or ""
    spender = (span["agent"] or "", model)
    amounts.add(catalogue.TOKENS, spender, span["input_tokens"], "input")
    amounts.add(catalogue.TOKENS, spender, span["output_tokens"], "output")
    amounts.add(catalogue.CACHED_TOKENS, spender, span["cached_tokens"])
    amounts.add(catalogue.COST, spender, span["cost_usd"])
    if span["taken"] is None:
        return
    if span["kind"] == "llm":
        amounts.add(catalogue.LLM_CALLS, spender, 1, "error" if span["status"] == "error" else "ok")
        amounts.add(catalogue.UNPRICED, (model,), int(span["cost_usd"] is None))
        amounts.observe(catalogue.LLM_SECONDS, (model,), span["taken"])
    elif span["kind"] == "tool":
        tool = (span["subject"] or "",)
        amounts.add(catalogue.TOOL_CALLS, tool, 1, span["outcome"])
        amounts.observe(catalogue.TOOL_SECONDS, tool, span["taken"])
