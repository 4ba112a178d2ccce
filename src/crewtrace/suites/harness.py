"""Holds what all the runs of one command share: its workers, its journal and its spending."""

from __future__ import annotations

import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from crewtrace.judges.spend import paid_by
from crewtrace.model.run import Spend
from crewtrace.model.variant import Variant
from crewtrace.store.location import locate
from crewtrace.suites.job import EndedJob, Job, Recordings
from crewtrace.suites.journal import Journal
from crewtrace.suites.pool import Pool
from crewtrace.suites.progress import Progress, progress_bar
from crewtrace.suites.spend_limit import SpendLimit, Stop
from crewtrace.suites.suite import Suite
from crewtrace.suites.suite_check import judges_kept
from crewtrace.testing.own_store import refuse_bad_settings
from crewtrace.tracing import labels

_CAP_CHECK_S = 1.0


@dataclass(frozen=True)
class RunOptions:
    store: str | None = None
    experiment: str | None = None
    repeat: int = 1
    most_repeats: int | None = None  # under `--repeat auto`
    jobs: int = 1
    timeout_s: float | None = None  # in place of the suite's and the cases' own
    recordings: Recordings | None = None
    resume: bool = False
    strict: bool = False
    verbose: bool = False


def new_experiment(command: str = "test") -> str:
    return f"{command}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"


class Harness:
    """Runs the jobs of any number of variants of one suite's target, inside `running`."""

    notes: Path  # a folder for what jobs leave behind
    progress: Progress

    def __init__(
        self,
        suite: Suite,
        options: RunOptions,
        budget: SpendLimit,
        say: Callable[[str], None],
        command: str = "test",
    ) -> None:
        refuse_bad_settings()
        self.suite, self.options, self.budget, self.say = suite, options, budget, say
        self.store, self.command = str(locate(options.store)), command
        self._journal = Journal(suite, self.store, command)
        named = (options.experiment or "").strip() or labels.experiment()
        last = self._journal.experiment() if options.resume else None
        self._is_resumed = self._has_begun = last is not None and named in (None, last)
        self.experiment = named or last or new_experiment(command)
        self.pool = Pool(
            suite.target, suite.path.parent, self.store, options.recordings, options.jobs
        )
        self.finished = 0  # jobs, those kept from before included
        self.user_bills: list[Spend] = []  # of the simulated users of the jobs that have ended
        self._paid_for: list[str] = []
        self._cap_checked = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        with (
            tempfile.TemporaryDirectory(prefix="crewtrace-", ignore_cleanup_errors=True) as notes,
            progress_bar() as self.progress,
        ):
            self.notes = Path(notes)
            try:
                yield
            finally:
                self.pool.close()

    @contextmanager
    def judging(self) -> Iterator[None]:
        """Count the block's judges against the cap, and keep their answers with the recordings."""
        with paid_by(self.budget), judges_kept(self.options.recordings):
            yield

    def earlier(self, variant: Variant | None, recordings: Recordings | None) -> list[EndedJob]:
        """List the jobs that `--resume` finds finished."""
        return self._journal.earlier(variant, recordings) if self._is_resumed else []

    def offer(self, job: Job, timeout_s: float | None, waiting: int) -> bool:
        is_taken = self.pool.offer(job, self.options.timeout_s or timeout_s, waiting)
        if is_taken and not self._has_begun:
            # Only now: a target that cannot load must not erase the last journal.
            self._journal.begin(self.experiment)
            self._has_begun = True
        return is_taken

    def keep(self, ended: EndedJob, variant: Variant | None, recordings: Recordings | None) -> None:
        self._paid_for += ended.run_ids
        self.user_bills += ended.bills
        self._journal.add(ended, variant, recordings)

    def stop(self, *, has_news: bool) -> Stop | None:
        """Count the spending anew if that is due, and say why nothing more may be spent."""
        recordings, jobs = self.options.recordings, self.pool.jobs
        if not self.budget.is_capped or (recordings and recordings.mode == "replay"):
            return None
        if has_news or (jobs and time.monotonic() - self._cap_checked > _CAP_CHECK_S):
            running = [run for job in jobs for run in job.run_ids()]
            self.budget.count_runs(self.store, [*self._paid_for, *running])
            bills = [bill for job in jobs for bill in job.log.bills()]
            self.budget.count_users([*self.user_bills, *bills])
            self._cap_checked = time.monotonic()
        return self.budget.stop()
