"""Finds what differs between two profiles, to explain a regression. It decides no verdict."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from crewtrace.compare import definition_changes
from crewtrace.compare.pairs import shared_cases
from crewtrace.evaluation.profile import CaseProfile, Profile, Spender
from crewtrace.model.results import Changes, Departure, TokenShift
from crewtrace.text import listing, one_line

_NOTABLE_SHARE = 0.01  # of a run's tokens


def between(before: Profile, after: Profile) -> Changes:
    """Compare the cases that pair up, or else all of them."""
    shared = shared_cases(before.cases, after.cases)
    if shared:
        before, after = before.only(set(shared)), after.only(set(shared))
    return Changes(
        edits=definition_changes.edits(before, after, shared),
        tokens=_token_shifts(before, after, shared),
        departures=_departures(before, after, shared),
        warnings=tuple(_model_warnings(before, after)),
    )


def _token_shifts(before: Profile, after: Profile, shared: Sequence[str]) -> tuple[TokenShift, ...]:
    if shared:
        known = {c for c in shared if None not in (before.cases[c].tokens, after.cases[c].tokens)}
        before, after = before.only(known), after.only(known)
    old, new = _mean_tokens(before.cases.values()), _mean_tokens(after.cases.values())
    if not (old and new):
        return ()
    totals: dict[Spender, float] = defaultdict(float)
    for (kind, _name), tokens in old.items():
        totals[kind] += tokens
    least = max(max(totals.values()) * _NOTABLE_SHARE, 1)
    shifts = [
        TokenShift(
            kind=kind,
            name=name,
            baseline=round(old.get((kind, name), 0.0), 1),
            candidate=round(new.get((kind, name), 0.0), 1),
        )
        for kind, name in sorted(old.keys() | new.keys())
    ]
    notable = [shift for shift in shifts if abs(shift.candidate - shift.baseline) >= least]
    return tuple(sorted(notable, key=lambda shift: -abs(shift.candidate - shift.baseline)))


def _mean_tokens(cases: Iterable[CaseProfile]) -> dict[tuple[Spender, str], float]:
    known = [case.tokens for case in cases if case.tokens is not None]
    totals: Counter[tuple[Spender, str]] = Counter()
    for tokens in known:
        totals.update({(kind, name): n for kind in tokens for name, n in tokens[kind].items()})
    return {key: total / len(known) for key, total in totals.items()}


def _departures(before: Profile, after: Profile, shared: Sequence[str]) -> tuple[Departure, ...]:
    """Find where each new sequence leaves the baseline's sequence that it follows furthest."""
    cases_by_fork: dict[tuple[tuple[str, ...], str | None, str | None], list[str]] = {}
    for case in shared:
        usual = before.cases[case].sequences
        forks = [
            max((_fork(old, new) for old in usual), key=lambda fork: len(fork[0]))
            for new in after.cases[case].sequences
            if usual and new not in usual
        ]
        if forks:
            cases_by_fork.setdefault(min(forks, key=lambda fork: len(fork[0])), []).append(case)
    departures = (
        Departure(cases=tuple(cases), after=common, baseline=old, candidate=new)
        for (common, old, new), cases in cases_by_fork.items()
    )
    return tuple(sorted(departures, key=lambda departure: -len(departure.cases)))


def _fork(old: Sequence[str], new: Sequence[str]) -> tuple[tuple[str, ...], str | None, str | None]:
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))
    common = tuple(tool for tool, _same in alike)
    return common, next(iter(old[len(common) :]), None), next(iter(new[len(common) :]), None)


def _model_warnings(before: Profile, after: Profile) -> Iterator[str]:
    old, new = (
        {model for case in side.cases.values() for model in case.models} for side in (before, after)
    )
    if not (old and new - old):
        return
    was, now = (
        listing([one_line(model) for model in sorted(models)], 3)
        for models in (old - new or old, new - old)
    )
    changed = f"the answering model changed from {was} to {now}"
    if not old - new:
        changed = f"{now} now answers as well as {was}"
    asked = [definition_changes.models_asked_for(side) for side in (before, after)]
    if asked[0] == asked[1]:
        changed += ". A provider's update can look like a regression of your own"
    yield changed
