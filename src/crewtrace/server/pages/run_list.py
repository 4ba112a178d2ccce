"""Builds one page of the list of runs, newest first."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from crewtrace.model.results import shown_verdict
from crewtrace.model.run import Run, RunVerdict
from crewtrace.report.phrases import VERDICT_WORDS
from crewtrace.report.run_list import run_cost, run_duration, run_tokens, utc_time
from crewtrace.store import runs, verdicts
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection

PAGE_SIZE = 50
_MOST_CHOICES = 200
_WORST_FIRST = tuple(VERDICT_WORDS)


@dataclass(frozen=True)
class ListedRun:
    run: Run
    started: str
    figures: tuple[str, str, str]  # time, tokens and cost
    verdict: str | None  # None until a rule has been applied
    rules: list[str]  # those that did not pass, worst first


@dataclass(frozen=True)
class Page:
    runs: list[ListedRun]
    has_more: bool
    total: int  # over all pages
    cases: list[str]  # these three are offered as filters
    experiments: list[str]
    failed_rules: list[str]


def page(db: Store, filters: dict[str, str], before: tuple[int, str] | None) -> Page:
    """Read the page that follows the run `before`, which new runs leave as it is."""
    # Spaces around a pasted value are a slip, unless the stored one has them.
    given = {name: tuple({value, value.strip()}) for name, value in filters.items()}
    selection = Selection(
        cases=given.get("case", ()),
        experiments=given.get("experiment", ()),
        failed_rules=given.get("failed_rule", ()),
        wildcard=True,
    )
    newest = runs.find(db, replace(selection, before=before, last=PAGE_SIZE + 1))[::-1]
    found = verdicts.stored(db, [run.run_id for run in newest])
    return Page(
        runs=[_listed(run, found.get(run.run_id, ())) for run in newest[:PAGE_SIZE]],
        has_more=len(newest) > PAGE_SIZE,
        total=runs.total(db, selection),
        cases=_recent(db, "case_id"),
        experiments=_recent(db, "experiment"),
        failed_rules=verdicts.failed_rules(db, _MOST_CHOICES),
    )


def _recent(db: Store, label: runs.Label) -> list[str]:
    values = runs.recent_labels(db, label, 1000)
    return [value for value in values if len(value) <= 200][:_MOST_CHOICES]


def _listed(run: Run, found: Collection[RunVerdict]) -> ListedRun:
    ranked = sorted(
        (_WORST_FIRST.index(shown_verdict(each.severity, each.verdict)), each.rule)
        for each in found
    )
    return ListedRun(
        run=run,
        started=utc_time(run.start_ns),
        figures=(run_duration(run), run_tokens(run)[0], run_cost(run)[0]),
        verdict=_WORST_FIRST[ranked[0][0]] if ranked else None,
        rules=[rule for rank, rule in ranked if _WORST_FIRST[rank] != "pass"],
    )
