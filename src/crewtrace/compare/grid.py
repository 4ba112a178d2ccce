"""Results and spending case by case."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean

from crewtrace.compare.snapshot import NOT_APPLIED, Evaluated, Measurement, Snapshot, results_in
from crewtrace.evaluation.overview import Overview, Spending, Tally
from crewtrace.model.results import RuleResult


def overview(
    evaluated: Evaluated, results: Sequence[RuleResult], baseline: Snapshot | None
) -> Overview:
    by_case = evaluated.rows_by_case()
    tallies: dict[str, dict[str, Tally]] = {}
    for compiled, result in zip(evaluated.rules, results, strict=True):
        # A band's violations and doubts come from the comparison, and not from each run's result.
        offending = {violation.run_id for violation in result.violations}
        is_uncompared = bool(compiled.relatives) and (
            not result.comparisons or any(c.verdict == "undecided" for c in result.comparisons)
        )
        tallies[result.name] = {}
        for case, rows in by_case.items():
            violated = sum(row["run_id"] in offending for row in rows)
            rest = results_in([row for row in rows if row["run_id"] not in offending], compiled)
            others = len(rest) - rest.count(NOT_APPLIED)
            if violated + others:
                undecided = others if is_uncompared else rest.count("undecided")
                tallies[result.name][case] = Tally(violated + others, violated, undecided)
    earlier = baseline.cases if baseline else {}
    return Overview(
        tallies=tallies,
        candidate={
            case: _spending(len(rows), evaluated.measurements(rows))
            for case, rows in by_case.items()
        },
        baseline={name: _spending(len(c.runs), c.measurements) for name, c in earlier.items()},
    )


def _spending(runs: int, measurements: Mapping[str, Sequence[Measurement]]) -> Spending:
    def mean(measure: str) -> float | None:
        known = [v for v in measurements.get(measure, ()) if isinstance(v, int | float)]
        return fmean(known) if known else None

    return Spending(runs, mean("tokens"), mean("duration"))
