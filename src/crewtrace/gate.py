"""The check itself: choose the runs, evaluate the rules, compare, and give verdicts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from crewtrace.baseline import comparing
from crewtrace.errors import CrewtraceError
from crewtrace.rules import loader, names
from crewtrace.rules.engine import Compiled, Evaluation
from crewtrace.rules.plan import Plan
from crewtrace.rules.results import Comparison, Report, RuleResult, Verdict, worst
from crewtrace.rules.rule import AS_BASELINE, Rule
from crewtrace.store.database import Database, NoStore, reading
from crewtrace.store.selection import Selection
from crewtrace.text import count, listing, one_line

_NO_BASELINE = "there is no baseline to compare with. Name one with --baseline"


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
    experiments, cases, crews, runs = ((v,) if v else () for v in (experiment, case, crew, run))
    return judge(
        loader.load([rules] if isinstance(rules, str | Path) else rules),
        store,
        Selection(experiments, cases, crews, runs, since, last),
        every_experiment=all,
        baseline=None if baseline is None else str(baseline),
        strict=strict,
    )


def judge(
    rules: Sequence[Rule],
    store: str | Path | None,
    selection: Selection,
    *,
    every_experiment: bool = False,
    baseline: str | None = None,
    strict: bool = False,
) -> Report:
    try:
        with reading(store) as db:
            if baseline is not None:
                _require_experiment(db, baseline)
                selection = replace(selection, without_experiments=(baseline,))
            if not every_experiment:
                selection = newest_experiment(db, selection)
            return _report(db, rules, selection, baseline, strict)
    except NoStore as error:
        return _without_runs(rules, selection, baseline, str(error))


def newest_experiment(db: Database, selection: Selection) -> Selection:
    """Unless an experiment or run is named, that of the newest run: a mended crew turns green."""
    if selection.experiments or selection.runs:
        return selection
    for (newest,) in db.rows(f"SELECT experiment FROM ({replace(selection, last=1).sql()})"):
        return replace(selection, experiments=(newest,) if newest else (), unlabelled=not newest)
    return selection


def _report(
    db: Database, rules: Sequence[Rule], selection: Selection, baseline: str | None, strict: bool
) -> Report:
    plan = Plan(db, selection)
    if not plan.run_count:
        reason = f"nothing matches: {selection.describe()}. `crewtrace runs` lists what is stored"
        if baseline is not None:
            reason += ". The baseline's own runs are never judged"
        return _without_runs(rules, selection, baseline, reason)
    evaluation, compiled = _evaluate(plan, rules)
    before: dict[str, list[comparing.Side]] = {}
    if baseline is not None:
        earlier = Selection((baseline,), selection.cases, selection.crews)
        past, past_rules = _evaluate(Plan(db, earlier), [r for r in rules if r.needs_baseline])
        for each in past_rules:
            before[each.rule.name] = [comparing.measured(past, each, r) for r in each.relatives]
    results = tuple(
        _result(evaluation, each, before.get(each.rule.name), strict) for each in compiled
    )

    binding = [result for result in results if result.severity == "error"]
    verdict = worst(result.verdict for result in binding or results)
    messages = []
    if verdict == "untriggered":
        verdict = "undecided"
        messages.append("no rule applied to any run, so nothing was checked")
    elif not binding:
        verdict = "pass"
    [(stored,)] = db.rows("SELECT count(*) FROM stored_runs")
    return Report(
        verdict=verdict,
        runs=plan.run_count,
        left_out=stored - plan.run_count,
        rules=results,
        selection=selection.describe(),
        baseline=baseline,
        messages=tuple(messages),
    )


def _evaluate(plan: Plan, rules: Iterable[Rule]) -> tuple[Evaluation, list[Compiled]]:
    evaluation = Evaluation(plan)
    compiled = [evaluation.compile(rule) for rule in rules]
    evaluation.execute()
    return evaluation, compiled


def _result(
    evaluation: Evaluation,
    compiled: Compiled,
    baseline: Sequence[comparing.Side] | None,
    strict: bool,
) -> RuleResult:
    rule = compiled.rule
    applied, violated, undecided = evaluation.counts(compiled)
    violations = evaluation.violations(compiled) if violated else []
    messages = [*compiled.name_check.typos.values(), *compiled.name_check.notes.values()]
    verdicts: list[Verdict] = ["undecided"] if compiled.name_check.typos else []
    comparisons: list[Comparison] = []
    if not applied:
        messages.append("it applied to no run" + (", which --strict fails" if strict else ""))
        verdicts.append("fail" if strict else "untriggered")
    elif rule.settings.holds == AS_BASELINE:
        verdicts.append("undecided")
        messages.append(_NO_BASELINE)
    else:
        share = float(rule.settings.holds)
        verdicts.append(_by_share(share, applied, violated, undecided))
        if share < 1:
            held = applied - violated - undecided
            rate = f"{held:,} of {count(applied, 'run')} ({held / applied:.1%})"
            messages.append(f"held in {rate}; expected {share * 100:g}%")
    if applied and compiled.relatives and baseline is None:
        verdicts.append("undecided")
        messages.append(_NO_BASELINE)
        undecided = applied - violated
    elif applied and baseline:
        for relative, before in zip(compiled.relatives, baseline, strict=True):
            comparison = comparing.compare(
                relative, before, comparing.measured(evaluation, compiled, relative)
            )
            comparisons.append(comparison)
            verdicts.append(comparison.verdict)
            if comparison.verdict == "fail":
                findings = comparing.offending_runs(evaluation, compiled, relative, comparison)
                violations += evaluation.located(evaluation.runs, findings)
    return RuleResult(
        name=rule.name,
        severity=rule.settings.severity,
        verdict=worst(verdicts),
        applied=applied,
        violated=len({violation.run_id for violation in violations}),
        undecided=undecided,
        violations=tuple(violations),
        doubts=tuple(evaluation.doubts(compiled) if undecided else ()),
        messages=tuple(dict.fromkeys(messages)),
        comparisons=tuple(comparisons),
        source=rule.place,
    )


def _by_share(share: float, applied: int, violated: int, undecided: int) -> Verdict:
    needed = round(share * applied, 9)
    if applied - violated < needed:
        return "fail"
    return "pass" if applied - violated - undecided >= needed else "undecided"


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


def _require_experiment(db: Database, name: str) -> None:
    query = "SELECT experiment FROM stored_runs WHERE experiment IS NOT NULL GROUP BY 1"
    known = [each for (each,) in db.rows(f"{query} ORDER BY max(start_ns) DESC")]
    if name not in known:
        nearest = names.meant(name, known)
        stored = f"The store has: {listing([one_line(each) for each in known]) or 'none'}."
        advice = f"Did you mean '{one_line(nearest)}'?" if nearest else stored
        raise CrewtraceError(f"--baseline '{one_line(name)}' names no stored experiment. {advice}")
