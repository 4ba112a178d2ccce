"""Measures how well a model's scores agree with people's."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from crewtrace.rules.quantity import Band, Bounds
from crewtrace.text import count, one_line

Pair = tuple[float, float]  # the model's score and the people's mean, for one output


class Agreement(NamedTuple):
    same: int
    outputs: int
    kappa: float | None  # of yes and no
    mean_difference: float | None  # of numbers


def measured(pairs: Sequence[Pair]) -> Agreement:
    """Measure agreement with no rule at hand. Scores from 0 to 1 count as yes or no."""
    if all(model in (0, 1) and 0 <= people <= 1 for model, people in pairs):
        votes = _votes(pairs)
        same = sum(model == people for model, people in votes)
        return Agreement(same, len(votes), kappa(votes) if votes else None, None)
    same = sum(model == people or model == round(people) for model, people in pairs)
    return Agreement(same, len(pairs), None, fmean(abs(model - people) for model, people in pairs))


def described(name: str, pairs: Sequence[Pair], limits: Bounds | Band | None) -> str | None:
    """Describe the agreement.

    `limits` is None for yes or no, where people go by their majority and a tie is left out.
    """
    if limits is None:
        if not (votes := _votes(pairs)):
            return None
        value = kappa(votes)
        measure = "undefined, as all gave one answer" if value is None else f"{value:.2f}"
        return f"{_opening(name, votes)}; Cohen's kappa {measure}"
    if not pairs:
        return None
    gap = f"mean absolute difference {fmean(abs(model - people) for model, people in pairs):.2f}"
    if isinstance(limits, Band):
        return f"{_opening(name, [(m, round(p)) for m, p in pairs])}; {gap}"
    sides = [(limits.low <= m <= limits.high, limits.low <= p <= limits.high) for m, p in pairs]
    return f"{_opening(name, sides)} as to `{limits}`; {gap}"


def kappa(votes: Sequence[tuple[bool, bool]]) -> float | None:
    first, second = (fmean(side) for side in zip(*votes, strict=True))
    by_chance = first * second + (1 - first) * (1 - second)
    observed = fmean(a == b for a, b in votes)
    return None if by_chance == 1 else (observed - by_chance) / (1 - by_chance)


def _votes(pairs: Sequence[Pair]) -> list[tuple[bool, bool]]:
    return [(model > 0.5, people > 0.5) for model, people in pairs if people != 0.5]


def _opening(name: str, pairs: Sequence[tuple[float, float]]) -> str:
    same = sum(model == people for model, people in pairs)
    return (
        f"on '{one_line(name, 40)}' the judge agrees with people for {same:,} of "
        f"{count(len(pairs), 'output')} ({same / len(pairs):.0%})"
    )
