"""Reads the filters in a page's address as a `Selection`."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from starlette.exceptions import HTTPException

from crewtrace.errors import CrewtraceError
from crewtrace.store.selection import ANY, STATUSES, ScoreRange, Selection, VerdictFilter
from crewtrace.store.text_search import LONGEST_SEARCH
from crewtrace.text import one_line
from crewtrace.times import moment
from crewtrace.yaml_file import normalise_key

STATUS_CHOICES = {status: (status,) for status in STATUSES} | {"crashed": ("error", "dead")}
VERDICTS = ("fail", "undecided", "pass")
# Each parameter, with the words that introduce its value.
FILTERS = {
    "search": "text",
    "since": "since",
    "until": "until",
    "status": "status",
    "verdict": "verdict",
    "rule": "rule",
    "failed_rule": "failed rule",
    "failing": "crashed or broke a rule",
    "group": "failure group",
    "crew": "crew",
    "experiment": "experiment",
    "case": "case",
    "user": "user",
    "session": "session",
    "model": "model",
    "agent": "agent",
    "tool": "tool",
    "metadata": "metadata",
    "score": "score",
    "at_least": "score at least",
    "at_most": "score at most",
}
SCOPE = ("since", "until", "crew", "experiment", "user")  # these follow from screen to screen


def selection(given: Mapping[str, str]) -> Selection:
    """Read every filter but `group`, which takes a query. Raises HTTPException."""

    def label(name: str) -> tuple[str, ...]:
        # Spaces around a pasted value are a slip, unless the stored one has them.
        return tuple({given[name], given[name].strip()}) if name in given else ()

    if len(search := given.get("search", "").strip()) > LONGEST_SEARCH:
        raise HTTPException(400, f"A search takes at most {LONGEST_SEARCH:,} characters.")
    try:
        since, until = (moment(given[n], n) if n in given else None for n in ("since", "until"))
    except CrewtraceError as error:
        raise HTTPException(400, f"The filter {error}") from None
    status, verdict = choice(given, "status", STATUS_CHOICES), choice(given, "verdict", VERDICTS)
    rules = tuple(rule for rule in label("rule") if rule != ANY)
    return Selection(
        search=search,
        since=since,
        until=until,
        statuses=STATUS_CHOICES[status] if status else (),
        verdict=VerdictFilter(verdict, rules) if verdict or rules else None,
        failed_rules=label("failed_rule"),
        failing=bool(choice(given, "failing", ["yes"])),
        crews=label("crew"),
        experiments=label("experiment"),
        cases=label("case"),
        users=label("user"),
        sessions=label("session"),
        models=label("model"),
        agents=label("agent"),
        tools=label("tool"),
        metadata=_metadata(given.get("metadata")),
        score=_score(given),
        wildcard=ANY in given.values(),
    )


def choice(given: Mapping[str, str], name: str, choices: Collection[str]) -> str | None:
    if name not in given:
        return None
    if (value := given[name].strip().lower()) in choices:
        return value
    raise HTTPException(
        400, f"The {name} '{one_line(given[name])}' is not one of: {', '.join(choices)}."
    )


def _metadata(typed: str | None) -> tuple[tuple[str, str], ...]:
    if typed is None:
        return ()
    key, equals, value = typed.partition("=")
    if not (equals and key.strip()):
        raise HTTPException(400, f"Write the metadata '{one_line(typed)}' as key=value.")
    return ((key.strip(), value.strip()),)


def _score(given: Mapping[str, str]) -> ScoreRange | None:
    least, most = (_number(given.get(name)) for name in ("at_least", "at_most"))
    if "score" in given:
        return ScoreRange(normalise_key(given["score"]), least, most)
    if (least, most) != (None, None):
        raise HTTPException(400, "Name the score that these limits are for.")
    return None


def _number(typed: str | None) -> float | None:
    try:
        if typed is None or math.isfinite(float(typed)):
            return None if typed is None else float(typed)
    except ValueError:
        pass
    raise HTTPException(400, f"The score '{one_line(typed or '')}' is not a number. Yes is 1.")
