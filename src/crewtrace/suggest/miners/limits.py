"""Proposes health rules, and ceilings with headroom. There is no floor: a saving must pass."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from crewtrace.model.run import Run
from crewtrace.suggest.candidate import Candidate, Rank
from crewtrace.suggest.sample import Crew
from crewtrace.suggest.support import FEWEST_RUNS
from crewtrace.text import dollars, seconds

_MANY_RUNS = 30  # the most seen in fewer runs says less, and gets more headroom
_LOOP = 3  # identical calls
_ROUND = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)


def _round_up(amount: float) -> float:
    scale = 10.0 ** math.floor(math.log10(amount))
    return next(step * scale for step in _ROUND if step * scale >= amount * (1 - 1e-9))


def _as_count(amount: float) -> str:
    limit = math.ceil(round(_round_up(amount), 6))
    return f"{limit // 1000}k" if limit % 1000 == 0 else str(limit)


def _as_dollars(amount: float) -> str:
    return f"${_round_up(max(amount, 0.001)):.4f}".removesuffix("0").removesuffix("0")


def _as_time(amount: float) -> str:
    is_short = amount <= 60
    return f"{_as_count(max(amount, 10))}s" if is_short else f"{_as_count(amount / 60)}m"


def _tokens(run: Run) -> int | None:
    sent, received = run.input_tokens, run.output_tokens
    return None if sent is None or received is None else sent + received


class _Budget(NamedTuple):
    key: str
    amount: Callable[[Run], float | None]
    sentence: str
    limit: Callable[[float], str] = _as_count
    show: Callable[[float], str] = "{:,.0f}".format


_BUDGETS = (
    _Budget("tokens", _tokens, "a run uses at most {} tokens"),
    _Budget("llm_calls", lambda run: run.llm_calls, "a run makes at most {} model calls"),
    _Budget("tool_calls", lambda run: run.tool_calls, "a run makes at most {} tool calls"),
    _Budget("cost", lambda run: run.cost_usd, "a run costs at most {}", _as_dollars, dollars),
)


def propose(crew: Crew) -> Iterator[Candidate]:
    yield Candidate(Rank.HEALTH, "every run completes", {"completes": True}, near=0.5)
    if crew.attempts:
        yield Candidate(Rank.HEALTH, "no tool call fails", {"tool_errors": 0}, near=0.5)
        yield from _repeats(crew)
    for budget in _BUDGETS:
        yield from _ceilings(budget, _amounts(crew, budget.amount))
    if times := _amounts(crew, lambda run: run.duration_s):
        limit = _as_time(times[-1] * 3)
        yield Candidate(
            Rank.BUDGET,
            f"a run takes at most {limit}",
            {"duration": f"at most {limit}", "severity": "warn"},
            f"The longest took {seconds(times[-1])}.",
        )


def _amounts(crew: Crew, amount: Callable[[Run], float | None]) -> list[float]:
    return sorted(filter(None, (amount(run.stored) for run in crew.runs)))


def _repeats(crew: Crew) -> Iterator[Candidate]:
    calls = [
        (run, call.tool, call.stored.arguments_digest) for run in crew.runs for call in run.calls
    ]
    if any(digest is None for _, _, digest in calls):
        return
    most = max(Counter(calls).values())
    yield Candidate(
        Rank.HEALTH,
        f"the same call is made at most {most + 1} times",
        {"identical_calls": f"at most {most + 1}"},
        f"The most was {most}.",
    )
    if most >= _LOOP:
        body = {"identical_calls": f"at most {_LOOP - 1}"}
        yield Candidate(Rank.HEALTH, "no call is repeated in a loop", body)


def _ceilings(budget: _Budget, amounts: list[float]) -> Iterator[Candidate]:
    if len(amounts) < FEWEST_RUNS:
        return
    most, usual = amounts[-1], amounts[int(len(amounts) * 0.9) - 1]
    headroom = 1.5 if len(amounts) >= _MANY_RUNS else 2
    limits = {budget.limit(most * headroom): f"The most was {budget.show(most)}."}
    # One runaway run loosens the ceiling for all, so it is named beside a tighter one.
    if budget.key == "tokens" and most > usual * 4:
        limits[budget.limit(usual * 2)] = f"Nine runs in ten stay within {budget.show(usual)}."
    for limit, remark in limits.items():
        body = {budget.key: f"at most {limit}"}
        yield Candidate(Rank.BUDGET, budget.sentence.format(limit), body, remark)
