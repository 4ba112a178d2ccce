"""The check itself: choose the runs, evaluate the rules, compare, and give verdicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from crewtrace.compare import grid, single_cases, sources, verdicts
from crewtrace.compare.snapshot import SPENDING, Evaluated, Snapshot
from crewtrace.evaluation.overview import Overview
from crewtrace.judges.session import with_judges
from crewtrace.model.results import Changes, Report, RuleResult, worst
from crewtrace.rules import loader
from crewtrace.rules.assertions.health import ENDED_EARLY
from crewtrace.rules.plan import Plan
from crewtrace.rules.rule import Rule
from crewtrace.store.database import Database, NoStore
from crewtrace.store.selection import Selection
from crewtrace.text import count, short_id

_NO_OVERVIEW = Overview({}, {}, {})


def check(
    rules: str | Path | Iterable[str | Path] = loader.DEFAULT_FOLDER,
    *,
    store: str | Path | None = None,
    experiment: str | None = None,
    case: str | None = None,
    crew: str | None = None,
    run: str | None = None,
    since: datetime | None = None,
    last: int | None = None,
    all: bool = False,
    baseline: str | Path | None = None,
    strict: bool = False,
) -> Report:
    """Judge stored runs, as `crewtrace check` does. Bad input raises CrewtraceError."""
    if case:
        from crewtrace.redaction import redact_case  # slow to import

        case = redact_case(case)  # as it was stored
    experiments, cases, crews, runs = ((v,) if v else () for v in (experiment, case, crew, run))
    loaded = loader.load([rules] if isinstance(rules, str | Path) else rules)
    request = CheckRequest(loaded, all, None if baseline is None else str(baseline), strict)
    return judge(request, store, Selection(experiments, cases, crews, runs, since, last))[0]


@dataclass(frozen=True)
class CheckRequest:
    rules: Sequence[Rule]
    every_experiment: bool = False
    baseline: str | None = None  # a file or an experiment
    strict: bool = False
    is_wanted: Callable[[str], bool] | None = None  # chooses cases by name, on both sides
    with_overview: bool = False


def judge(
    request: CheckRequest, store: str | Path | None, selection: Selection
) -> tuple[Report, Overview]:
    saved = None if request.baseline is None else sources.from_file(request.baseline)
    try:
        return with_judges(store, lambda db: _judge_stored(request, db, selection, saved))
    except NoStore as error:
        if request.baseline is not None and saved is None:
            sources.refuse_missing_file(request.baseline)
        return _without_runs(request.rules, selection, request.baseline, str(error)), _NO_OVERVIEW


def _judge_stored(
    request: CheckRequest, db: Database, asked: Selection, saved: Snapshot | None
) -> tuple[Report, Overview]:
    selection = _candidates(request, db, asked, saved)
    plan = Plan(db, selection)
    if not plan.run_count:
        reason = f"nothing matches: {selection.describe()}. `crewtrace runs` lists what is stored"
        if request.baseline is not None and db.rows(replace(asked, last=1).sql()):
            reason = (
                "the only runs that match are the baseline's own, and those are never judged. "
                "Run the crew again, then check"
            )
        return _without_runs(request.rules, selection, request.baseline, reason), _NO_OVERVIEW

    measures = SPENDING if request.with_overview else {}
    together = [rule for rule in request.rules if not single_cases.stands_alone(rule)]
    alone = [rule for rule in request.rules if single_cases.stands_alone(rule)]
    evaluated = Evaluated(plan, together, measures)
    sides = None
    if request.baseline is not None:
        baseline = (
            sources.chosen(saved, selection)
            if saved
            else sources.from_experiment(db, request.baseline, together, selection, measures)
        )
        if request.is_wanted:
            baseline = baseline.only(request.is_wanted)
        sides = verdicts.Sides(baseline, evaluated.snapshot())
    shared = verdicts.of(evaluated, sides, request.strict)
    own = list(single_cases.judged(evaluated.evaluation, alone, request.strict))
    results = (*shared, *(result for result, _ in own))
    report = replace(
        _overall(results, plan.run_count),
        left_out=plan.left_out,
        selection=selection.describe(),
        baseline=request.baseline,
        changes=_changes(sides, results, plan) if sides else None,
    )
    if saved and not (asked.experiments or asked.runs) and _is_older(plan, saved):
        note = "every checked run is older than the baseline's own, which are never judged"
        report = replace(report, messages=(*report.messages, note))
    report = replace(report, messages=(*report.messages, *_cut_answers(plan)))
    if not request.with_overview:
        return report, _NO_OVERVIEW
    overview = grid.overview(evaluated, shared, sides.baseline if sides else None)
    tallies = {**overview.tallies, **{result.name: each for result, each in own}}
    return report, replace(overview, tallies=tallies)


def _candidates(
    request: CheckRequest, db: Database, selection: Selection, saved: Snapshot | None
) -> Selection:
    if saved:
        selection = sources.narrowed(selection, f"NOT {sources.is_among(saved.run_ids)}")
    elif request.baseline is not None:
        sources.require_experiment(db, request.baseline)
        selection = replace(selection, without_experiments=(request.baseline,))
    if request.is_wanted:
        stored = db.rows("SELECT DISTINCT coalesce(case_id, '') FROM stored_runs")
        selection = sources.of_cases(selection, [c for (c,) in stored if request.is_wanted(c)])
    return selection if request.every_experiment else sources.newest_experiment(db, selection)


def _is_older(plan: Plan, saved: Snapshot) -> bool:
    [(is_older,)] = plan.db.rows(
        f"SELECT min(start_ns) > (SELECT max(start_ns) FROM {plan.runs}) "
        f"FROM stored_runs WHERE {sources.is_among(saved.run_ids)}"
    )
    return bool(is_older)


def _cut_answers(plan: Plan) -> Iterator[str]:
    """Say so where a provider cut or filtered an answer, which no rule need have asked about."""
    for reason, happened in ENDED_EARLY.items():
        calls = plan.spans(f"finish_reason = '{reason}'")
        [(runs, example)] = plan.db.rows(f"SELECT count(DISTINCT run_id), min(run_id) FROM {calls}")
        if runs:
            yield (
                f"in {count(runs, 'run')}, such as {short_id(example)}, an answer {happened}. "
                "The key `incomplete_answers: 0` forbids that"
            )


def _overall(results: tuple[RuleResult, ...], runs: int) -> Report:
    binding = [result for result in results if result.severity == "error"]
    verdict = worst(result.verdict for result in binding or results)
    if verdict == "untriggered":
        reason = "no rule applied to any run, so nothing was checked"
        return Report(verdict="undecided", runs=runs, rules=results, messages=(reason,))
    return Report(verdict=verdict if binding else "pass", runs=runs, rules=results)


def _changes(sides: verdicts.Sides, results: Sequence[RuleResult], plan: Plan) -> Changes | None:
    if not sides.baseline.cases:
        return None
    from crewtrace.compare import changes

    # An older baseline knows an MCP tool only by CrewAI's name for it.
    served = plan.spans("alias IS NOT NULL AND NOT hosted")
    own_names = dict(plan.db.rows(f"SELECT DISTINCT alias, subject FROM {served}"))
    before = sides.baseline.profile.with_tools_renamed(own_names)
    found = changes.between(before, sides.candidate.profile)
    if any(each.verdict in ("fail", "undecided") or each.broken_cases for each in results):
        return found
    return Changes(warnings=found.warnings) if found.warnings else None


def _without_runs(
    rules: Sequence[Rule], selection: Selection, baseline: str | None, reason: str
) -> Report:
    results = tuple(
        RuleResult(
            name=rule.name,
            severity=rule.settings.severity,
            verdict="undecided",
            applied=0,
            violated=0,
            undecided=0,
            source=rule.place,
        )
        for rule in rules
    )
    return Report(
        verdict="undecided",
        runs=0,
        rules=results,
        selection=selection.describe(),
        baseline=baseline,
        messages=(f"no runs to check: {reason}",),
    )
