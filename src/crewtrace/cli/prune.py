"""Defines `crewtrace prune`, and the retention options that `serve` shares."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated

import typer

from crewtrace.cli import options
from crewtrace.cli.app import app
from crewtrace.errors import CrewtraceError
from crewtrace.text import one_line

if TYPE_CHECKING:
    from crewtrace.store.retention import Retention

OlderThan = Annotated[
    str | None,
    typer.Option(
        "--older-than", metavar="AGE", help="Remove traces that ended longer ago: 12h, 30d, 8w."
    ),
]
MaxSize = Annotated[
    str | None,
    typer.Option(
        "--max-size",
        metavar="SIZE",
        help="Remove the oldest traces until the database fits: 500MB, 2GiB.",
    ),
]

_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?|[1-9]\d{0,2}(?:,\d{3}){1,4})\s*(?:([kmgt])(i?)b?|b)")


@app.command()
def prune(
    older_than: OlderThan = None,
    max_size: MaxSize = None,
    user: Annotated[
        list[str] | None,
        typer.Option("--user", metavar="ID", help="Erase this user's runs. Repeatable."),
    ] = None,
    session: Annotated[
        list[str] | None,
        typer.Option("--session", metavar="ID", help="Erase this session's runs. Repeatable."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")
    ] = False,
    store: options.Store = None,
) -> None:
    """Remove the oldest traces for good, or erase a person."""
    from crewtrace.store.database import backend
    from crewtrace.store.location import locate
    from crewtrace.store.retention import NEVER, Retention

    if user or session:
        if (user and session) or older_than is not None or max_size is not None:
            raise CrewtraceError(
                "--user, --session and the limits on age and size each need a command of their own."
            )
        _erase(user or [], session or [], dry_run, store)
        return
    if (older_than or "").strip().lower() == "never" and max_size is None:
        asked: Retention | None = Retention(NEVER)
    else:
        asked = retention(older_than, max_size)
    if asked is None:
        raise CrewtraceError(
            "say what to remove: --older-than 30d, --max-size 500MB, --user ID or --session ID."
        )
    pruned = backend(locate(store)).prune(asked, dry_run=dry_run)
    print(pruned.describe("Would remove" if dry_run else "Removed"))


def _erase(users: list[str], sessions: list[str], dry_run: bool, store: str | None) -> None:
    from crewtrace.store.database import backend
    from crewtrace.store.location import locate
    from crewtrace.store.retention import Person

    person = Person(_spellings(users, "--user"), _spellings(sessions, "--session"))
    erased = backend(locate(store)).erase(person, dry_run=dry_run)
    print(erased.describe("Would erase" if dry_run else "Erased"))
    if not erased.runs:
        column = "user_id" if users else "session_id"
        print(
            f'No run has that id. `crewtrace sql "select distinct {column} from runs"` lists them.'
        )


def _spellings(typed: list[str], option: str) -> frozenset[str]:
    """Give each id as it is and as it would be redacted: the store may hold either."""
    from crewtrace.redaction import MARK, redact_id

    ids = {options.valid_text(each).strip() for each in typed}
    if "" in ids:
        raise CrewtraceError(f"{option} needs an id, and was given an empty one.")
    spellings = ids | set(map(redact_id, ids))
    if any(MARK in each and "#" not in each for each in spellings):
        raise CrewtraceError(
            f"that id is stored with {MARK} in it, and other people's may read the same, so nothing"
            " was erased. Erase by the other of --user and --session, or by age."
        )
    return frozenset(spellings)


def retention(older_than: str | None, max_size: str | None) -> Retention | None:
    from crewtrace.store.retention import Retention

    if older_than is None and max_size is None:
        return None
    if older_than and re.search(r"\d ?M\b", older_than):
        raise CrewtraceError(
            f"--older-than '{one_line(older_than)}' is ambiguous: M may be minutes or months. "
            "Write min for minutes, or give days, as in 180d."
        )
    return Retention(
        None if older_than is None else options.duration(older_than, "--older-than"),
        None if max_size is None else _bytes(max_size),
    )


def _bytes(text: str) -> int:
    if match := _SIZE.fullmatch(text.strip().lower()):
        amount, prefix, binary = match.groups()
        unit = (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
        if size := int(float(amount.replace(",", "")) * unit):
            return size
    raise CrewtraceError(
        f"--max-size '{one_line(text)}' is not a size. "
        "Give one above zero, with its unit: 500MB, 1.5GB or 2GiB."
    )
