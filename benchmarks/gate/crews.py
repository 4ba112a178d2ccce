"""Draws the runs of imaginary crews, from synthetic noise or from a real agent's trials."""

from __future__ import annotations

import json
import math
import random
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Protocol

Runs = dict[str, list[int]]  # a figure of each run, by case
Figures = dict[str, Runs]  # by measure


class Crew(Protocol):
    def draw(self, rng: random.Random, cases: int, runs: int) -> Figures:
        """Draw cases, and that many runs of each, all of one unchanged crew."""


@dataclass(frozen=True)
class Synthetic:
    """Lognormal tokens. The defaults are a real agent's: unequal noise, and heavy tails."""

    sigma: float = 0.46
    unevenness: float = 0.35  # the sigma of the cases' own sigmas
    tails: float = 10  # the freedom of Student's t

    def draw(self, rng: random.Random, cases: int, runs: int) -> Figures:
        tokens, calls = {}, {}
        for name in _names(cases):
            size = rng.lognormvariate(0, 0.7)
            sigma = self.sigma * rng.lognormvariate(-(self.unevenness**2), self.unevenness)
            sizes = [size * math.exp(sigma * self._deviate(rng)) for _ in range(runs)]
            tokens[name] = [round(30_000 * each) for each in sizes]
            calls[name] = [_binomial(rng, round(6 * each), 0.6) for each in sizes]
        return {"tokens": tokens, "tool_calls": calls}

    def _deviate(self, rng: random.Random) -> float:
        if self.tails == math.inf:
            return rng.gauss(0, 1)
        return rng.gauss(0, 1) * math.sqrt((self.tails - 2) / rng.gammavariate(self.tails / 2, 2))


@dataclass(frozen=True)
class Trials:
    """A JSON file whose `tokens` and `tool_calls` each have a list of trials for every case."""

    tokens: list[list[int]]
    tool_calls: list[list[int]]

    @classmethod
    def read(cls, path: Path) -> Trials:
        document = json.loads(path.read_text())
        return cls(document["tokens"], document["tool_calls"])

    def draw(self, rng: random.Random, cases: int, runs: int) -> Figures:
        every = range(len(self.tokens))
        chosen = rng.sample(every, cases) if cases <= len(every) else rng.choices(every, k=cases)
        tokens, calls = {}, {}
        for name, case in zip(_names(cases), chosen, strict=True):
            own = self.tokens[case]
            if runs <= len(own):
                trials = rng.sample(range(len(own)), runs)
            else:
                trials, own = rng.choices(range(len(own)), k=runs), _widened(own)
            tokens[name] = [own[trial] for trial in trials]
            calls[name] = [self.tool_calls[case][trial] for trial in trials]
        return {"tokens": tokens, "tool_calls": calls}


def _widened(trials: list[int]) -> list[int]:
    """Spread trials out, since draws from a few of them vary less than new ones would."""
    logs = [math.log(each) for each in trials]
    centre, factor = fmean(logs), math.sqrt(len(logs) / (len(logs) - 1))
    return [round(math.exp(centre + (each - centre) * factor)) for each in logs]


def _names(cases: int) -> list[str]:
    return [f"case {number}" for number in range(cases)]


def _binomial(rng: random.Random, tries: int, chance: float) -> int:
    return sum(rng.random() < chance for _ in range(min(tries, 200)))
