"""Notes which repeats of a suite's cases have finished, so that --resume need not pay again."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from crewtrace.errors import CrewtraceError
from crewtrace.model.variant import Variant
from crewtrace.redaction import redact
from crewtrace.store import runs
from crewtrace.store.database import reading
from crewtrace.store.location import locate
from crewtrace.store.selection import Selection
from crewtrace.suites.job import EndedJob, JobError, Recordings
from crewtrace.suites.suite import Suite

VERSION = 1
_MODES = {"record": "False", "replay": "True", "reuse": "reuse"}  # as a digest spells them


class Journal:
    """JSON Lines in the store: the experiment, then a line for each finished repeat."""

    def __init__(self, suite: Suite, store: str, command: str) -> None:
        self._suite, self._store = suite, store
        key = hashlib.sha256(bytes(suite.path.resolve())).hexdigest()[:16]
        name = key if command == "test" else f"{key}-{command}"
        self._path: Path = locate(store).journals / f"{name}.jsonl"

    def experiment(self) -> str | None:
        return self._entries[0]["experiment"] if self._entries else None

    def earlier(self, variant: Variant | None, recordings: Recordings | None) -> list[EndedJob]:
        """Return those of the last experiment's repeats that are still valid."""
        digests = {case: self._digest(case, variant, recordings) for case in self._suite.cases}
        ended_jobs = {
            (e["case"], e["repeat"]): EndedJob(
                e["case"],
                e["repeat"],
                tuple(e["runs"]),
                e["trouble"] and JobError(*e["trouble"]),
                tuple(e.get("warnings", ())),
                changes=tuple(e.get("changes", ())),
            )
            for e in self._entries[1:]
            if e["digest"] == digests.get(e["case"])
        }
        with reading(self._store) as db:
            made = (run for each in ended_jobs.values() for run in each.run_ids)
            stored = set(runs.ids(db, Selection().among(made)))
        return [each for each in ended_jobs.values() if {*each.run_ids} <= stored]

    @cached_property
    def _entries(self) -> list[dict[str, Any]]:
        entries = []
        with suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError):  # a killed command may leave half a line
                    entries.append(json.loads(line))
        if not entries or "version" not in entries[0]:
            return []
        if entries[0]["version"] > VERSION:
            raise CrewtraceError(
                f"{self._path} was written by a newer crewtrace. Upgrade, or leave out --resume."
            )
        return entries

    def begin(self, experiment: str) -> None:
        self._write("w", {"version": VERSION, "experiment": experiment})

    def add(self, ended: EndedJob, variant: Variant | None, recordings: Recordings | None) -> None:
        entry = {"case": ended.case, "repeat": ended.repeat, "runs": ended.run_ids}
        entry |= {"warnings": ended.warnings} if ended.warnings else {}
        entry |= {"changes": ended.changes} if ended.changes else {}
        digest = self._digest(ended.case, variant, recordings)
        self._write("a", entry | {"digest": digest, "trouble": ended.job_error})

    def _digest(self, case: str, variant: Variant | None, recordings: Recordings | None) -> str:
        # A replayed run must not stand in for a live one, nor an unrecorded one for a recording.
        mode = recordings and f"{_MODES[recordings.mode]} {recordings.folder.resolve()}"
        digest = f"{self._suite.digest(self._suite.cases[case])} {mode or 'live'}"
        changes = hashlib.sha256(redact(json.dumps(variant)).encode()).hexdigest()[:16]
        return f"{digest} {changes}" if variant else digest

    def _write(self, mode: str, entry: dict[str, object]) -> None:
        try:
            locate(self._store).create()
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open(mode) as file:
                file.write("\n" + json.dumps(entry))
        except OSError as error:
            raise CrewtraceError(
                f"cannot write to the store {self._store}: {error.strerror}. Name another with "
                "--store."
            ) from None
