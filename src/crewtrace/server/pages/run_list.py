"""One page of the list of runs, newest first."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from crewtrace.model.results import outcome
from crewtrace.report.phrases import OUTCOMES
from crewtrace.report.run_list import run_cost, run_duration, run_tokens, utc_time
from crewtrace.server.jaeger_api import tags
from crewtrace.store import verdicts
from crewtrace.store.protocol import Store
from crewtrace.store.run_tree import Row
from crewtrace.store.sql_text import literal
from crewtrace.store.verdicts import RunVerdict

PAGE_SIZE = 50
_MOST_CHOICES = 200
_WORST_FIRST = tuple(OUTCOMES)
_COLUMNS = (
    "run_id, name, case_id, experiment, status, start_ns, end_ns,"
    " input_tokens, output_tokens, cost_usd, usage_complete, cost_complete"
)


@dataclass(frozen=True)
class Listed:
    row: Row
    started: str
    figures: tuple[str, str, str]  # time, tokens and cost
    standing: str | None  # None until a rule has been applied
    rules: list[str]  # those that did not pass, worst first


@dataclass(frozen=True)
class Page:
    runs: list[Listed]
    has_more: bool
    total: int  # over all pages
    cases: list[str]  # these three are offered as filters
    experiments: list[str]
    failed_rules: list[str]


def page(db: Store, filters: dict[str, str], before: tuple[int, str] | None) -> Page:
    """Pages start after a run, and so stay as they are while new runs arrive."""
    matching = f"FROM stored_runs WHERE {' AND '.join(map(_condition, filters.items())) or 'TRUE'}"
    [(total,)] = db.rows(f"SELECT count(*) {matching}")
    if before:
        start_ns, run_id = literal(before[0]), literal(before[1])
        matching += f" AND (start_ns < {start_ns} OR (start_ns = {start_ns} AND run_id < {run_id}))"
    rows = db.dicts(
        f"SELECT {_COLUMNS} {matching} ORDER BY start_ns DESC, run_id DESC LIMIT {PAGE_SIZE + 1}"
    )
    found = verdicts.stored(db, [row["run_id"] for row in rows])
    failed = "SELECT DISTINCT rule FROM stored_verdicts WHERE verdict = 'fail' ORDER BY rule"
    return Page(
        runs=[_listed(row, found.get(row["run_id"], ())) for row in rows[:PAGE_SIZE]],
        has_more=len(rows) > PAGE_SIZE,
        total=total,
        cases=_recent(db, "case_id"),
        experiments=_recent(db, "experiment"),
        failed_rules=[rule for (rule,) in db.rows(f"{failed} LIMIT {_MOST_CHOICES}")],
    )


def _condition(given: tuple[str, str]) -> str:
    """Spaces around a pasted value are a slip, unless the stored one has them."""
    name, value = given
    return f"({' OR '.join(tags.on_run({name: text})[0] for text in {value, value.strip()})})"


def _recent(db: Store, column: str) -> list[str]:
    newest = f"SELECT {column} FROM stored_runs ORDER BY start_ns DESC LIMIT 1000"
    values = dict.fromkeys(value for (value,) in db.rows(newest) if value and len(value) <= 200)
    return list(values)[:_MOST_CHOICES]


def _listed(row: Row, found: Collection[RunVerdict]) -> Listed:
    standings = sorted(
        (_WORST_FIRST.index(outcome(each.severity, each.verdict)), each.rule) for each in found
    )
    return Listed(
        row=row,
        started=utc_time(row["start_ns"]),
        figures=(run_duration(row), run_tokens(row)[0], run_cost(row)[0]),
        standing=_WORST_FIRST[standings[0][0]] if standings else None,
        rules=[rule for rank, rule in standings if _WORST_FIRST[rank] != "pass"],
    )
