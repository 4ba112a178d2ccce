"""Reads the moments and lengths of time that people type, and counts them in nanoseconds."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone

from crewtrace.errors import CrewtraceError
from crewtrace.text import one_line

_UNIT_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86_400: "d day days",
        604_800: "w wk wks week weeks",
    }.items()
    for spelling in spellings.split()
}
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_AMOUNT = r"(\d+(?:\.\d+)?) ?([a-z]+) ?"
_SINCE_FORMS = "Give an age (30m, 2h, 7d) or a date, year first (2025-02-07, 2025-02-07T14:30)."


def moment(text: str, option: str) -> datetime:
    typed = " ".join(text.lower().split())
    where = f"{option} '{one_line(text)}'"
    if re.match(r"\d\d?[-/.]\d\d?[-/.]\d\d", typed):
        raise CrewtraceError(
            f"{where} is ambiguous: the day or the month may come first. {_SINCE_FORMS}"
        )
    try:
        if date := re.match(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)", typed):
            return _date(date, typed[date.end() :])
        return datetime.now(timezone.utc) - _age(typed.removesuffix(" ago"))
    except (ValueError, KeyError, OverflowError):
        raise CrewtraceError(f"{where} is not a time that can be read. {_SINCE_FORMS}") from None


def duration(text: str, option: str) -> timedelta:
    try:
        if length := _age(" ".join(text.lower().split())):
            return length
    except (ValueError, KeyError, OverflowError):
        pass
    raise CrewtraceError(
        f"{option} '{one_line(text)}' is not a length of time. "
        "Give one above zero, with its unit: 90s, 30m (minutes), 12h, 30d or 8w."
    )


def length_ns(length: timedelta) -> int:
    return length // timedelta(microseconds=1) * 1000


def epoch_ns(moment: datetime) -> int:
    """Count the nanoseconds since 1970. A moment with no zone is in UTC."""
    return length_ns((moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)) - _EPOCH)


def _age(typed: str) -> timedelta:
    if not re.fullmatch(f"(?:{_AMOUNT})+", typed):
        raise ValueError(typed)
    parts = re.findall(_AMOUNT, typed)
    return timedelta(seconds=sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in parts))


def _date(date: re.Match[str], time: str) -> datetime:
    from pydantic import TypeAdapter  # Python 3.10's own parser reads too little of ISO 8601.

    year, month, day = date.groups()
    time = re.sub(r" ?(utc|z)$", "Z", time)
    time = re.sub(r" ?([-+]\d\d):?(\d\d)?$", lambda zone: f"{zone[1]}:{zone[2] or 0:0>2}", time)
    moment = TypeAdapter(datetime).validate_python(f"{year}-{month:0>2}-{day:0>2}{time}")
    return moment.astimezone(timezone.utc) if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
