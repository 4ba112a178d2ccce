"""Gathers what a list shows of each run: its verdicts, its scores and a little of its content."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from crewtrace.model.run import Run, RunVerdict
from crewtrace.model.score import Score
from crewtrace.report.fields import unescaped
from crewtrace.store import scores, verdicts
from crewtrace.store.protocol import Store
from crewtrace.store.user_query import parsed

_WORST_FIRST = [
    ("fail", "error"),
    ("undecided", "error"),
    ("fail", "warn"),
    ("undecided", "warn"),
    ("pass", "error"),
    ("pass", "warn"),
]
_OTHERS = {"fail": "more failed", "warn": "more warned", "undecided": "more undecided"}


@dataclass(frozen=True)
class Judged:
    """A run with what rules and people made of it."""

    run: Run
    verdicts: list[RunVerdict]  # worst first
    scores: list[Score]

    @property
    def verdict(self) -> str | None:
        """The worst verdict. A run that went wrong has no `pass`, whatever rules it kept."""
        if not self.verdicts:
            return None
        worst = self.word(self.verdicts[0])
        return None if worst == "pass" and self.run.status != "ok" else worst

    @property
    def others(self) -> str:
        """The other rules that did not pass, counted by verdict."""
        tally = Counter(map(self.word, self.verdicts[1:]))
        return ", ".join(f"{tally[key]:,} {word}" for key, word in _OTHERS.items() if tally[key])

    @property
    def feedback(self) -> dict[str, float]:
        given = defaultdict(list)
        for score in self.scores:
            if score.source == "person":
                given[score.name].append(score.value)
        return {name: fmean(values) for name, values in given.items()}

    @staticmethod
    def word(each: RunVerdict) -> str:
        return "warn" if (each.verdict, each.severity) == ("fail", "warn") else each.verdict


def judged(db: Store, listed: Sequence[Run]) -> list[Judged]:
    ids = [run.run_id for run in listed]
    found, given = verdicts.stored(db, ids), scores.of_runs(db, ids)
    return [
        Judged(run, _worst_first(found.get(run.run_id, ())), given.get(run.run_id, []))
        for run in listed
    ]


def inputs_text(inputs: str | None, between: str = "\n") -> str:
    """Write a run's inputs to be read: a lone text as it is, and others each with its name."""
    text = unescaped(inputs) or ""
    if not isinstance(named := parsed(text), dict):
        return named if isinstance(named, str) else text
    values = {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in named.items()
    }
    if len(named) == 1 and " " in (only := next(iter(values.values()))):
        return only
    return between.join(f"{name}: {value}" for name, value in values.items())


def _worst_first(found: Iterable[RunVerdict]) -> list[RunVerdict]:
    return sorted(found, key=lambda v: (_WORST_FIRST.index((v.verdict, v.severity)), v.rule))
