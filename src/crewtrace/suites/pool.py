"""Manages worker processes: gives them jobs, times them, and hears how they ended."""

from __future__ import annotations

import json
import math
import multiprocessing
import signal
import time
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

from crewtrace.errors import CrewtraceError
from crewtrace.suites import worker
from crewtrace.suites.job import EndedJob, Job, JobError, Recordings
from crewtrace.text import seconds

_IMPORT_LIMIT_S = 300.0


class _Worker:
    def __init__(
        self, target: str, folder: Path, store: str, recordings: Recordings | None
    ) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(
            target=worker.serve, args=(theirs, target, folder, store, recordings)
        )
        self.process.start()
        theirs.close()
        self.target = target
        self.is_ready = self.has_ended = self.is_overdue = self.has_loaded = False
        self.job: Job | None = None
        self.leader: int | None = None  # of the group of processes that is doing the job
        self.timeout_s: float | None = None
        self.deadline = time.monotonic() + _IMPORT_LIMIT_S

    def give(self, job: Job, timeout_s: float | None) -> None:
        job.notes.touch()
        self.job, self.timeout_s, self.is_ready, self.is_overdue = job, timeout_s, False, False
        with suppress(OSError):  # a worker that has died is noticed when it is next heard
            self.pipe.send(job)

    def hear(self) -> EndedJob | None:
        while self.pipe.poll():
            try:
                event, value = self.pipe.recv()
            except (EOFError, OSError):
                return self._gone()
            if event == worker.UNUSABLE:
                raise CrewtraceError(value)
            if event == worker.ENDED:
                return self._ended_job(value)
            if event == worker.READY:
                self.is_ready, self.has_loaded, self.deadline = True, True, math.inf
            else:
                self.leader = value
                self.deadline = time.monotonic() + (self.timeout_s or math.inf)
        if not self.process.is_alive() and not self.pipe.poll():
            return self._gone()  # a process that it started still holds the pipe
        if time.monotonic() > self.deadline:
            if not self.leader:
                raise CrewtraceError(
                    f"importing {self.target} has taken over {seconds(_IMPORT_LIMIT_S)}. "
                    "Move slow work out of the module's top level."
                )
            self.is_overdue, self.deadline = True, math.inf
            worker.kill_group(self.leader)
        return None

    def stop(self) -> None:
        for leader in filter(None, (self.leader, self.process.pid)):
            worker.kill_group(leader)
        self.process.kill()  # it may not have its own group yet
        self.process.join()
        self.pipe.close()
        self.has_ended = True

    def _gone(self) -> EndedJob | None:
        self.process.join(1)
        self.stop()
        code = self.process.exitcode or 0
        if not self.has_loaded:
            raise CrewtraceError(f"while {self.target} was being imported, {_death(code)}.")
        return self._ended_job(code) if self.job else None

    def _ended_job(self, code: int) -> EndedJob:
        assert self.job
        job, self.job, self.leader, self.deadline = self.job, None, None, math.inf
        try:
            ending = json.loads(job.ending_file.read_text())
            job_error = JobError(*ending) if ending else None
        except (OSError, ValueError):
            late = f"it was stopped at its time limit of {seconds(self.timeout_s or 0)}"
            job_error = JobError(late if self.is_overdue else _death(code))
        return job.ended(job_error)


def _death(code: int) -> str:
    if code >= 0:
        return f"the process exited with code {code} before the end"
    return f"the process was killed by signal {-code} ({signal.strsignal(-code)})"


class Pool:
    def __init__(
        self, target: str, folder: Path, store: str, recordings: Recordings | None, size: int
    ) -> None:
        self._about = (target, folder, store, recordings)
        self._size = size
        self._workers: list[_Worker] = []

    @property
    def jobs(self) -> list[Job]:
        return [each.job for each in self._workers if each.job]

    def offer(self, job: Job, timeout_s: float | None, waiting: int) -> bool:
        """Give the job to an idle worker, or start enough for those `waiting` and return False."""
        for each in self._workers:
            if each.is_ready:
                each.give(job, timeout_s)
                return True
        for _ in range(min(self._size, len(self.jobs) + waiting) - len(self._workers)):
            self._workers.append(_Worker(*self._about))
        return False

    def ended(self, within_s: float) -> list[EndedJob]:
        wait([each.pipe for each in self._workers], within_s)
        ended_jobs = [each.hear() for each in self._workers]
        self._workers = [each for each in self._workers if not each.has_ended]
        return [ended_job for ended_job in ended_jobs if ended_job]

    def close(self) -> None:
        for each in self._workers:
            if not each.has_ended:
                each.stop()
        self._workers = []
