"""Measure how often the gate blocks a noisy crew that did not change, and one that did.

Every build goes through the gate's own comparison and stopping rules. Some also go through
`crewtrace test` with a real crew, and must get the same verdict from the same number of runs.
Exits 1 if a figure misses its target.
"""

from __future__ import annotations

import argparse
import math
import random
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))  # for when it is run by its path

from benchmarks.gate import commands, in_memory
from benchmarks.gate.crews import Crew, Figures, Runs, Synthetic, Trials
from crewtrace.suites.auto_repeat import USUAL_MOST

MILD = Synthetic(sigma=0.25, unevenness=0, tails=math.inf)
TOKENS, CALLS = ("tokens",), ("tool_calls",)


@dataclass(frozen=True)
class Figure:
    value: float
    least: float = 0
    most: float = math.inf
    form: str = ".1%"

    @property
    def is_met(self) -> bool:
        return self.least <= self.value <= self.most

    def __str__(self) -> str:
        return format(self.value, self.form) + ("" if self.is_met else " MISSED")


@dataclass(frozen=True)
class Simulation:
    crew: Crew
    builds: int

    def fixed(
        self,
        cases: int,
        measures: Sequence[str] = TOKENS,
        *,
        runs: tuple[int, int] = (3, 1),
        times: float = 1,
        one_case: float = 1,
        rules: Sequence[tuple[float, float]] = (),
    ) -> list[str]:
        """Give each build's verdict. `rules` has how often each holds, before and after."""
        rng, verdicts = random.Random(f"{cases} {measures} {runs} {times} {one_case} {rules}"), []
        for _ in range(self.builds):
            sides = self.build(rng, cases, runs, times, one_case)
            before, after = ({measure: side[measure] for measure in measures} for side in sides)
            outcomes = {str(n): _outcomes(rng, cases, runs, own) for n, own in enumerate(rules)}
            verdicts.append(in_memory.fixed(before, after, outcomes))
        return verdicts

    def auto(self, cases: int, times: float) -> tuple[list[str], float, float]:
        """Give each build's verdict, and the mean runs a case of the build and of its baseline."""
        rng, verdicts, runs, saved = random.Random(f"auto {cases} {times}"), [], 0, 0
        for _ in range(self.builds):
            before, after = self.tokens(rng, cases, (USUAL_MOST, USUAL_MOST), times)
            before = in_memory.precise_baseline(before)
            verdict, taken = in_memory.auto(before, after)
            verdicts.append(verdict)
            runs, saved = runs + taken, saved + sum(map(len, before.values()))
        return verdicts, runs / self.builds / cases, saved / self.builds / cases

    def auto_rate(self, cases: int, shares: tuple[float, float]) -> tuple[list[str], float]:
        rng = random.Random(f"rate {cases} {shares}")
        builds = (_outcomes(rng, cases, (5, USUAL_MOST), shares) for _ in range(self.builds))
        verdicts, runs = zip(*(in_memory.auto_rate(*sides) for sides in builds), strict=True)
        return list(verdicts), sum(runs) / self.builds / cases

    def build(
        self, rng: random.Random, cases: int, runs: tuple[int, int], times: float, one: float = 1
    ) -> tuple[Figures, Figures]:
        before, after = {}, {}
        for measure, drawn in self.crew.draw(rng, cases, sum(runs)).items():
            before[measure] = {case: own[: runs[0]] for case, own in drawn.items()}
            after[measure] = {
                case: [round(value * times * (1 if n else one)) for value in own[runs[0] :]]
                for n, (case, own) in enumerate(drawn.items())
            }
        return before, after

    def tokens(
        self, rng: random.Random, cases: int, runs: tuple[int, int], times: float
    ) -> tuple[Runs, Runs]:
        before, after = self.build(rng, cases, runs, times)
        return before["tokens"], after["tokens"]


def failed(verdicts: Sequence[str]) -> float:
    return verdicts.count("fail") / len(verdicts)


def blocked(verdicts: Sequence[str]) -> float:
    return (len(verdicts) - verdicts.count("pass")) / len(verdicts)


def fixed_table(simulation: Simulation) -> Iterator[Sequence[object]]:
    yield (
        "cases",
        "unchanged, blocked on tokens",
        "unchanged, `fail` on tokens",
        "unchanged, `fail` on tool calls",
        "unchanged, `fail` on both and 3 flaky rules",
        "+50% tokens passes",
        "3 times the tokens, `fail`",
    )
    for cases in (3, 10, 30, 50):
        tokens = simulation.fixed(cases)
        together = simulation.fixed(cases, TOKENS + CALLS, rules=[(0.9, 0.9)] * 3)
        yield (
            cases,
            Figure(blocked(tokens)),
            Figure(failed(tokens), most=0.02),
            Figure(failed(simulation.fixed(cases, CALLS)), most=0.02),
            Figure(failed(together), most=0.02),
            Figure(1 - blocked(simulation.fixed(cases, times=1.5))),
            Figure(failed(simulation.fixed(cases, times=3)), least=0.95 if cases > 3 else 0),
        )


def auto_table(simulation: Simulation) -> Iterator[Sequence[object]]:
    yield (
        "cases",
        "unchanged blocked",
        "+50% blocked",
        "runs a case, unchanged",
        "runs a case, +50%",
        "runs a case in the baseline",
    )
    for cases, most_blocked, least_caught, most_runs in ((10, 0.02, 0.95, 4), (30, 0.01, 0.98, 2)):
        same, runs, saved = simulation.auto(cases, 1)
        worse, worse_runs, _ = simulation.auto(cases, 1.5)
        yield (
            cases,
            Figure(blocked(same), most=most_blocked),
            Figure(blocked(worse), least=least_caught),
            Figure(runs, most=most_runs, form=".1f"),
            Figure(worse_runs, form=".1f"),
            Figure(saved, form=".1f"),
        )


def mild_table(simulation: Simulation) -> Iterator[Sequence[object]]:
    mild = Simulation(MILD, simulation.builds)
    yield "30 cases, 3 runs a side", "`fail`", "blocked"
    for name, verdicts, least in (
        ("Sigma 0.25, unchanged", mild.fixed(30, runs=(3, 3)), 0),
        ("Sigma 0.25, +40% tokens", mild.fixed(30, runs=(3, 3), times=1.4), 0.95),
        ("Sigma 0.25, one case at 5 times", mild.fixed(30, runs=(3, 3), one_case=5), 0.95),
        ("A rule falls from 90% to 70%", mild.fixed(30, (), runs=(3, 3), rules=[(0.9, 0.7)]), 0),
    ):
        yield name, Figure(failed(verdicts), least=least), Figure(blocked(verdicts))


def rate_table(simulation: Simulation) -> Iterator[Sequence[object]]:
    yield "`as often as baseline`, auto", "`fail`", "blocked", "runs a case"
    for cases in (10, 30):
        for old, new in ((0.9, 0.9), (0.9, 0.6)):
            verdicts, runs = simulation.auto_rate(cases, (old, new))
            yield (
                f"{cases} cases, from {old:.0%} to {new:.0%}",
                Figure(failed(verdicts), most=0.02 if old == new else 1),
                Figure(blocked(verdicts)),
                Figure(runs, form=".1f"),
            )


def disagreements(simulation: Simulation, cases: int) -> Iterator[str]:
    """Say where `crewtrace test` and the simulation differ on the same runs."""
    rng = random.Random("commands")
    for times in (1, 1.5):
        before, after = simulation.tokens(rng, cases, (3, 1), times)
        simulated = in_memory.fixed({"tokens": before}, {"tokens": after}, {}), cases
        if (real := commands.gate(before, after, (3, 1))) != simulated:
            yield f"{times} times the tokens: the command gave {real}, not {simulated}"
        before, after = simulation.tokens(rng, cases, (USUAL_MOST, USUAL_MOST), times)
        simulated = in_memory.auto(in_memory.precise_baseline(before), after)
        if (real := commands.gate(before, after, ("auto", "auto"))) != simulated:
            yield f"{times} times the tokens, auto: the command gave {real}, not {simulated}"


def _outcomes(rng: random.Random, cases: int, runs: Sequence[int], shares: Sequence[float]):
    return tuple(
        {str(case): [rng.random() < share for _ in range(n)] for case in range(cases)}
        for n, share in zip(runs, shares, strict=True)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    about = "JSON whose `tokens` and `tool_calls` list each case's trials. Default: synthetic noise"
    parser.add_argument("noise", nargs="?", type=Path, help=about)
    parser.add_argument("--builds", type=int, default=2000, help="for each figure")
    parser.add_argument("--no-commands", action="store_true", help="skip `crewtrace test`")
    options = parser.parse_args()
    crew = Trials.read(options.noise) if options.noise else Synthetic()
    simulation, is_missed = Simulation(crew, options.builds), False
    for table in (fixed_table, auto_table, mild_table, rate_table):
        for number, row in enumerate(table(simulation)):
            print("| " + " | ".join(map(str, row)) + " |", flush=True)
            print("| --- " * len(row) + "|\n" if number == 0 else "", end="")
            is_missed |= not all(each.is_met for each in row if isinstance(each, Figure))
        print()
    differences = [] if options.no_commands else list(disagreements(simulation, 10))
    if not options.no_commands:
        print("\n".join(differences) or "`crewtrace test` agreed on 4 builds.")
    return int(is_missed or bool(differences))


if __name__ == "__main__":
    sys.exit(main())
