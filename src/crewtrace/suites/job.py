"""Defines one repeat of one case: the job that is asked for, and how it ended."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from crewtrace.errors import CrewtraceError
from crewtrace.model.run import Spend
from crewtrace.model.variant import Variant
from crewtrace.suites.job_log import JobLog
from crewtrace.suites.suite import Setup
from crewtrace.tracing import run_ledger


class JobError(NamedTuple):
    """The reason why a repeat did not run to its end."""

    message: str
    is_raised: bool = False  # by the crew's own kickoff, which `completes: false` expects
    is_undecided: bool = False  # it broke off through no fault of the crew


SECRET_IN_NAME = JobError(
    "this case's name holds a secret that only the target's own code knows of, so reports would "
    "show it. Give the case another name, or put the pattern in CREWTRACE_REDACT"
)


@dataclass(frozen=True)
class Recordings:
    folder: Path
    mode: Literal["record", "replay", "reuse"]
    record_flag: str = "--record"

    def file(self, case: str, repeat: int) -> Path:
        """Name a recording. Its digest tells apart names that differ in case or punctuation."""
        words = re.sub("[^a-z0-9]+", "-", case.lower())[:60].strip("-") or "case"
        digest = hashlib.sha256(case.encode()).hexdigest()[:6]
        return self.folder / f"{words}-{digest}{f'.{repeat}' if repeat > 1 else ''}.yaml"

    def file_to_replay(self, case: str, repeat: int, raw_name: str = "") -> Path:
        """Choose a repeat's recording, going round again if there are more repeats than those.

        A recording that is named after the case's secret as well is used if there is no other.
        """
        if raw_name and not self.file(case, 1).exists() and self.file(raw_name, 1).exists():
            case = raw_name
        recorded = 1
        while self.file(case, recorded + 1).exists():
            recorded += 1
        return self.file(case, (repeat - 1) % recorded + 1)

    def drop_repeats_after(self, case: str, repeat: int) -> None:
        """Delete the recordings of later repeats, which are left from before and out of date."""
        while self.mode == "record" and (path := self.file(case, repeat := repeat + 1)).exists():
            path.unlink()

    def importing(self) -> AbstractContextManager[None]:
        """Return the block in which to import the target."""
        from crewtrace.testing.cassettes import at_import

        blocks: dict[str, Callable[[Path], AbstractContextManager[None]]] = {
            "record": at_import.recording_import,
            "replay": at_import.replaying_import,
            "reuse": at_import.reusing_import,
        }
        return blocks[self.mode](self.folder / "import.yaml")

    def require_reusable(self, cases: Iterable[str]) -> None:
        """Refuse a folder that would leave every request to the model, before any is paid for."""
        from crewtrace.testing.cassettes import file

        if not any(map(file.version_of, self.folder.glob("*.yaml"))):
            raise CrewtraceError(f"{self.folder} holds no recording. Make them with --record.")
        for path in (self.file(case, 1) for case in cases):
            if (file.version_of(path) or file.VERSION) < file.REUSABLE_FROM:
                raise CrewtraceError(file.too_old_to_reuse(path))

    @property
    def judges(self) -> Path:
        return self.folder / "judge"


@dataclass(frozen=True)
class Job:
    case: str
    repeat: int  # from 1
    setup: Setup
    experiment: str
    store: str
    recordings: Recordings | None
    notes: Path  # where capture lists the runs as they start, so that a killed one is found
    raw_name: str = field(default="", repr=False)  # the case's, with any secret in it
    variant: Variant | None = None
    hides_panels: bool = False  # those that CrewAI draws for a verbose crew or a Flow

    @property
    def ending_file(self) -> Path:
        return self.notes.with_suffix(".ending")

    @property
    def log(self) -> JobLog:
        return JobLog(self.notes.with_suffix(".log"))

    def ended(self, error: JobError | None) -> EndedJob:
        log = self.log
        if error and error != SECRET_IN_NAME and (turn := log.turn()):
            error = error._replace(message=f"turn {turn}: {error.message}")
        noted = log.warnings(), log.bills(), log.changes()
        return EndedJob(self.case, self.repeat, self.run_ids(), error, *noted)

    def run_ids(self) -> tuple[str, ...]:
        return tuple(run for runs in run_ledger.read(self.notes).runs.values() for run in runs)


@dataclass(frozen=True)
class EndedJob:
    case: str
    repeat: int
    run_ids: tuple[str, ...]
    job_error: JobError | None = None
    warnings: tuple[str, ...] = ()
    bills: tuple[Spend, ...] = ()  # of the simulated user
    changes: tuple[int, ...] = ()  # the numbers of those of its variant that found their part

    @property
    def is_undecided(self) -> bool:
        return bool(self.job_error and self.job_error.is_undecided)
