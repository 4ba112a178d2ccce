import random

from benchmarks.false_alarms import HOUR_S, alarms, rate, tokens
from benchmarks.gate.crews import Synthetic


def test_noise_raises_no_alarm_in_days_and_a_fault_raises_one():
    rng = random.Random(1)
    for unchanged, faulty in (
        (tokens(Synthetic(), rng), tokens(Synthetic(), rng, 3)),
        (rate(rng, 0.95), rate(rng, 0.5)),
    ):
        assert len(list(alarms(unchanged, 30, 48 * HOUR_S, rng))) == 0
        assert len(list(alarms(faulty, 30, 12 * HOUR_S, rng))) == 1
