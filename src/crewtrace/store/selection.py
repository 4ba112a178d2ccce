"""Which runs a command reads."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from itertools import groupby

from crewtrace.store.sql_text import is_among, is_in
from crewtrace.text import listing, one_line, short_id

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


@dataclass(frozen=True)
class Selection:
    """Filters on runs. Empty means no filter; several values of one filter mean any of them."""

    experiments: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    crews: tuple[str, ...] = ()
    runs: tuple[str, ...] = ()  # ids, or their beginnings
    since: datetime | None = None  # UTC unless it has a zone
    last: int | None = None  # the newest runs that pass the other filters
    without_experiments: tuple[str, ...] = ()
    unlabelled: bool = False  # only runs with no experiment
    # These narrow it further for crewtrace's own ends, and its description leaves them out.
    only_run_ids: frozenset[str] | None = None
    without_run_ids: frozenset[str] = frozenset()
    only_cases: frozenset[str] | None = None  # "" stands for the runs that have none

    def among(self, run_ids: Iterable[str]) -> Selection:
        """Narrow it to the runs with these whole ids. No ids select no run."""
        return replace(self, only_run_ids=frozenset(run_ids))

    def sql(self) -> str:
        """A query for every `stored_runs` column of the selected runs, with no parameters."""
        query = "SELECT * FROM stored_runs"
        if conditions := self._conditions():
            query += " WHERE " + " AND ".join(conditions)
        if self.last is not None:
            query += f" ORDER BY start_ns DESC, run_id DESC LIMIT {self.last:d}"
        return query

    def describe(self) -> str:
        """The selection as a phrase: "all runs", "the last 5 runs of experiment v2, case a"."""
        filters = [
            _named("experiment", self.experiments),
            _named("case", self.cases),
            _named("crew", self.crews),
        ]
        phrase = "runs"
        if self.last is not None:
            phrase = "the last run" if self.last == 1 else f"the last {self.last:,} runs"
        if any(filters):
            phrase += " of " + ", ".join(filter(None, filters))
        if self.runs:
            phrase += " with " + _named("id", tuple(map(short_id, self.runs)))
        if self.since:
            phrase += f" since {_in_utc(self.since):%Y-%m-%d %H:%M:%S} UTC"
        if self.unlabelled:
            phrase += " with no experiment"
        elif self.without_experiments and not (self.experiments or self.runs):
            phrase += " outside " + _named("experiment", self.without_experiments)
        return "all runs" if phrase == "runs" else phrase

    def _conditions(self) -> list[str]:
        named = {"experiment": self.experiments, "case_id": self.cases, "name": self.crews}
        conditions = [is_in(column, values) for column, values in named.items() if values]
        if self.runs:
            by_length = groupby(sorted(self.runs, key=len), len)
            beginnings = (is_in(f"substr(run_id, 1, {n})", tuple(ids)) for n, ids in by_length)
            conditions.append(f"({' OR '.join(beginnings)})")
        if self.since:
            microseconds = (_in_utc(self.since) - _EPOCH) // timedelta(microseconds=1)
            conditions.append(f"start_ns >= {microseconds * 1000}")
        if self.unlabelled:
            conditions.append("experiment IS NULL")
        if self.without_experiments:
            left_out = is_in("experiment", self.without_experiments)
            conditions.append(f"(experiment IS NULL OR NOT ({left_out}))")
        if self.only_run_ids is not None:
            conditions.append(is_among(self.only_run_ids))
        if self.without_run_ids:
            conditions.append(f"NOT {is_among(self.without_run_ids)}")
        if self.only_cases is not None:
            conditions.append(is_in("coalesce(case_id, '')", self.only_cases))
        return conditions


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(timezone.utc) if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def _named(noun: str, values: tuple[str, ...]) -> str:
    if not values:
        return ""
    plural = "s" if len(values) > 1 else ""
    return f"{noun}{plural} {listing([one_line(value) for value in values])}"
