import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crewtrace.rules.quantity import COUNT, DOLLARS, NUMBER, SECONDS, Band, parse

INF = math.inf


@pytest.mark.parametrize(
    ("unit", "spellings", "low", "high"),
    [
        (
            COUNT,
            ["at most 60k", "At Most 60,000", "at  most 60 K", "at most 60\u00a0000"],
            -INF,
            6e4,
        ),
        (COUNT, ["<= 60_000", "no more than 60k tokens", "at most 0.06M", "≤60000"], -INF, 6e4),
        (COUNT, [3, "3", 3.0, "exactly 3", "3 times"], 3, 3),
        (COUNT, ["at least once", ">= 1", "at least 1."], 1, INF),
        (COUNT, ["between 1k and 2,500"], 1000, 2500),
        (SECONDS, ["at most 3m", "at most 3 min", "at most 180", "at most 2m 60s"], -INF, 180),
        (SECONDS, ["at most 1.5h", "at most 1h30m", "at most 90 Minutes"], -INF, 5400),
        (SECONDS, ["at most 500ms", "at most .5 s"], -INF, 0.5),
        (
            DOLLARS,
            ["at most $0.05", "at most 5 cents", "at most 0.05 USD", "max $ .05"],
            -INF,
            0.05,
        ),
        (NUMBER, ["between -1.5 and 2"], -1.5, 2),
    ],
)
def test_every_spelling_gives_the_same_limits(unit, spellings, low, high):
    for spelling in spellings:
        parsed = parse(spelling, unit)
        assert (parsed.low, parsed.high) == (low, high), spelling


@pytest.mark.parametrize(
    ("text", "low", "high"),
    [
        ("within 20% of baseline", 0.8, 1.2),
        ("Within 20 % of the Baseline", 0.8, 1.2),
        ("at most 12.5 percent above baseline", 0, 1.125),
        ("at most 10% below baseline", 0.9, INF),
    ],
)
def test_bands_are_ratios(text, low, high):
    band = parse(text, COUNT)
    assert isinstance(band, Band)
    assert (band.low, band.high) == pytest.approx((low, high))


def test_strict_limits_leave_the_number_out():
    assert 4 < parse("under 5", COUNT).high < 5
    assert 5 < parse("more than 5", COUNT).low < 6


@pytest.mark.parametrize(
    ("unit", "text", "cause"),
    [
        (COUNT, "at most 60.000", "ambiguous"),
        (DOLLARS, "at most 0,05", "ambiguous"),
        (DOLLARS, "at most 0,050", "ambiguous"),
        (SECONDS, "between 1 and 3m", "ambiguous"),
        (COUNT, "at most 2.5", "whole number"),
        (COUNT, "at most -1", "negative"),
        (COUNT, "between 5 and 2", "wrong way round"),
        (COUNT, "at most 90s", "cannot read"),
        (DOLLARS, "at most €5", "cannot read"),
        (SECONDS, "at most 1:30", "cannot read"),
        (COUNT, "within 20 of baseline", "within 20% of baseline"),
        (COUNT, True, "expected a quantity"),
        (COUNT, "1" * 101, "100 characters"),
    ],
)
def test_a_doubtful_quantity_is_refused_with_its_cause(unit, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text, unit)


@given(st.integers(0, 10**12), st.sampled_from(["{}", "{:,}", "{:_}"]))
def test_any_count_reads_back(number, style):
    assert parse("at most " + style.format(number), COUNT).high == number
