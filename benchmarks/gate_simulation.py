"""How often the gate blocks a noisy crew that did not change, and one that did.

Every build goes through the gate's own comparison. The first few of each kind also go through
`crewtrace import`, `baseline save` and `check`, and must get the same verdict there.
Exits 1 if a figure misses its target.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import random
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from crewtrace.cli.app import app
from crewtrace.compare import comparisons, rates
from crewtrace.compare.pairs import Pairing
from crewtrace.compare.snapshot import CaseSnapshot, Snapshot
from crewtrace.evaluation.profile import Profile
from crewtrace.rules import quantity
from crewtrace.rules.assertions.base import Relative

CASES, REPEATS, SIGMAS = 30, 3, (0.15, 0.3)
MEDIAN_TOKENS, SPREAD_OF_CASES = 20_000, 0.5
BAND = "within 20% of baseline"
EXIT_CODES = {"pass": 0, "fail": 1, "undecided": 3}
RULES = 5

Tokens = dict[str, list[int]]


@dataclass(frozen=True)
class Scenario:
    name: str
    every_case: float = 1
    one_case: float = 1
    least: float = 0
    most: float = 1


SCENARIOS = (
    Scenario("unchanged", most=0.02),
    Scenario("+25% tokens", every_case=1.25, least=0.75),
    Scenario("one case at 4 times", one_case=4, least=0.9),
)


def build(rng: random.Random, scenario: Scenario, sigma: float) -> tuple[Tokens, Tokens]:
    """A baseline and a candidate, each with noise of its own."""
    usual = [MEDIAN_TOKENS * rng.lognormvariate(0, SPREAD_OF_CASES) for _ in range(CASES)]
    changed = [tokens * scenario.every_case for tokens in usual]
    changed[rng.randrange(CASES)] *= scenario.one_case
    before, after = (
        {
            f"case {n}": [round(tokens * rng.lognormvariate(0, sigma)) for _ in range(REPEATS)]
            for n, tokens in enumerate(side)
        }
        for side in (usual, changed)
    )
    return before, after


def exit_code(before: Tokens, after: Tokens) -> int:
    relative = Relative("tokens", "", quantity.COUNT, quantity.parse(BAND, quantity.COUNT))
    comparison, _ = comparisons.compare(relative, "tokens", _snapshot(before), _snapshot(after))
    return EXIT_CODES[comparison.verdict]


def exit_code_of_command(before: Tokens, after: Tokens) -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rules, baseline = folder / "rules.yaml", folder / "baseline.json"
        rules.write_text(f"rules:\n  tokens hold:\n    tokens: {BAND}\n")
        for side, (store, tokens) in enumerate([("laptop", before), ("ci", after)], start=1):
            (folder / f"{store}.json").write_text(_otlp(tokens, side))
            _command("import", folder / f"{store}.json", "--store", folder / store)
        _command("baseline", "save", rules, "-o", baseline, "--store", folder / "laptop")
        return _command("check", rules, "--baseline", baseline, "--store", folder / "ci")


def simulate(scenario: Scenario, sigma: float, builds: int, through_cli: int) -> list[int]:
    rng = random.Random(f"{scenario.name} {sigma}")
    codes = []
    for number in range(builds):
        sides = build(rng, scenario, sigma)
        codes.append(exit_code(*sides))
        if number < through_cli and (real := exit_code_of_command(*sides)) != codes[-1]:
            sys.exit(f"{scenario.name}, build {number}: check exits {real}, not {codes[-1]}")
    return codes


def flaky_rules_blocked(builds: int, held_after: float) -> float:
    """Rules that hold in 90% of runs, each `as often as baseline`. The first may change."""
    rng = random.Random(f"flaky {held_after}")

    def side(share: float) -> dict[str, list[bool]]:
        return {str(n): [rng.random() < share for _ in range(REPEATS)] for n in range(CASES)}

    def is_blocked() -> bool:
        shares = [held_after, *[0.9] * (RULES - 1)]
        family = {str(n): Pairing(side(0.9), side(share), "") for n, share in enumerate(shares)}
        return any(outcome.verdict != "pass" for outcome in rates.as_often(family).values())

    return sum(is_blocked() for _ in range(builds)) / builds


def _snapshot(tokens: Tokens) -> Snapshot:
    cases = {
        name: CaseSnapshot(
            runs=[""] * REPEATS, crews=[None] * REPEATS, measurements={"tokens": own}, results={}
        )
        for name, own in tokens.items()
    }
    return Snapshot(rules={}, cases=cases, profile=Profile())


def _otlp(tokens: Tokens, side: int) -> str:
    """Each run as a trace of one model call."""
    runs = [(case, spent) for case, own in tokens.items() for spent in own]
    spans = [
        {
            "traceId": f"{side:016x}{n:016x}",
            "spanId": f"{n:016x}",
            "name": "chat",
            "startTimeUnixNano": str(n * 10**9),
            "endTimeUnixNano": str(n * 10**9 + 1),
            "attributes": [
                {"key": "crewtrace.case", "value": {"stringValue": case}},
                {"key": "gen_ai.operation.name", "value": {"stringValue": "chat"}},
                {"key": "gen_ai.usage.input_tokens", "value": {"intValue": str(spent)}},
                {"key": "gen_ai.usage.output_tokens", "value": {"intValue": "0"}},
            ],
        }
        for n, (case, spent) in enumerate(runs, start=1)
    ]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})


def _command(*arguments: object) -> int:
    quiet = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
        return app([str(each) for each in arguments], standalone_mode=False) or 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--builds", type=int, default=2000, help="of each kind")
    parser.add_argument("--through-cli", type=int, default=2, help="of each kind")
    options = parser.parse_args()
    missed = False
    print(f"{'build':22}{'sigma':>6}{'blocked':>9}{'exit 1':>9}{'exit 3':>9}  target")
    for scenario in SCENARIOS:
        for sigma in SIGMAS:
            codes = simulate(scenario, sigma, options.builds, options.through_cli)
            failed, undecided = (codes.count(code) / len(codes) for code in (1, 3))
            is_met = scenario.least <= failed + undecided <= scenario.most
            missed |= not is_met
            target = f">= {scenario.least:.0%}" if scenario.least else f"<= {scenario.most:.0%}"
            print(
                f"{scenario.name:22}{sigma:6}{failed + undecided:9.1%}{failed:9.1%}"
                f"{undecided:9.1%}  {target}{'' if is_met else '  MISSED'}"
            )
    print(f"\n{RULES} rules, each `as often as baseline`, that held in 90% of runs:")
    for label, share in [("unchanged", 0.9), ("one falls to 70%", 0.7)]:
        print(f"{label:28}{flaky_rules_blocked(max(1, options.builds // 4), share):9.1%}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
