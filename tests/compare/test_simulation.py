"""A short, seeded run of benchmarks/gate_simulation.py."""

import json

import pytest

from benchmarks.gate.crews import Synthetic, Trials
from benchmarks.gate_simulation import CALLS, MILD, TOKENS, Simulation, blocked, failed

NOISY = Simulation(Synthetic(), builds=150)


@pytest.mark.parametrize("cases", [3, 30])
@pytest.mark.parametrize("runs", [(1, 1), (3, 1), (3, 3)])
def test_an_unchanged_build_seldom_fails_on_all_its_rules_together(cases, runs):
    verdicts = NOISY.fixed(cases, TOKENS + CALLS, runs=runs, rules=[(0.9, 0.9)])
    assert failed(verdicts) <= 0.02


def test_real_changes_still_fail():
    mild = Simulation(MILD, builds=100)
    assert failed(NOISY.fixed(10, times=3)) >= 0.95
    assert failed(mild.fixed(30, runs=(3, 3), times=1.4)) >= 0.95
    assert failed(mild.fixed(30, runs=(3, 3), one_case=5)) >= 0.9


@pytest.mark.parametrize(("cases", "most_runs"), [(10, 4), (30, 2)])
def test_auto_tells_half_as_much_again_from_no_change_in_few_runs(cases, most_runs):
    simulation = Simulation(Synthetic(), builds=100)
    verdicts, runs, _ = simulation.auto(cases, 1)
    assert blocked(verdicts) <= 0.02 and runs <= most_runs
    assert blocked(simulation.auto(cases, 1.5)[0]) >= 0.95


def test_auto_tells_a_rule_that_holds_less_often_from_a_flaky_one():
    simulation = Simulation(MILD, builds=60)
    assert failed(simulation.auto_rate(30, (0.9, 0.9))[0]) <= 0.02
    assert failed(simulation.auto_rate(30, (0.9, 0.6))[0]) >= 0.95


def test_a_noise_file_gives_the_runs(tmp_path):
    path = tmp_path / "noise.json"
    path.write_text(json.dumps({"tokens": [[100] * 4, [900] * 4], "tool_calls": [[1] * 4] * 2}))
    steady = Simulation(Trials.read(path), builds=3)
    assert (blocked(steady.fixed(3, times=1.19)), failed(steady.fixed(3, times=1.21))) == (0, 1)
