"""Runs a suite's cases in order of what they require, within the limits."""

from __future__ import annotations

import secrets
import tempfile
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from crewtrace.errors import CrewtraceError
from crewtrace.model.run import Spend
from crewtrace.store.location import locate
from crewtrace.suites import suite_check
from crewtrace.suites.job import SECRET_IN_NAME, EndedJob, Job, Recordings
from crewtrace.suites.journal import Journal
from crewtrace.suites.pool import Pool
from crewtrace.suites.spend_limit import SpendLimit
from crewtrace.suites.stored_outputs import resolved
from crewtrace.suites.suite import Case, Suite
from crewtrace.suites.suite_check import SuiteProgress
from crewtrace.testing.own_store import refuse_bad_settings
from crewtrace.tracing import labels

_TICK_S = 0.1
_CAP_CHECK_S = 1.0


@dataclass(frozen=True)
class RunnerOptions:
    store: str | None = None
    experiment: str | None = None
    repeat: int = 1
    jobs: int = 1
    timeout_s: float | None = None  # in place of the suite's and the cases' own
    recordings: Recordings | None = None
    resume: bool = False
    strict: bool = False
    is_auto: bool = False  # more repeats may follow


def new_experiment() -> str:
    return f"test-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"


class Runner:
    """Runs a suite, once `run` is called. `progress` is kept up to date as cases end."""

    def __init__(self, suite: Suite, options: RunnerOptions, budget: SpendLimit) -> None:
        refuse_bad_settings()
        self._suite, self._options, self._budget = suite, options, budget
        self._store = str(locate(options.store))
        self._setups = {n: resolved(case, self._store) for n, case in suite.cases.items()}
        self._journal = Journal(suite, self._store, options.recordings)
        named = (options.experiment or "").strip() or labels.experiment()
        last, kept = self._journal.earlier() if options.resume else (None, [])
        self._is_resumed = last is not None and named in (None, last)
        experiment = named or last or new_experiment()
        self.progress = SuiteProgress(experiment, options.repeat)
        self.progress.is_reusing = bool(options.recordings and options.recordings.mode == "reuse")
        kept = [each for each in kept if self._is_resumed and not self._has_crashed(each)]
        self.progress.ended_jobs += [each for each in kept if each.repeat <= options.repeat]
        self.kept = len(kept) if options.is_auto else len(self.progress.ended_jobs)
        # Later rounds take these in place of new runs, and so decide as they did before.
        self._later = {(e.case, e.repeat): e for e in kept if e.repeat > options.repeat}
        self._waiting = dict(suite.cases)
        self._queue: deque[tuple[Case, int]] = deque()
        self._verdicts: dict[str, str] = {}  # of the cases that others require
        self._paid_for: list[str] = []
        self.user_bills: list[Spend] = []  # of the simulated users of the jobs that have ended
        self._cap_checked = 0.0

    def run(
        self,
        on_job_end: Callable[[EndedJob], None],
        next_round: Callable[[], Collection[str]] = tuple,
    ) -> SuiteProgress:
        """Run every case, and then once more each case that `next_round` names, until none."""
        suite, options = self._suite, self._options
        pool = Pool(suite.target, suite.path.parent, self._store, options.recordings, options.jobs)
        with tempfile.TemporaryDirectory(prefix="crewtrace-", ignore_cleanup_errors=True) as notes:
            try:
                self._release()
                while not self.progress.stopped and (
                    self._queue or pool.jobs or self._add_round(next_round)
                ):
                    self._hand_out(pool, Path(notes))
                    ended = pool.ended(_TICK_S)
                    for ended_job in ended:
                        self._keep(ended_job)
                        on_job_end(ended_job)
                    self._watch_spending(pool, has_news=bool(ended))
                    if ended and not self.progress.stopped:
                        self._release()
            finally:
                pool.close()
        return self.progress

    def _add_round(self, next_round: Callable[[], Collection[str]]) -> bool:
        while not self._queue and (cases := next_round()):
            self.progress.stopped = self._budget.stop()  # the round's judges may have used the rest
            if self.progress.stopped:
                return False
            self.progress.added.update(cases)
            for name in cases:
                repeat = self.progress.repeats(name)
                if kept := self._later.get((name, repeat)):
                    self.progress.ended_jobs.append(kept)
                else:
                    self._queue.append((self._suite.cases[name], repeat))
        return bool(self._queue)

    def _hand_out(self, pool: Pool, notes: Path) -> None:
        while self._queue:
            case, repeat = self._queue[0]
            job = Job(
                case=case.name,
                repeat=repeat,
                setup=self._setups[case.name],
                experiment=self.progress.experiment,
                store=self._store,
                recordings=self._options.recordings,
                notes=notes / secrets.token_hex(8),
                raw_name=case.raw_name,
            )
            if not pool.offer(job, self._options.timeout_s or case.timeout_s, len(self._queue)):
                return
            self._queue.popleft()
            if not self._is_resumed:  # only now: a target that cannot load must not erase the last
                self._journal.begin(self.progress.experiment)
                self._is_resumed = True

    def _keep(self, ended_job: EndedJob) -> None:
        if ended_job.job_error == SECRET_IN_NAME:
            place = self._suite.cases[ended_job.case].place
            raise CrewtraceError(f"{place}: {SECRET_IN_NAME.message}.")
        self.progress.ended_jobs.append(ended_job)
        self._paid_for += ended_job.run_ids
        self.user_bills += ended_job.bills
        self._journal.add(ended_job)
        recordings = self._options.recordings
        if recordings and ended_job.repeat == self.progress.repeats(ended_job.case):
            kept = (repeat for case, repeat in self._later if case == ended_job.case)
            recordings.drop_repeats_after(ended_job.case, max([ended_job.repeat, *kept]))

    def _has_crashed(self, ended_job: EndedJob) -> bool:
        return suite_check.crash_message(self._suite.cases[ended_job.case], ended_job) is not None

    def _release(self) -> None:
        """Queue the cases whose requirements have passed, and skip those whose have not."""
        while self._waiting:
            self._judge({name for case in self._waiting.values() for name in case.requires})
            if stop := self._budget.stop():  # the judges of those cases have used the rest
                self.progress.stopped = stop
                return
            done = {(each.case, each.repeat) for each in self.progress.ended_jobs}
            before = len(self._waiting)
            for case in list(self._waiting.values()):
                known = {n: self._verdicts[n] for n in case.requires if n in self._verdicts}
                if unmet := [name for name, verdict in known.items() if verdict != "pass"]:
                    self._skip(case, unmet[0])
                elif len(known) == len(case.requires):
                    del self._waiting[case.name]
                    repeats = range(1, self._options.repeat + 1)
                    self._queue += [(case, n) for n in repeats if (case.name, n) not in done]
            if len(self._waiting) == before:
                return

    def _skip(self, case: Case, unmet: str) -> None:
        del self._waiting[case.name]
        self.progress.skipped[case.name] = suite_check.why_skipped(unmet, self._verdicts[unmet])
        self.progress.ended_jobs = [
            each for each in self.progress.ended_jobs if each.case != case.name
        ]
        self._verdicts[case.name] = "skipped"

    def _judge(self, required: Iterable[str]) -> None:
        finished = self.progress.finished() - self._verdicts.keys() - self._waiting.keys()
        if names := finished.intersection(required):
            options = self._options
            part = replace(self._suite, cases={name: self._suite.cases[name] for name in names})
            found = suite_check.alone(
                part, self.progress, self._store, options.recordings, options.strict
            )
            self._verdicts |= {name: case.verdict for name, case in found.items()}

    def _watch_spending(self, pool: Pool, *, has_news: bool) -> None:
        recordings = self._options.recordings
        if not self._budget.is_capped or (recordings and recordings.mode == "replay"):
            return
        if has_news or (pool.jobs and time.monotonic() - self._cap_checked > _CAP_CHECK_S):
            running = [run for job in pool.jobs for run in job.run_ids()]
            self._budget.count_runs(self._store, [*self._paid_for, *running])
            bills = [bill for job in pool.jobs for bill in job.log.bills()]
            self._budget.count_users([*self.user_bills, *bills])
            self.progress.stopped = self._budget.stop()
            self._cap_checked = time.monotonic()
