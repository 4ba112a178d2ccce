"""Builds a check's overview: each case's runs and results, beside the baseline's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from crewtrace.compare import bands
from crewtrace.compare.baseline import SnapshotBaseline
from crewtrace.compare.snapshot import CaseSnapshot, Snapshot
from crewtrace.evaluation import measures
from crewtrace.evaluation.measures import NOT_APPLIED, Measurement
from crewtrace.evaluation.profile import Profile, tools_by_alias
from crewtrace.evaluation.results import Results
from crewtrace.evaluation.verdicts import Decision, RuleDecision
from crewtrace.model.overview import FIGURES, NO_CASE, CaseSide, Cell, Cells, Overview
from crewtrace.rules.scope import Scope


def figures(scope: Scope) -> dict[str, str]:
    """Add the measures that an overview needs to an evaluation."""
    return {name: scope.plan.column(measures.STANDARD[name].exactly(scope)) for name in FIGURES}


def of(results: Results, decision: Decision, baseline: SnapshotBaseline | None) -> Overview:
    before = baseline.before if baseline else Snapshot(rules={}, cases={}, profile=Profile())
    now, then = baseline.after.profile if baseline else Profile(), before.profile
    if before.cases:  # an older baseline knows an MCP tool only by CrewAI's name for it
        then = then.with_tools_renamed(tools_by_alias(results.plan))
    by_case = results.units_by_case
    measured = {case: results.measurements(units) for case, units in by_case.items()}
    return Overview(
        cells=decision.cells(),
        unsettled=decision.unsettled,
        candidate={
            case: measures.case_means(len(by_case[case]), own) for case, own in measured.items()
        },
        baseline={
            name: measures.case_means(len(case.runs), case.measurements)
            for name, case in before.cases.items()
        },
        baseline_cells=_baseline_cells(results, before),
        past_band={each.result.name: _past_band(each) for each in decision.rules},
        candidate_runs={
            case: _side([unit.run_id for unit in units], measured[case], now, case)
            for case, units in by_case.items()
        },
        baseline_runs={
            name: _side(case.runs, case.measurements, then, name)._replace(best_run=_best(case))
            for name, case in before.cases.items()
        },
    )


def _side(
    run_ids: Sequence[str],
    measured: Mapping[str, Sequence[Measurement]],
    profile: Profile,
    case: str,
) -> CaseSide:
    known = {
        name: [None if isinstance(value, str) else value for value in measured[name]]
        for name in FIGURES
        if name in measured
    }
    return CaseSide(run_ids, known, profile.cases[case].sequences if case in profile.cases else ())


def _best(case: CaseSnapshot) -> str:
    def rank(place: int) -> tuple[int, int]:
        results = (*case.results.values(), *case.expected.values())
        return sum(own[place] == "fail" for own in results), -place

    return case.runs[min(range(len(case.runs)), key=rank)]


def _baseline_cells(results: Results, before: Snapshot) -> Cells:
    rules = (each.rule for each in results.rules if each.rule.decides_single_runs)
    return {
        rule.name: {
            case: Cell(len(own) - own.count(NOT_APPLIED), own.count("fail"), own.count("undecided"))
            for case, own in saved.items()
        }
        for rule in rules
        if before.cases and (saved := before.results_of(rule)) is not None
    }


def _past_band(decision: RuleDecision) -> frozenset[str]:
    """Find the cases that a failed comparison blames, and whose own mean is outside its band."""
    if not decision.result.comparisons:
        return frozenset()
    added = set(decision.result.violations).difference(decision.results.violations)
    blamed = {violation.case or NO_CASE for violation in added}
    pairs = zip(decision.results.bands, decision.result.comparisons, strict=True)
    return frozenset(
        each.case
        for relative, comparison in pairs
        if comparison.verdict == "fail"
        for each in comparison.cases
        if each.case and each.case in blamed
        if not bands.is_inside(each.baseline, each.candidate, relative.band)
    )
