"""Defines `Selection`, the one way to choose runs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from itertools import groupby
from typing import NamedTuple

from crewtrace.conventions import VARIANT
from crewtrace.store.sql_text import is_among, is_in, literal
from crewtrace.store.text_search import has_text
from crewtrace.text import listing, one_line, short_id
from crewtrace.times import epoch_ns

ANY = "*"
STATUSES = ("ok", "error", "incomplete", "waiting", "running", "stuck", "dead")
NOW_NS = "epoch_ns(now())"
# Of a row of `stored_runs`. The `runs` view and `Run.liveness` say the same.
LIVENESS = (
    f"CASE WHEN dead_ns <= {NOW_NS} THEN 'dead' WHEN stuck THEN 'stuck'"
    " WHEN dead_ns IS NOT NULL THEN 'running' END"
)
CRASHED = f"(status = 'error' OR coalesce(dead_ns <= {NOW_NS}, FALSE))"
CALLED_MODEL = "CASE WHEN kind IN ('llm', 'embedding') THEN coalesce(model, subject) END"
SORTS = {
    "start": "start_ns",
    "duration": "end_ns - start_ns",
    "tokens": "coalesce(input_tokens + output_tokens, input_tokens, output_tokens)",
    "cost": "cost_usd",
    "llm_calls": "llm_calls",
    "tool_calls": "tool_calls",
}
# As the `runs` view has it, which a user's query may have narrowed to this very selection.
_WAITING = """SELECT run_id FROM stored_runs LEFT JOIN (
    SELECT first_run_id AS resumed_id, max(start_ns) AS resumed_ns
    FROM stored_runs WHERE first_run_id IS NOT NULL GROUP BY first_run_id
) resumed ON resumed_id = coalesce(first_run_id, run_id)
WHERE paused AND coalesce(resumed_ns <= start_ns, TRUE)"""


class VerdictFilter(NamedTuple):
    """Runs that the live check gave this verdict, or any, under one of these rules, or any."""

    verdict: str | None
    rules: tuple[str, ...] = ()

    def sql(self) -> str:
        judged = "run_id IN (SELECT run_id FROM stored_verdicts WHERE {})".format
        if self.verdict == "pass" and not self.rules:  # one rule that held makes no run pass
            troubled = judged("verdict != 'pass'")
            return f"status = 'ok' AND {judged('TRUE')} AND NOT ({troubled})"
        conditions = [is_in("rule", self.rules)] if self.rules else []
        conditions += [f"verdict = {literal(self.verdict)}"] if self.verdict else []
        return judged(" AND ".join(conditions))


class ScoreRange(NamedTuple):
    """Runs with a score of this name, whose mean is within the limits. People outrank judges."""

    name: str
    least: float | None = None
    most: float | None = None

    def sql(self) -> str:
        mean = "coalesce(avg(value) FILTER (source = 'person'), avg(value))"
        limits = {">=": self.least, "<=": self.most}
        within = [f"{mean} {sign} {at!r}" for sign, at in limits.items() if at is not None]
        given = f"stored_scores WHERE name = {literal(self.name)} GROUP BY run_id"
        having = f" HAVING {' AND '.join(within)}" if within else ""
        return f"run_id IN (SELECT run_id FROM {given}{having})"


@dataclass(frozen=True)
class Selection:
    """Filters on runs. Empty means no filter; several values of one filter mean any of them."""

    experiments: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    crews: tuple[str, ...] = ()
    runs: tuple[str, ...] = ()  # ids, or their beginnings
    since: datetime | None = None  # UTC unless it has a zone
    last: int | None = None  # the newest runs that pass the other filters
    until: datetime | None = None  # and not at that moment itself
    users: tuple[str, ...] = ()
    sessions: tuple[str, ...] = ()
    metadata: tuple[tuple[str, str], ...] = ()  # each key must have one of the values given for it
    without_experiments: tuple[str, ...] = ()
    unlabelled: bool = False  # only runs with no experiment
    search: str = ""  # in a run's content, errors or ids, in any letter case
    statuses: tuple[str, ...] = ()  # of STATUSES
    sort: str | None = None  # a key of SORTS, to list the largest first. It selects nothing
    ascending: bool = False
    # These narrow it further for crewtrace's own ends, and its description leaves them out.
    only_run_ids: frozenset[str] | None = None
    without_run_ids: frozenset[str] = frozenset()
    without_variants: bool = False  # runs whose crew `bisect`, `mutate` or `--models` changed
    only_cases: frozenset[str] | None = None  # "" stands for the runs that have none
    failed_rules: tuple[str, ...] = ()  # these two go by the live check's verdicts
    undecided_rules: tuple[str, ...] = ()
    verdict: VerdictFilter | None = None
    failing: bool = False  # only runs that ended in an error, died, or failed a rule
    score: ScoreRange | None = None
    tools: tuple[str, ...] = ()  # that the run called
    models: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    before: tuple[int, str] | None = None  # a run's start and id, for the next page of a list
    ended_since_ns: int | None = None  # or, if it has not ended, last heard from
    wildcard: bool = False  # whether ANY as a label, rule or tool stands for any value

    def among(self, run_ids: Iterable[str]) -> Selection:
        """Narrow the selection to the runs with these whole ids. No ids select no run."""
        return replace(self, only_run_ids=frozenset(run_ids))

    def as_written(self) -> Selection:
        """Leave out the runs of variants, unless experiments or runs are named."""
        return replace(self, without_variants=not (self.experiments or self.runs))

    def sql(self, period: str = "TRUE") -> str:
        """Give a query for the selected rows of `stored_runs`. `period` limits a scan of spans."""
        query = "SELECT * FROM stored_runs"
        if conditions := self._conditions(period):
            query += " WHERE " + " AND ".join(conditions)
        if self.last is not None:
            query += f" ORDER BY start_ns DESC, run_id DESC LIMIT {self.last:d}"
        return query

    def span_period(self) -> str:
        """Give a condition that the runs' spans meet, and that skips most older ones."""
        return f"start_ns >= (SELECT min(first_ns) FROM ({self.sql()}))" if self.since else "TRUE"

    def order(self) -> str:
        """Give the ORDER BY keys for a list of the runs: oldest first, unless it is sorted."""
        if self.sort is None:
            return "start_ns, run_id"
        way = "ASC" if self.ascending else "DESC"
        return f"{SORTS[self.sort]} {way} NULLS LAST, start_ns {way}, run_id {way}"

    def view_order(self) -> str:
        """Give the same order for rows of the `runs` view."""
        in_view = self.order().replace(SORTS["duration"], "duration_s")
        return in_view.replace("start_ns", "start_time")

    def excluded(self) -> str:
        """Give the condition for a run to be left out by name, as a baseline's own are."""
        conditions = [is_among(self.without_run_ids)] if self.without_run_ids else []
        if self.without_experiments:
            conditions.append(f"coalesce({is_in('experiment', self.without_experiments)}, FALSE)")
        return " OR ".join(conditions) or "FALSE"

    def describe(self) -> str:
        """Give the selection as a phrase: "all runs", "the last 5 runs of experiment v2"."""
        filters = [
            _named("experiment", self.experiments),
            _named("case", self.cases),
            _named("crew", self.crews),
            _named("user", self.users),
            _named("session", self.sessions),
            *(f"{one_line(key)}={one_line(value)}" for key, value in self.metadata),
        ]
        phrase = "runs"
        if self.last is not None:
            phrase = "the last run" if self.last == 1 else f"the last {self.last:,} runs"
        if any(filters):
            phrase += " of " + ", ".join(filter(None, filters))
        if self.runs:
            phrase += " with " + _named("id", tuple(map(short_id, self.runs)))
        if self.statuses:
            phrase += f" with status {' or '.join(self.statuses)}"
        if self.search:
            phrase += f" containing '{one_line(self.search)}'"
        if self.since:
            phrase += f" since {_in_utc(self.since):%Y-%m-%d %H:%M:%S} UTC"
        if self.until:
            phrase += f" until {_in_utc(self.until):%Y-%m-%d %H:%M:%S} UTC"
        if self.unlabelled:
            phrase += " with no experiment"
        elif self.without_experiments and not (self.experiments or self.runs):
            phrase += " outside " + _named("experiment", self.without_experiments)
        return "all runs" if phrase == "runs" else phrase

    def _conditions(self, period: str) -> list[str]:
        named = {"experiment": self.experiments, "case_id": self.cases, "name": self.crews}
        named |= {"user_id": self.users, "session_id": self.sessions}
        for key, value in self.metadata:
            named[metadata_value(key)] = (*named.get(metadata_value(key), ()), value)
        conditions = [self._one_of(column, values) for column, values in named.items() if values]
        for verdict, rules in (("fail", self.failed_rules), ("undecided", self.undecided_rules)):
            if rules:
                found = f"verdict = '{verdict}' AND {self._one_of('rule', rules)}"
                conditions.append(f"run_id IN (SELECT run_id FROM stored_verdicts WHERE {found})")
        if self.tools:
            called = f"{period} AND kind = 'tool' AND {self._one_of('subject', self.tools)}"
            conditions.append(f"run_id IN (SELECT run_id FROM stored_spans WHERE {called})")
        for column, values in ((CALLED_MODEL, self.models), ("agent", self.agents)):
            if values:
                used = f"{period} AND {self._one_of(column, values)}"
                conditions.append(f"run_id IN (SELECT run_id FROM stored_spans WHERE {used})")
        conditions += [each.sql() for each in (self.verdict, self.score) if each]
        if self.failing:
            conditions.append(f"({CRASHED} OR {VerdictFilter('fail').sql()})")
        if self.statuses:
            shown = f"CASE WHEN run_id IN ({_WAITING}) THEN 'waiting' ELSE status END"
            either = (is_in(each, self.statuses) for each in (shown, f"coalesce({LIVENESS}, '')"))
            conditions.append(f"({' OR '.join(either)})")
        if self.search:
            conditions.append(has_text(self.search, period))
        if self.before:
            start, run_id = self.before[0], literal(self.before[1])
            conditions.append(f"(start_ns < {start} OR (start_ns = {start} AND run_id < {run_id}))")
        if self.runs:
            by_length = groupby(sorted(self.runs, key=len), len)
            beginnings = (is_in(f"substr(run_id, 1, {n})", tuple(ids)) for n, ids in by_length)
            conditions.append(f"({' OR '.join(beginnings)})")
        if self.since:
            conditions.append(f"start_ns >= {epoch_ns(self.since)}")
        if self.ended_since_ns is not None:
            conditions.append(f"end_ns >= {self.ended_since_ns:d}")
        if self.until:
            conditions.append(f"start_ns < {epoch_ns(self.until)}")
        if self.unlabelled:
            conditions.append("experiment IS NULL")
        if self.without_experiments or self.without_run_ids:
            conditions.append(f"NOT ({self.excluded()})")
        if self.without_variants:
            conditions.append(f"{metadata_value(VARIANT)} IS NULL")
        if self.only_run_ids is not None:
            conditions.append(is_among(self.only_run_ids))
        if self.only_cases is not None:
            conditions.append(is_in("coalesce(case_id, '')", self.only_cases))
        return conditions

    def _one_of(self, column: str, values: tuple[str, ...]) -> str:
        return f"{column} IS NOT NULL" if self.wildcard and ANY in values else is_in(column, values)


def metadata_value(key: str, column: str = "metadata") -> str:
    """Give SQL for one key of a run's metadata, as text."""
    pointer = "/" + key.replace("~", "~0").replace("/", "~1")
    return f"json_extract_string({column}, {literal(pointer)})"


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(timezone.utc) if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def _named(noun: str, values: tuple[str, ...]) -> str:
    if not values:
        return ""
    plural = "s" if len(values) > 1 else ""
    return f"{noun}{plural} {listing([one_line(value) for value in values])}"
