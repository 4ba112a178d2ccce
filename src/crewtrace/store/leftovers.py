"""Removes what a store keeps beside its database about runs that go.

That is judges' answers, suites' journals, notes of pauses and the forwarding queue. It is done
before the rows go, so that a command which was killed finds the same runs again.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from crewtrace.conventions import SCORER
from crewtrace.errors import CrewtraceError
from crewtrace.ingest.span_fields import text_of
from crewtrace.model.span import Span
from crewtrace.store import erased, forward_queue, judge_answers, pauses, spool
from crewtrace.store.erasure import Erasure, is_named
from crewtrace.store.judge_answers import Entry
from crewtrace.store.location import Location
from crewtrace.store.protocol import Store
from crewtrace.store.retention import Person
from crewtrace.store.sql_text import is_among


def prune(
    db: Store, location: Location, going: str, *, cutoff_ns: int, stale_ns: int, dry_run: bool
) -> int:
    """Remove the leftovers of the runs that meet the condition `going`. Counts judges' answers.

    A file that names no run goes if it is older than `stale_ns`. A queued span goes only by age,
    if it is older than `cutoff_ns`: a full database is no reason to lose what was never forwarded.
    """
    kept = partial(_stored, db, f"NOT ({going})")

    def is_stale(path: Path, _entry: Entry) -> bool:
        return path.stat().st_mtime_ns < stale_ns

    def expired(spans: list[Span]) -> Callable[[Span], bool]:
        staying = kept(set(map(erased.owner, spans)))
        return lambda span: (
            max(span.start_ns, span.end_ns or 0) < cutoff_ns and erased.owner(span) not in staying
        )

    with _explained(location):
        answers = judge_answers.remove(location, kept, is_stale, dry_run=dry_run)
        if dry_run:
            return answers
        for path in location.journals.glob("*.jsonl"):
            if is_stale(path, {}):
                path.unlink()
            else:
                _blank_journal(db, location, path, going)
        paused = pauses.run_ids(location)
        ending, waiting = _stored(db, going, paused), kept(paused)
        pauses.remove(
            location, lambda run, path: run in ending or (run not in waiting and is_stale(path, {}))
        )
        forward_queue.discard_drafts(location)
        for path in filter(
            spool.is_sealed, forward_queue.sealed_files(location) if cutoff_ns else ()
        ):
            forward_queue.remove(path, expired)
    return answers


def erase(db: Store, location: Location, person: Person, found: Erasure, *, dry_run: bool) -> int:
    """Remove the leftovers of erased runs, and count the judges' answers among them."""
    unaffected = f"NOT ({is_among(found.runs | found.judged_with)})"
    reasons: set[tuple[str, str]] = set()

    def is_stale(_path: Path, entry: Entry) -> bool:
        """Keep an answer that names no run only if a run that stays has the same."""
        if not reasons:
            said = "SELECT DISTINCT scorer, coalesce(reason, '') FROM stored_scores"
            reasons.update([("", ""), *db.rows(f"{said} WHERE source = 'model' AND {unaffected}")])
        return (
            bool(found.runs) and (str(entry.get("model")), str(entry.get("reason"))) not in reasons
        )

    with _explained(location):
        kept = partial(_stored, db, unaffected)
        answers = judge_answers.remove(location, kept, is_stale, dry_run=dry_run)
        if not dry_run:
            for path in location.journals.glob("*.jsonl"):
                _blank_journal(db, location, path, is_among(found.runs))
            pauses.remove(location, lambda run, path: run in found.runs or _names(path, person))
            _erase_from_queue(db, location, person, found)
    return answers


def require_taken(paths: Iterable[Path]) -> None:
    """Raise CrewtraceError if a writer still has one of these spool files."""
    for path in paths:
        if path.exists() and not spool.is_sealed(path):
            raise CrewtraceError(
                f"the erasure is not finished: a process is stopped in the middle of a write to"
                f" {path}. Let it go on or end it, and run this again"
            )


def _stored(db: Store, condition: str, run_ids: set[str]) -> set[str]:
    rows = db.rows(f"SELECT run_id FROM stored_runs WHERE {is_among(run_ids)} AND {condition}")
    return {run_id for (run_id,) in rows}


def _names(note: Path, person: Person) -> bool:
    """Tell whether a pause's note is the person's, whose run may not be in the store."""
    with suppress(ValueError, AttributeError):
        said = json.loads(note.read_bytes())
        return said.get("user") in person.users or said.get("session") in person.sessions
    return False


def _blank_journal(db: Store, location: Location, path: Path, going: str) -> None:
    """Overwrite the lines of runs that go. In place, since a suite may be appending."""
    with path.open("r+b") as file:
        lines = {line: _runs_in(line[0]) for line in re.finditer(rb"\S[^\r\n]*", file.read())}
        named = set[str]().union(*filter(None, lines.values()))
        gone = _stored(db, going, named)
        if not spool.pending_files(location):  # or a run that is not stored may be on its way
            gone |= named - _stored(db, "TRUE", named)
        for line, runs in lines.items():
            # A repeat that made no run has a case's name and an error, and is cheap to try again.
            if gone and runs is not None and (not runs or runs & gone):
                file.seek(line.start())
                file.write(b" " * len(line[0]))


def _runs_in(line: bytes) -> set[str] | None:
    """Give the runs that a journal's line names, or None for its heading."""
    with suppress(ValueError, LookupError, TypeError):
        entry = json.loads(line)
        return None if "version" in entry else set(map(str, entry["runs"]))
    return set()


def _erase_from_queue(db: Store, location: Location, person: Person, found: Erasure) -> None:
    forward_queue.discard_drafts(location)
    require_taken(paths := forward_queue.sealed_files(location))
    # The queue may outlast the store's copy of a run, so its own labels are read too.
    named = {
        erased.owner(span): span.trace_id
        for path in paths
        for span in forward_queue.spans_in(path)
        if is_named(person, span.attributes)
    }
    unstored = named.keys() - _stored(db, "TRUE", set(named))

    def theirs(spans: list[Span]) -> Callable[[Span], bool]:
        owners = set(map(erased.owner, spans))
        gone = found.runs | found.traces | unstored | erased.among(db, owners)
        return lambda span: (
            erased.owner(span) in gone
            or span.trace_id + span.span_id in found.spans
            or text_of(span.attributes, SCORER) in person.users
            # The span that carries a run's verdicts names no run.
            or (erased.owner(span) == span.trace_id and _is_under(span, found))
        )

    for path in paths:
        forward_queue.remove(path, theirs)
    forward_queue.forget(location, found.traces | {named[each] for each in unstored})


def _is_under(span: Span, found: Erasure) -> bool:
    return f"{span.trace_id}{span.parent_id}" in found.spans


@contextmanager
def _explained(location: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CrewtraceError(
            f"cannot remove what {location} keeps beside its runs: {error}. Mend that, and run"
            " this again"
        ) from None
