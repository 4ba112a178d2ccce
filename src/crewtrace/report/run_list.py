"""Renders runs as a table, one a line."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from itertools import pairwise
from os.path import commonprefix

from crewtrace.model.run import Run
from crewtrace.model.span import UNTIMED
from crewtrace.report.console import Line, Piece
from crewtrace.report.table import Column, fits, flat, table
from crewtrace.text import RUN_ID_DIGITS, count, dollars, seconds

STATUS_STYLES = {
    "ok": "green",
    "cached": "cyan",
    "skipped": "dim",
    "blocked": "yellow",
    "incomplete": "yellow",
    "waiting": "yellow",
    "running": "cyan",
    "stuck": "yellow",
    "dead": "red",
    "error": "red",
}
UNKNOWN = ("-", "dim")
_DAY_S = 86400


def run_table(runs: Sequence[Run], margin: int | None) -> Iterator[Line]:
    digits = distinguishing_digits([run.run_id for run in runs], RUN_ID_DIGITS)
    listed = [
        Column("RUN", [(run.run_id[:digits], "cyan") for run in runs], whole=True),
        Column("STARTED (UTC)", [(utc_time(run.start_ns), "") for run in runs], whole=True),
        Column("CREW", [_name(run.name) for run in runs]),
        Column("EXPERIMENT", [_name(run.experiment) for run in runs]),
        Column("CASE", [_name(run.case_id) for run in runs]),
        Column("STATUS", [(run.shown_status, STATUS_STYLES[run.shown_status]) for run in runs]),
        Column("TIME", [(run_duration(run), "") for run in runs], numeric=True),
        Column("TOKENS", [run_tokens(run) for run in runs], numeric=True),
        Column("COST", [run_cost(run) for run in runs], numeric=True),
        Column("LLM", [(f"{run.llm_calls:,}", "") for run in runs], numeric=True),
        Column("TOOLS", [(f"{run.tool_calls:,}", "") for run in runs], numeric=True),
    ]
    for title, cells in (
        ("SESSION", [r.session_id for r in runs]),
        ("USER", [r.user_id for r in runs]),
    ):
        if any(cells):
            listed.insert(5, Column(title, list(map(_name, cells))))
    if any(run.current_step for run in runs):
        listed.append(Column("HEARD", [(last_heard(run) or "", "") for run in runs], whole=True))
        listed.append(Column("STEP", [(_innermost(run.current_step), "") for run in runs]))
    return table(listed if margin is None else _fitted(listed, runs, margin), margin)


def run_summary(runs: Sequence[Run]) -> str:
    statuses = Counter(run.shown_status for run in runs)
    parts = [f"{number:,} {status}" for status, number in statuses.most_common()]
    return f"{count(len(runs), 'run')}: {', '.join(parts)}"


def distinguishing_digits(ids: Sequence[str], least: int) -> int:
    """Count the digits that it takes to tell all these ids apart."""
    shared = (len(commonprefix(pair)) for pair in pairwise(sorted(ids)))  # noqa: RUF071
    return max(least, 1 + max(shared, default=0))


def utc_time(nanoseconds: int) -> str:
    if nanoseconds in UNTIMED:
        return UNKNOWN[0]
    return f"{datetime.fromtimestamp(nanoseconds // 10**9, timezone.utc):%Y-%m-%d %H:%M:%S}"


def run_duration(run: Run) -> str:
    return _at_least(seconds(run.duration_s), run.has_ended) if run.is_timed else UNKNOWN[0]


def last_heard(run: Run) -> str | None:
    """Say how long ago an unfinished run was last heard from."""
    if run.last_heard_ns is None:
        return None
    ago_s = max(time.time_ns() - run.last_heard_ns, 0) / 1e9
    return f"{seconds(ago_s) if ago_s < 2 * _DAY_S else f'{ago_s // _DAY_S:.0f}d'} ago"


def _innermost(step: str | None) -> str:
    return flat((step or "").rpartition(" > ")[2])


def run_tokens(run: Run) -> Piece:
    known = [tokens for tokens in (run.input_tokens, run.output_tokens) if tokens is not None]
    return (_at_least(f"{sum(known):,}", run.usage_complete), "") if known else UNKNOWN


def run_cost(run: Run) -> Piece:
    cost = run.cost_usd
    return UNKNOWN if cost is None else (_at_least(dollars(cost), run.cost_complete), "")


def _at_least(figure: str, complete: bool) -> str:
    return figure if complete else figure + "+"


def _name(name: str | None) -> Piece:
    return UNKNOWN if name is None else (flat(name), "")


def _fitted(listed: list[Column], runs: Sequence[Run], margin: int) -> list[Column]:
    """Shorten and drop the columns that matter least, until the table fits."""
    if not fits(listed, margin):
        labels = ("EXPERIMENT", "CASE")
        listed = [c for c in listed if c.title not in labels or {*c.cells} != {UNKNOWN}]
    if fits(listed, margin):
        return listed
    today = f"{datetime.now(timezone.utc):%Y-%m-%d} "
    times = [text for text, _style in listed[1].cells]
    brief = [each.removeprefix(today) if each.startswith(today) else each[:10] for each in times]
    listed[1] = Column("STARTED", [(each, "") for each in brief], whole=True)

    alike = ["CREW"] if len({run.name for run in runs}) == 1 else []
    busy = ["TOKENS", "STARTED", "CASE"] if any(run.liveness for run in runs) else []
    for title in ["LLM", "TOOLS", *alike]:
        if not fits(listed, margin):
            listed = [column for column in listed if column.title != title]
    for title in ["COST", *busy, "TIME", "USER", "STARTED", "CREW", "HEARD", "STEP"]:
        if not fits(listed, margin, shortened=True):
            listed = [column for column in listed if column.title != title]
    return listed
