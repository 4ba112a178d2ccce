"""Measure how often `bisect` names the right edits among noisy runs, and how many runs it takes.

    python -m benchmarks.bisect_simulation

A trial has a baseline of one run a case, one run of today's suite, and the command's search.
Exits 1 if the first row misses a target.
"""

from __future__ import annotations

import argparse
import random
import sys
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from crewtrace.experiments.search import Edits, Outcomes, Search

EDITS = 8


class Scenario(NamedTuple):
    title: str
    guilty: int = 1
    breaks: Callable[[Sequence[bool]], bool] = any  # from whether each guilty edit is present
    before: float = 0.95
    after: float = 0.5
    cases: int = 30


class Figures(NamedTuple):
    right: float
    innocent: float  # the share of trials that name an innocent edit
    runs: float  # today's run of the suite included
    share: float  # of the runs of undoing each edit in turn on the whole suite, once

    @property
    def meets_the_targets(self) -> bool:
        return self.right >= 0.95 and self.innocent <= 0.02 and self.share <= 0.5


SCENARIOS = (
    Scenario("One guilty edit"),
    Scenario("The same, in 20 cases", cases=20),
    Scenario("The same, in 10 cases", cases=10),
    Scenario("The same, from 95% to 75%", after=0.75),
    Scenario("The same, from 100% to 0%", before=1, after=0),
    Scenario("Two independent culprits", 2),
    Scenario("A pair that only breaks together", 2, all),
    Scenario("The cause is elsewhere", 0, all),
    Scenario("Nothing broke", 0),
)


def trial(scenario: Scenario, rng: random.Random) -> tuple[set[int], set[int], int]:
    """Return the guilty edits, those that were named, and the number of runs."""
    guilty, made = set(rng.sample(range(EDITS), scenario.guilty)), []

    def run(undone: Edits, cases: Sequence[str], _fresh: bool = True) -> Outcomes:
        made.extend(cases)
        is_broken = scenario.breaks([edit not in undone for edit in guilty])
        rate = scenario.after if is_broken else scenario.before
        return [(case, rng.random() < rate) for case in cases]

    cases = [f"case {number}" for number in range(scenario.cases)]
    passed = [case for case in cases if rng.random() < scenario.before]
    broken = [case for case, is_fine in run(frozenset(), cases) if not is_fine and case in passed]
    search = Search(EDITS, run, len(passed) / len(cases))
    causes = search.causes if search.find(broken) else []
    return guilty, {edit for cause in causes for edit in cause.edits}, len(made)


def figures(scenario: Scenario, trials: int) -> Figures:
    rng = random.Random(scenario.title)
    done = [trial(scenario, rng) for _ in range(trials)]
    runs = fmean(runs for *_, runs in done)
    return Figures(
        right=fmean(named == guilty for guilty, named, _ in done),
        innocent=fmean(bool(named - guilty) for guilty, named, _ in done),
        runs=runs,
        share=runs / (EDITS * scenario.cases),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    print("| scenario | right | an innocent named | runs | of undoing each in turn |")
    print("| --- | --- | --- | --- | --- |")
    found = [figures(scenario, trials) for scenario in SCENARIOS]
    for scenario, each in zip(SCENARIOS, found, strict=True):
        cells = f"{each.right:.1%} | {each.innocent:.1%} | {each.runs:.0f} | {each.share:.0%}"
        print(f"| {scenario.title} | {cells} |")
    return int(not found[0].meets_the_targets)


if __name__ == "__main__":
    sys.exit(main())
