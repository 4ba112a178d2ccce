"""A rule's figures against the baseline's, in words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from crewtrace.baseline import totals
from crewtrace.rules.assertions.base import Finding, Relative
from crewtrace.rules.engine import Compiled, Evaluation
from crewtrace.rules.results import CaseFigures, Comparison, Verdict
from crewtrace.text import count, listing, one_line

NO_CASE = ""

# For each case that a rule applies to, each run's figure: None where data is missing.
ByCase = Mapping[str, Sequence[float | None]]


@dataclass(frozen=True)
class Side:
    figures: ByCase
    cases: Collection[str]  # every case, whether or not the rule applies to it


def measured(evaluation: Evaluation, compiled: Compiled, relative: Relative) -> Side:
    figures: dict[str, list[float | None]] = defaultdict(list)
    cases = set()
    for run in evaluation.runs.rows("case_id", compiled.state, relative.value):
        cases.add(case := run["case_id"] or NO_CASE)
        if run[compiled.state] is not None:
            figures[case].append(run[relative.value])
    return Side(figures, cases)


def compare(relative: Relative, baseline: Side, candidate: Side) -> Comparison:
    before, after = _known(baseline.figures), _known(candidate.figures)
    is_paired = bool((set(baseline.cases) & set(candidate.cases)) - {NO_CASE})
    shared = sorted(before.keys() & after.keys())
    doubts = []
    if is_paired and (absent := sorted(set(baseline.figures) - set(candidate.cases))):
        doubts.append(
            f"the candidate has no run of the baseline's {_cases(absent)}. "
            "Run every case, or choose some with --case"
        )
    if unknown := sorted(set(baseline.figures) - set(before)):
        doubts.append(f"the baseline has no {relative.key} for {_cases(unknown)}. Record it again")
    if not (shared if is_paired else before and after):
        nothing = "there are no runs on both sides to compare"
        return Comparison(
            measure=relative.key, verdict="undecided", message=". ".join(doubts) or nothing
        )

    if is_paired:
        found = totals.compare_paired({c: (before[c], after[c]) for c in shared}, relative.band)
        basis = f"over {count(len(shared), 'case')}"
    else:
        groups = [[value for each in side.values() for value in each] for side in (before, after)]
        found = totals.compare_groups(groups[0], groups[1], relative.band)
        basis = f"unpaired, as no case is on both sides: {count(len(groups[1]), 'run')} "
        basis += f"against {len(groups[0]):,}"
    cases = tuple(
        CaseFigures(
            case=case,
            baseline=fmean(before[case]),
            candidate=fmean(after[case]),
            outlier=case in found.outliers,
        )
        for case in (shared if is_paired else ())
    )
    chance = ""
    if found.p_value is not None:
        chance = ", p < 0.001" if found.p_value < 0.001 else f", p = {found.p_value:.2g}"
    change = _change(relative, found.baseline, found.candidate)
    sentences = [f"{relative.key} {change} a run ({basis}{chance})"]
    verdict: Verdict = "pass"
    if found.is_confirmed or found.outliers:
        verdict = "fail"
        if not found.is_confirmed:
            sentences.append(f"Far outside the band: {_cases(found.outliers)}")
    elif not found.is_inside:
        verdict = "undecided"
        sentences.append(
            "That is outside the band, but within the noise. Run more cases or repeats"
        )
    elif doubts:
        verdict = "undecided"
    sentences += [doubt[0].upper() + doubt[1:] for doubt in doubts]
    if is_paired and (new := sorted(set(after) - set(baseline.figures))):
        sentences.append(f"Left out, as the baseline has no such run: {_cases(new)}")
    return Comparison(
        measure=relative.key,
        verdict=verdict,
        message=". ".join(sentences),
        baseline=found.baseline,
        candidate=found.candidate,
        p_value=found.p_value,
        paired=is_paired,
        cases=cases,
    )


def offending_runs(
    evaluation: Evaluation, compiled: Compiled, relative: Relative, failed: Comparison
) -> list[Finding]:
    """The runs outside the band: in every case if the total is, or else in the outlying ones."""
    assert failed.baseline is not None and failed.candidate is not None
    only_outliers = totals.is_inside(failed.baseline, failed.candidate, relative.band)
    usual = {each.case: each.baseline for each in failed.cases if each.outlier or not only_outliers}
    findings = []
    for run in evaluation.runs.where(f"{compiled.state} IS NOT NULL").rows(
        "case_id", relative.value
    ):
        before = usual.get(run["case_id"] or NO_CASE) if failed.paired else failed.baseline
        after = run[relative.value]
        if (
            before is not None
            and after is not None
            and not totals.is_inside(before, after, relative.band)
        ):
            findings.append(
                Finding(run["run_id"], None, f"{relative.key} {_change(relative, before, after)}")
            )
    return findings


def _change(relative: Relative, before: float, after: float) -> str:
    show = relative.unit.show
    if before == after:
        return f"stayed at {show(after)}"
    share = f" {abs(after / before - 1):.0%}," if before else ""
    return f"{'rose' if after > before else 'fell'}{share} from {show(before)} to {show(after)}"


def _known(figures: ByCase) -> dict[str, list[float]]:
    known = {case: [v for v in values if v is not None] for case, values in figures.items()}
    return {case: values for case, values in known.items() if values}


def _cases(cases: Sequence[str]) -> str:
    names = listing([one_line(case or "(none)", 40) for case in cases])
    return f"case{'s' if len(cases) > 1 else ''} {names}"
