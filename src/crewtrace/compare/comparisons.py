"""Compares a rule's figures with the baseline's, and words the result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from statistics import fmean

from crewtrace.compare import bands
from crewtrace.compare.pairs import Pairing, applied_only, cases_named, chance, sentences
from crewtrace.compare.snapshot import Snapshot
from crewtrace.model.results import CaseFigures, Comparison, Verdict
from crewtrace.rules.assertions.base import Finding, Relative
from crewtrace.text import count

NOT_SAVED = (
    "the rule is new, or was edited since the baseline was saved. "
    "Save it again: `crewtrace baseline save`"
)


def paired_up(measure: str, key: str, before: Snapshot, after: Snapshot) -> Pairing[float] | None:
    baseline, candidate = before.measured(measure), after.measured(measure)
    if baseline is None or candidate is None:
        return None
    return Pairing(applied_only(baseline), applied_only(candidate), key)


def compare(
    relative: Relative, measure: str, before: Snapshot, after: Snapshot
) -> tuple[Comparison, list[Finding]]:
    """Return the comparison and, if it fails, the runs that are outside the band."""
    pairing = paired_up(measure, relative.key, before, after)
    if pairing is None or not pairing.is_possible:
        reason = sentences(pairing.doubts) if pairing else NOT_SAVED
        return Comparison(measure=relative.key, verdict="undecided", message=reason), []

    pairs = {case: (pairing.before[case], pairing.after[case]) for case in pairing.shared}
    if pairs:
        found = bands.compare_paired(pairs, relative.band)
        basis = f"over {count(len(pairs), 'case')}"
    else:
        earlier, later = pairing.groups()
        found = bands.compare_groups(earlier, later, relative.band)
        basis = f"unpaired, as no case is on both sides: {count(len(later), 'run')} "
        basis += f"against {len(earlier):,}"
    if found.p_value is not None:
        basis += f", {chance(found.p_value)}"
    parts = [f"{relative.key} {_change(relative, found.baseline, found.candidate)} a run ({basis})"]
    verdict: Verdict = "undecided" if pairing.doubts else "pass"
    if found.is_confirmed:
        verdict = "fail"
    elif found.outliers:
        verdict = "fail"
        parts.append(f"far outside the band: {cases_named(found.outliers)}")
    elif not found.is_inside:
        verdict = "undecided"
        parts.append("that is outside the band, but within the noise. Run more cases or repeats")
    comparison = Comparison(
        measure=relative.key,
        verdict=verdict,
        message=sentences([*parts, *pairing.doubts, *pairing.notes]),
        baseline=found.baseline,
        candidate=found.candidate,
        p_value=found.p_value,
        paired=pairing.is_paired,
        cases=tuple(
            CaseFigures(
                case=case, baseline=fmean(old), candidate=fmean(new), outlier=case in found.outliers
            )
            for case, (old, new) in pairs.items()
        ),
    )
    if not pairs:
        usual = dict.fromkeys(pairing.after if found.is_confirmed else (), found.baseline)
    else:
        usual = {c: fmean(pairs[c][0]) for c in (pairs if found.is_confirmed else found.outliers)}
    return comparison, list(_outside(relative, measure, usual, after))


def _outside(
    relative: Relative, measure: str, usual: Mapping[str, float], after: Snapshot
) -> Iterator[Finding]:
    for name, before in usual.items():
        case = after.cases[name]
        for run_id, value in zip(case.runs, case.measurements[measure], strict=True):
            if value is None or isinstance(value, str):
                continue
            if not bands.is_inside(before, value, relative.band):
                yield Finding(run_id, None, f"{relative.key} {_change(relative, before, value)}")


def _change(relative: Relative, before: float, after: float) -> str:
    show = relative.unit.show
    if before == after:
        return f"stayed at {show(after)}"
    share = f" {abs(after / before - 1):.0%}," if before else ""
    return f"{'rose' if after > before else 'fell'}{share} from {show(before)} to {show(after)}"
