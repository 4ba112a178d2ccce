import math
import random
import re
from decimal import Decimal

import pytest

from crewtrace.cli import prune
from crewtrace.errors import CrewtraceError
from crewtrace.rules.quantity import COUNT, DOLLARS, NUMBER, SECONDS, is_bounds, parse

OPENINGS = ["", "at most ", "at least ", "under ", ">", "≤", "exactly ", "between ", "within "]
NUMBERS = "0 1 5 12 000 250 0.5 .5 1e99 9e-99 \uff15 ٣ ² ½ nan inf once".split()  # noqa: SIM905
UNITS = "k m ms s min h d w $ ¢ usd kb GiB % tokens e".split()  # noqa: SIM905
OTHERS = [*" ,._'-+\0\n\xa0\ud800(\\", " and ", "% of baseline", "% above baseline", "9" * 40]


def soups(number):
    rng = random.Random(0)
    for _ in range(number):
        groups = rng.choices([NUMBERS, UNITS, OTHERS], [3, 2, 2], k=rng.randrange(5))
        yield rng.choice(OPENINGS), "".join(map(rng.choice, [NUMBERS, *groups]))


@pytest.mark.parametrize("unit", [COUNT, NUMBER, DOLLARS, SECONDS], ids=lambda unit: unit.example)
def test_any_text_gives_sound_limits_or_advice(unit):
    read = 0
    for text in map("".join, soups(6000)):
        is_bounds(text)
        try:
            limits = parse(text, unit)
        except ValueError as error:
            assert re.search("`|100 characters", str(error)), text  # ours, and not float()'s
            continue
        read += 1
        assert limits.low <= limits.high, text
        assert math.isfinite(limits.low) or math.isfinite(limits.high), text
        again = parse(str(limits), unit)
        assert (again.low, again.high) == (limits.low, limits.high), text
    assert read > 500


@pytest.mark.parametrize(
    ("unit", "scales"),
    [
        (NUMBER, {"": "1", "k": "1e3", "million": "1e6"}),
        (DOLLARS, {"": "1", "usd": "1", "cents": "0.01", "k": "1e3"}),
        (SECONDS, {"ms": "0.001", "s": "1", "m": "60", "hours": "3600"}),
    ],
    ids=["number", "dollars", "seconds"],
)
def test_an_amount_means_what_decimal_arithmetic_says(unit, scales):
    rng = random.Random(0)
    for _ in range(1000):
        amount = Decimal(rng.randrange(10 ** rng.randrange(1, 8))).scaleb(-rng.randrange(4))
        suffix = rng.choice(list(scales))
        digits = format(amount, rng.choice(["f", ",f"]))
        text = rng.choice([" ", "  ", "\xa0", "\t"]).join(["at", "most", digits, suffix])
        text = rng.choice([str.upper, str.title, str])(text)
        assert parse(text, unit).high == float(amount * Decimal(scales[suffix])), text


def test_a_fraction_of_a_million_is_a_whole_number():
    assert parse("at most 8.06 million", COUNT).high == 8_060_000


def test_any_age_or_size_is_above_zero_or_refused():
    read = 0
    for _, text in soups(6000):
        for given in ((text, None), (None, text)):
            try:
                asked = prune.retention(*given)
            except CrewtraceError:
                continue
            read += 1
            assert (asked.max_bytes or asked.older_than.total_seconds()) > 0, text
    assert read > 100
