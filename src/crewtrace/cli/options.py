"""Defines the options that several commands take."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Annotated

import typer

from crewtrace.errors import CrewtraceError
from crewtrace.store.selection import Selection
from crewtrace.store.text_search import LONGEST_SEARCH
from crewtrace.text import one_line
from crewtrace.times import duration as duration
from crewtrace.times import moment


def without_password(store: str | None) -> str | None:
    from crewtrace.store import location

    return location.without_password(store)


Store = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="PATH",
        callback=without_password,
        help="The store's folder, a traces.duckdb file, or a clickhouse:// or chdb:// address. "
        "Default: $CREWTRACE_STORE, or .crewtrace",
    ),
]
Host = Annotated[
    str,
    typer.Option(
        metavar="ADDRESS",
        help="Where to listen. Beyond loopback, set CREWTRACE_TOKEN or give --no-auth.",
    ),
]
NoAuth = Annotated[
    bool, typer.Option("--no-auth", help="Let anyone who can connect read and write.")
]
AllowHost = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME", help="A domain name by which clients with no token call. Repeatable."
    ),
]
Experiment = Annotated[
    list[str] | None,
    typer.Option("--experiment", metavar="NAME", help="Only runs of this experiment. Repeatable."),
]
Case = Annotated[
    list[str] | None,
    typer.Option("--case", metavar="NAME", help="Only runs of this case. Repeatable."),
]
Crew = Annotated[
    list[str] | None,
    typer.Option("--crew", metavar="NAME", help="Only runs of this crew or Flow. Repeatable."),
]
User = Annotated[
    list[str] | None,
    typer.Option("--user", metavar="ID", help="Only runs for this user. Repeatable."),
]
Session = Annotated[
    list[str] | None,
    typer.Option("--session", metavar="ID", help="Only runs of this session. Repeatable."),
]
Metadata = Annotated[
    list[str] | None,
    typer.Option("--metadata", metavar="KEY=VALUE", help="Only runs labelled so. Repeatable."),
]
Since = Annotated[
    str | None,
    typer.Option(
        "--since",
        metavar="WHEN",
        help="Only runs started since: 30m, 2h, 7d, 2025-02-07 or 2025-02-07T14:30 (UTC).",
    ),
]
Until = Annotated[
    str | None,
    typer.Option("--until", metavar="WHEN", help="Only runs started before then, as for --since."),
]
Unpaired = Annotated[
    bool,
    typer.Option("--unpaired", help="Compare with the baseline as two groups, not case by case."),
]
Last = Annotated[
    int | None,
    typer.Option("--last", metavar="N", min=1, max=10**9, help="Only the newest N of those runs."),
]
Run = Annotated[
    list[str] | None,
    typer.Option("--run", metavar="ID", help="Only the run whose id begins so. Repeatable."),
]


def selection(
    experiment: Experiment = None,
    case: Case = None,
    crew: Crew = None,
    user: User = None,
    session: Session = None,
    metadata: Metadata = None,
    since: Since = None,
    until: Until = None,
    last: Last = None,
    run: Run = None,
) -> Selection:
    start = None if since is None else moment(since, "--since")
    end = None if until is None else moment(until, "--until")
    if start and end and end <= start:
        raise CrewtraceError(
            f"--until '{one_line(until or '')}' is not after --since '{one_line(since or '')}'. "
            "Swap them, or move --until on: a date alone means the start of that day."
        )
    return Selection(
        experiments=tuple(map(valid_text, experiment or ())),
        cases=tuple(map(_as_stored, case or ())),
        crews=tuple(map(valid_text, crew or ())),
        runs=tuple(typed_id(text, "run") for text in run or ()),
        since=start,
        last=last,
        until=end,
        users=tuple(map(_id_as_stored, user or ())),
        sessions=tuple(map(_id_as_stored, session or ())),
        metadata=tuple(map(_pair, metadata or ())),
    )


def _pair(typed: str) -> tuple[str, str]:
    key, is_pair, value = valid_text(typed).partition("=")
    if not (is_pair and key.strip()):
        raise CrewtraceError(f"--metadata '{one_line(typed)}' is not KEY=VALUE, such as plan=pro.")
    return key.strip(), value.strip()


def _as_stored(label: str) -> str:
    from crewtrace.redaction import redact_case  # slow to import

    return redact_case(valid_text(label))


def _id_as_stored(typed: str) -> str:
    from crewtrace.redaction import redact_id

    return redact_id(valid_text(typed).strip())


def valid_text(argument: str) -> str:
    """Replace the bytes of an argument that are not text, which DuckDB refuses."""
    return argument.encode(errors="replace").decode()


def choice(typed: str, choices: Collection[str], option: str) -> str:
    if (word := typed.strip().lower().replace("-", "_")) in choices:
        return word
    raise CrewtraceError(f"{option} '{one_line(typed)}' is not one of: {', '.join(choices)}.")


def search_text(typed: str) -> str:
    if len(typed) > LONGEST_SEARCH:
        raise CrewtraceError(f"--search takes at most {LONGEST_SEARCH:,} characters.")
    return valid_text(typed)


def typed_id(text: str, noun: str) -> str:
    """Normalise the id of a run or span, or its beginning, to the store's spelling."""
    digits = text.strip().lower().removeprefix("0x").replace("-", "")
    if not re.fullmatch("[0-9a-f]{1,32}", digits):
        lister = "crewtrace runs" if noun == "run" else "crewtrace show RUN"
        raise CrewtraceError(
            f"'{one_line(text)}' is not a {noun} id. "
            f"Give the hex digits that `{lister}` prints, or the first few of them."
        )
    return digits
