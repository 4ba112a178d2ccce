"""Formats the counts, durations, amounts and quoted text that messages share."""

from __future__ import annotations

import re
from collections.abc import Sequence

# Control characters and bidirectional overrides can redraw a terminal or reorder its text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
RUN_ID_DIGITS = 12


def printable(text: str) -> str:
    """Escape the characters that a terminal would act on."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def encodable(text: str) -> str:
    """Replace lone surrogates, which cannot be written as UTF-8."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def case_name(case: str | None) -> str:
    """Shorten a case's name from the middle, since names often differ only at their ends."""
    name = one_line(case or "(none)", 1000)
    return name if len(name) <= 40 else f"{name[:15]}…{name[-24:]}"


def one_line(text: str, width: int = 80) -> str:
    flat = " ".join(text[: width * 8].split())
    return printable(flat if len(flat) <= width else flat[: width - 1] + "…")


def short_id(run_id: str) -> str:
    return run_id[:RUN_ID_DIGITS]


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def listing(items: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def seconds(value: float) -> str:
    if value < 0.9995:
        return f"{value * 1000:.0f}ms"
    if value < 59.95:
        return f"{value:.1f}s"
    minutes, rest = divmod(round(value), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def period(length_s: float) -> str:
    """Write a length of time as an option takes it, in the largest unit that divides it."""
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if length_s % size == 0:
            return f"{length_s / size:.0f}{unit}"
    return f"{length_s:g}s"


def dollars(value: float) -> str:
    if value >= 1 or value == 0:
        return f"${value:,.2f}"
    if 0 < value < 0.0000005:
        return "<$0.000001"
    return f"${value:.4f}" if value >= 0.001 else f"${value:.6f}"


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
