import random

from benchmarks.false_alarms import HOUR_S, alarms, as_often, error, rate, tokens
from benchmarks.gate.crews import Synthetic


def test_noise_raises_no_alarm_in_days_and_a_fault_raises_one():
    rng = random.Random(1)
    for unchanged, faulty in (
        (tokens(Synthetic(), rng), tokens(Synthetic(), rng, 3)),
        (rate(rng), rate(rng, 0.5)),
        (as_often(rng), as_often(rng, 0.7)),
        (error(rng), error(rng, 0.5)),
    ):
        assert len(list(alarms(unchanged, 30, rng, 48 * HOUR_S))) == 0
        assert len(list(alarms(faulty, 30, rng, 12 * HOUR_S))) == 1
