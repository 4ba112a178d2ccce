"""Notes which repeats of a suite's cases have finished, so that --resume need not pay again."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from crewtrace.errors import CrewtraceError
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

    def __init__(self, suite: Suite, store: str, recordings: Recordings | None) -> None:
        self._suite, self._store = suite, store
        # A replayed run must not stand in for a live one, nor an unrecorded one for a recording.
        self._mode = recordings and f"{_MODES[recordings.mode]} {recordings.folder.resolve()}"
        key = hashlib.sha256(bytes(suite.path.resolve())).hexdigest()[:16]
        self._path: Path = locate(store).journals / f"{key}.jsonl"

    def earlier(self) -> tuple[str | None, list[EndedJob]]:
        """Return the last experiment, and those of its repeats that are still valid."""
        entries = []
        with suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError):  # a killed command may leave half a line
                    entries.append(json.loads(line))
        if not entries or "version" not in entries[0]:
            return None, []
        if entries[0]["version"] > VERSION:
            raise CrewtraceError(
                f"{self._path} was written by a newer crewtrace. Upgrade, or leave out --resume."
            )
        ended_jobs = {
            (e["case"], e["repeat"]): EndedJob(
                e["case"],
                e["repeat"],
                tuple(e["runs"]),
                e["trouble"] and JobError(*e["trouble"]),
                tuple(e.get("warnings", ())),
            )
            for e in entries[1:]
            if e["case"] in self._suite.cases and e["digest"] == self._digest(e["case"])
        }
        with reading(self._store) as db:
            made = (run for each in ended_jobs.values() for run in each.run_ids)
            stored = set(runs.ids(db, Selection().among(made)))
        return entries[0]["experiment"], [a for a in ended_jobs.values() if {*a.run_ids} <= stored]

    def begin(self, experiment: str) -> None:
        self._write("w", {"version": VERSION, "experiment": experiment})

    def add(self, ended_job: EndedJob) -> None:
        entry = {"case": ended_job.case, "repeat": ended_job.repeat, "runs": ended_job.run_ids}
        entry |= {"warnings": ended_job.warnings} if ended_job.warnings else {}
        self._write(
            "a", entry | {"digest": self._digest(ended_job.case), "trouble": ended_job.job_error}
        )

    def _digest(self, case: str) -> str:
        return f"{self._suite.digest(self._suite.cases[case])} {self._mode or 'live'}"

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
