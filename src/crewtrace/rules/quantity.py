"""Parses quantities: `at most 60k`, `between 1 and 3`, `within 20% of baseline`."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal

from crewtrace.text import dollars, one_line, seconds

UNBOUNDED = "1e308"  # as SQL
_LONGEST = 100


@dataclass(frozen=True)
class UnitOfMeasure:
    suffixes: Mapping[str, float]
    show: Callable[[float], str]
    example: str
    whole: bool = False
    signed: bool = False


def _spellings(scales: Mapping[float, str]) -> dict[str, float]:
    return {word: scale for scale, words in scales.items() for word in words.split()} | {"": 1}


_MULTIPLES = {1e3: "k thousand", 1e6: "m million"}
COUNT = UnitOfMeasure(
    _spellings(_MULTIPLES), lambda n: f"{n:,.0f}" if n >= 100 else f"{n:.3g}", "60k", whole=True
)
NUMBER = UnitOfMeasure(_spellings(_MULTIPLES), "{:,.10g}".format, "50000", signed=True)
DOLLARS = UnitOfMeasure(
    _spellings({1: "$ usd dollar dollars", 0.01: "cent cents ¢", 1e3: "k"}), dollars, "$0.05"
)
SECONDS = UnitOfMeasure(
    _spellings(
        {
            0.001: "ms millisecond milliseconds",
            1: "s sec secs second seconds",
            60: "m min mins minute minutes",
            3600: "h hr hrs hour hours",
        }
    ),
    seconds,
    "3m",
)


@dataclass(frozen=True)
class Bounds:
    """Limits on a number, both included."""

    low: float
    high: float
    text: str

    def __str__(self) -> str:
        return self.text

    def holds(self, least: str, most: str) -> str:
        """Give SQL for whether a number between `least` and `most` is within: NULL if in doubt."""
        outside, inside = ["FALSE"], ["TRUE"]
        if self.high < math.inf:
            outside.append(f"{least} > {self.high:.17e}")
            inside.append(f"{most} <= {self.high:.17e}")
        if self.low > -math.inf:
            outside.append(f"{most} < {self.low:.17e}")
            inside.append(f"{least} >= {self.low:.17e}")
        return (
            f"CASE WHEN {' OR '.join(outside)} THEN FALSE WHEN {' AND '.join(inside)} THEN TRUE END"
        )


@dataclass(frozen=True)
class Band:
    """Limits on the ratio of candidate to baseline."""

    low: float
    high: float
    text: str

    def __str__(self) -> str:
        return self.text


NONE = Bounds(0, 0, "none")

_AT_MOST = r"(?:at most|no more than|not more than|up to|max(?:imum)?|<=|≤)"
_AT_LEAST = r"(?:at least|no (?:less|fewer) than|min(?:imum)?|>=|≥)"
_BELOW = r"(?:(?:less|fewer) than|under|below|<)"
_ABOVE = r"(?:more than|over|above|>)"
_PERCENT = r"(.+?) ?(?:%|per ?cent)"
_BASELINE = r"(?:the )?baseline"
_NOUNS = r" ?\b(?:tokens?|times?|calls?|steps?|words?|errors?|retry|retries|delegations?|items?)\b"
_TERM = r"(-?[\d.,_' ]*\d(?:e[-+]?\d{1,2})?) ?([a-z$¢]*) ?"


def is_bounds(text: str) -> bool:
    """Tell whether a value that might be ordinary text is meant as limits on a number."""
    plain = tidy(text)
    if re.match(r"(?:at most |at least |between |[<>]=? ?|[≤≥] ?)(?:usd ?)?[-$.]*\d", plain):
        return True
    # These words also begin sentences, so nothing but an amount may follow them.
    opening = f"(?:{_AT_MOST}|{_AT_LEAST}|{_BELOW}|{_ABOVE}|exactly)"
    amount = r"(?:usd ?)?[-$.]*\d[\d.,_' ]*(?:k|m|thousand|million)?"
    return bool(re.fullmatch(f"{opening} {amount}|within .+ of {_BASELINE}", plain))


def parse(value: object, unit: UnitOfMeasure) -> Bounds | Band:
    """Parse a quantity, or raise ValueError with advice."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"expected a quantity, such as `at most {unit.example}`")
    text = tidy(str(value))
    if len(text) > _LONGEST:
        raise ValueError(f"a quantity is at most {_LONGEST} characters long")
    if "baseline" in text:
        return _band(text)
    bounds = _bounds(text, unit)
    if bounds.high < 0 and not unit.signed:
        raise ValueError(f"nothing is `{text}`. Write 0 for none")
    if bounds.low > bounds.high:
        raise ValueError(f"`{text}` has its limits the wrong way round")
    return bounds


def percentage(text: str) -> float:
    """Parse the number before a percent sign, as a fraction."""
    return _amount(text, UnitOfMeasure({"": 1}, str, "20%")) / 100


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).lower().split()).rstrip(".")


def _bounds(text: str, unit: UnitOfMeasure) -> Bounds:
    plain = re.sub(_NOUNS, "", text)
    if match := re.fullmatch(f"{_AT_MOST} ?(.+)", plain):
        return Bounds(-math.inf, _amount(match[1], unit), text)
    if match := re.fullmatch(f"{_AT_LEAST} ?(.+)", plain):
        return Bounds(_amount(match[1], unit), math.inf, text)
    if match := re.fullmatch(f"{_BELOW} ?(.+)", plain):
        return Bounds(-math.inf, math.nextafter(_amount(match[1], unit), -math.inf), text)
    if match := re.fullmatch(f"{_ABOVE} ?(.+)", plain):
        return Bounds(math.nextafter(_amount(match[1], unit), math.inf), math.inf, text)
    if match := re.fullmatch("between (.+) and (.+)", plain):
        low, high = match.groups()
        scale = re.search("[a-z]*$", high)
        if scale and unit.suffixes.get(scale[0], 1) != 1 and re.fullmatch(r"[1-9]\d{0,2}", low):
            raise ValueError(
                f"`{text}` is ambiguous. Give both limits their unit, or spell both out"
            )
        return Bounds(_amount(low, unit), _amount(high, unit), text)
    amount = plain.removeprefix("exactly ")
    exact = _amount(amount, unit)
    return Bounds(exact, exact, f"exactly {amount}")


def _band(text: str) -> Band:
    if match := re.fullmatch(f"within (?:±|\\+/?-)? ?{_PERCENT} of {_BASELINE}", text):
        share = percentage(match[1])
        return Band(max(0, 1 - share), 1 + share, text)
    if match := re.fullmatch(f"{_AT_MOST} ?{_PERCENT} {_ABOVE} {_BASELINE}", text):
        return Band(0, 1 + percentage(match[1]), text)
    if match := re.fullmatch(f"{_AT_MOST} ?{_PERCENT} {_BELOW} {_BASELINE}", text):
        return Band(max(0, 1 - percentage(match[1])), math.inf, text)
    raise ValueError(
        f"cannot read `{one_line(text)}`. "
        "Write `within 20% of baseline` or `at most 20% above baseline`"
    )


def _amount(text: str, unit: UnitOfMeasure) -> float:
    text = {"once": "1", "twice": "2"}.get(text, text)
    if unit in (DOLLARS, NUMBER):
        text = re.sub(r"^(?:usd|us\$|\$) ?", "", text)
    terms = []
    rest = text
    while rest and (term := re.match(_TERM, rest)) and term[2] in unit.suffixes:
        terms.append(term)
        rest = rest[term.end() :]
    if rest or not terms or (len(terms) > 1 and not (unit is SECONDS and terms[-1][2])):
        raise ValueError(
            f"cannot read `{one_line(text)}` as an amount such as {unit.example}. A quantity is a "
            "number, `at most N`, `at least N`, `between A and B` or `within N% of baseline`"
        )
    # In floats, 8.06 million is not a whole number.
    parts = (_number(t[1], t[2], unit) * Decimal(str(unit.suffixes[t[2]])) for t in terms)
    amount = float(sum(parts))
    if amount < 0 and not unit.signed:
        raise ValueError(f"`{text}` cannot be negative")
    if unit.whole and amount != int(amount):
        raise ValueError(f"`{text}` is not a whole number")
    return amount


def _number(digits: str, suffix: str, unit: UnitOfMeasure) -> Decimal:
    if re.fullmatch(r"-?[1-9]\d{0,2}([,_' ]\d{3})+(\.\d+)?|\d+(_\d+)+", digits):
        return Decimal(re.sub("[,_' ]", "", digits))
    dotted_thousands = unit.whole and not suffix and re.fullmatch(r"\d{1,3}(\.\d{3})+", digits)
    if dotted_thousands or not re.fullmatch(r"-?\d*\.?\d+(e.+)?", digits):
        raise ValueError(
            f"`{digits}` is ambiguous. Write thousands with a comma or nothing (60,000), "
            "and decimals with a point (0.5)"
        )
    return Decimal(digits)
