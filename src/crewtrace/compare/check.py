"""Checks stored runs: chooses them, evaluates the rules, and compares with the baseline."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from crewtrace.compare import overview, snapshot, sources
from crewtrace.compare.baseline import SnapshotBaseline
from crewtrace.compare.snapshot import Snapshot
from crewtrace.evaluation import notices, reuse, verdicts
from crewtrace.evaluation.profile import tools_by_alias
from crewtrace.evaluation.repeats import Look
from crewtrace.evaluation.results import evaluate
from crewtrace.judges.batch import Connect
from crewtrace.judges.session import with_judges
from crewtrace.model.overview import Overview
from crewtrace.model.results import Changes, Report
from crewtrace.rules.judge_question import Judge
from crewtrace.rules.plan import Plan
from crewtrace.rules.rule import Rule
from crewtrace.store import runs
from crewtrace.store.database import NoStore
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection

_ONLY_THE_BASELINE = (
    "the only runs that match are the baseline's own, and those are never judged. "
    "Run the crew again, then check"
)
_OLDER = "every checked run is older than the baseline's own, which are never judged"


@dataclass(frozen=True)
class CheckRequest:
    rules: Sequence[Rule]
    every_experiment: bool = False
    baseline: str | None = None  # a file or an experiment
    strict: bool = False
    is_wanted: Callable[[str], bool] | None = None  # chooses cases by name, on both sides
    with_overview: bool = False
    unpaired: bool = False
    look: Look | None = None  # under `--repeat auto`
    snapshot: Snapshot | None = None  # the baseline, already read. Its own runs are not left out


def check_store(
    request: CheckRequest, store: str | Path | None, selection: Selection, connect: Connect
) -> tuple[Report, Overview]:
    """Check the selected runs. `connect` reaches the models that rules name as judges."""
    saved = request.snapshot
    if saved is None and request.baseline is not None:
        saved = sources.from_file(request.baseline)
    try:
        return with_judges(
            store, connect, lambda db, judge: _check(request, db, judge, selection, saved)
        )
    except NoStore as error:
        if request.baseline is not None and saved is None:
            sources.refuse_missing_file(request.baseline)
        return _without_runs(request, selection, str(error))


def _check(
    request: CheckRequest, db: Store, judge: Judge, asked: Selection, saved: Snapshot | None
) -> tuple[Report, Overview]:
    selection = _candidates(request, db, asked, saved)
    plan = Plan.of(db, selection, judge)
    if not plan.run_count:
        reason = f"nothing matches: {selection.describe()}. `crewtrace runs` lists what is stored"
        if request.baseline is not None and runs.period(db, asked):
            reason = _ONLY_THE_BASELINE
        return _without_runs(request, selection, reason)

    reused = {} if request.baseline is None else reuse.of(plan)
    taken = overview.figures if request.with_overview or reused else None
    results = evaluate(plan, request.rules, measures=taken)
    baseline = None
    if request.baseline is not None:
        before = (
            sources.chosen(saved, selection)
            if saved
            else sources.from_experiment(
                db, judge, request.baseline, request.rules, selection, taken
            )
        )
        before = before.only(request.is_wanted) if request.is_wanted else before
        baseline = SnapshotBaseline(before, snapshot.of(results), reused, request.unpaired)
    decision = verdicts.decide(results, baseline, strict=request.strict, look=request.look)
    is_older = saved and not (asked.experiments or asked.runs) and _is_older(db, selection, saved)
    report = replace(
        decision.report,
        left_out=plan.left_out,
        selection=selection.describe(),
        baseline=request.baseline,
        changes=_changes(baseline, decision.report, plan) if baseline else None,
        messages=(
            *decision.report.messages,
            *([_OLDER] if is_older else []),
            *notices.of_cut_answers(plan),
        ),
    )
    if not request.with_overview:
        return report, Overview()
    return report, overview.of(results, decision, baseline)


def _candidates(
    request: CheckRequest, db: Store, selection: Selection, saved: Snapshot | None
) -> Selection:
    if saved:
        own = () if request.snapshot else saved.run_ids
        selection = replace(selection, without_run_ids=frozenset(own))
    elif request.baseline is not None:
        sources.require_experiment(db, request.baseline)
        selection = replace(selection, without_experiments=(request.baseline,))
    if request.is_wanted:
        wanted = frozenset(filter(request.is_wanted, runs.cases(db)))
        selection = replace(selection, only_cases=wanted)
    return selection if request.every_experiment else sources.newest_experiment(db, selection)


def _is_older(db: Store, selection: Selection, saved: Snapshot) -> bool:
    checked, own = runs.period(db, selection), runs.period(db, Selection().among(saved.run_ids))
    return bool(checked and own and own.first_ns > checked.last_ns)


def _changes(baseline: SnapshotBaseline, report: Report, plan: Plan) -> Changes | None:
    if not baseline.before.cases:
        return None
    from crewtrace.compare import changes  # slow to import

    # An older baseline knows an MCP tool only by CrewAI's name for it.
    before = baseline.before.profile.with_tools_renamed(tools_by_alias(plan))
    found = changes.between(before, baseline.after.profile)
    # Under reuse, a warning on duration is undecided in every build.
    is_open = any(each.verdict == "undecided" and each.severity == "error" for each in report.rules)
    if is_open or any(each.verdict == "fail" or each.broken_cases for each in report.rules):
        return found
    return Changes(warnings=found.warnings) if found.warnings else None


def _without_runs(
    request: CheckRequest, selection: Selection, reason: str
) -> tuple[Report, Overview]:
    report = verdicts.without_runs(request.rules, reason)
    return replace(report, selection=selection.describe(), baseline=request.baseline), Overview()
