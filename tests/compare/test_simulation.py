"""A short, seeded run of benchmarks/gate_simulation.py."""

import pytest

from benchmarks import gate_simulation as simulation


@pytest.mark.parametrize("sigma", simulation.SIGMAS)
@pytest.mark.parametrize("scenario", simulation.SCENARIOS, ids=lambda each: each.name)
def test_the_gate_blocks_real_changes_and_not_noise(scenario, sigma):
    codes = simulation.simulate(scenario, sigma, builds=400, through_cli=int(sigma == 0.3))
    assert scenario.least <= sum(map(bool, codes)) / len(codes) <= scenario.most


def test_flaky_rules_seldom_block_an_unchanged_build():
    assert simulation.flaky_rules_blocked(100, held_after=0.9) <= 0.05
