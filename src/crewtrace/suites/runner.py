"""Runs a suite's cases in order of what they require, within the limits."""

from __future__ import annotations

import re
import secrets
from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from crewtrace.errors import CrewtraceError
from crewtrace.model.variant import Variant
from crewtrace.suites import suite_check
from crewtrace.suites.harness import Harness
from crewtrace.suites.job import SECRET_IN_NAME, EndedJob, Job
from crewtrace.suites.stored_outputs import resolved
from crewtrace.suites.suite import Case
from crewtrace.suites.suite_check import SuiteProgress
from crewtrace.text import count, one_line

_TICK_S = 0.1


class Runner:
    """Runs the suite on its target, or on one variant. `progress` is kept up to date.

    With `on_demand`, no case runs until it is asked for. A `fresh` one uses no recording.
    """

    def __init__(
        self,
        harness: Harness,
        variant: Variant | None = None,
        *,
        on_demand: bool = False,
        fresh: bool = False,
    ) -> None:
        suite, options = harness.suite, harness.options
        self._harness, self._suite, self.variant = harness, suite, variant
        self.recordings = None if fresh else options.recordings
        self._setups = {
            n: resolved(c, harness.store).under(variant) for n, c in suite.cases.items()
        }
        suffix = ":" + re.sub(r"\s+", "-", variant.name) if variant else ""
        repeat = 0 if on_demand else options.repeat
        self.progress = SuiteProgress(harness.experiment + suffix, repeat)
        self.progress.is_reusing = bool(self.recordings and self.recordings.mode == "reuse")
        kept = [each for each in harness.earlier(variant, self.recordings) if not self._crash(each)]
        self.progress.ended_jobs += [each for each in kept if each.repeat <= repeat]
        harness.finished += len(self.progress.ended_jobs)
        if options.resume and not on_demand:
            runs = count(
                len(kept if options.most_repeats else self.progress.ended_jobs), "finished run"
            )
            runs += f" of {one_line(variant.name)}" if variant else ""
            runs += ", and those of the variants" * (harness.command != "test")
            harness.say(f"Keeping {runs}. Edits to the crew's own code since then are not noticed.")
        # Later rounds take these in place of new runs, and so decide as they did before.
        self._later = {(each.case, each.repeat): each for each in kept if each.repeat > repeat}
        self._waiting = {} if on_demand else dict(suite.cases)
        self._queue: deque[tuple[Case, int]] = deque()
        self._verdicts: dict[str, str] = {}  # of the cases that others require

    def run(
        self, next_round: Callable[[], Collection[str]] = tuple, until: Callable[[], bool] = bool
    ) -> SuiteProgress:
        """Run every case, and then once more each case that `next_round` names, until none.

        Once `until` is true it returns with jobs under way, and must be called again.
        """
        harness, progress = self._harness, self.progress
        progress.stopped = harness.budget.stop()  # an earlier variant may have used it all
        self._release()
        while not (progress.stopped or until()) and (
            self._queue or harness.pool.jobs or self._add_round(next_round)
        ):
            self._hand_out()
            ended = harness.pool.ended(_TICK_S)
            for ended_job in ended:
                self._keep(ended_job)
            progress.stopped = harness.stop(has_news=bool(ended))
            if ended and not progress.stopped:
                self._release()
        if progress.stopped:
            harness.pool.close()
        return progress

    def more(self, cases: Collection[str]) -> list[EndedJob]:
        """Run a case once more for each time that it is named, and return those jobs.

        A case that one of them requires, and that has not run yet, runs first.
        """
        required = (name for case in cases for name in self._suite.cases[case].requires)
        for name in self._suite.with_required(required).cases:
            if not self.progress.repeats(name):
                self.more([name])
        before, rounds = len(self.progress.ended_jobs), iter([cases])
        return self.run(lambda: next(rounds, ())).ended_jobs[before:]

    def _add_round(self, next_round: Callable[[], Collection[str]]) -> bool:
        progress = self.progress
        while not self._queue and (cases := next_round()):
            progress.stopped = self._harness.budget.stop()  # the round's judges may have used it
            if progress.stopped:
                return False
            for name in cases:
                progress.added[name] += 1
                repeat = progress.repeats(name)
                if kept := self._later.get((name, repeat)):
                    progress.ended_jobs.append(kept)
                    self._harness.finished += 1
                else:
                    self._queue.append((self._suite.cases[name], repeat))
            self._harness.progress.expect(self._harness.finished + len(self._queue))
        return bool(self._queue)

    def _hand_out(self) -> None:
        while self._queue:
            case, repeat = self._queue[0]
            job = Job(
                case=case.name,
                repeat=repeat,
                setup=self._setups[case.name],
                experiment=self.progress.experiment,
                store=self._harness.store,
                recordings=self.recordings,
                notes=self._harness.notes / secrets.token_hex(8),
                raw_name=case.raw_name,
                variant=self.variant,
                hides_panels=not self._harness.options.verbose,
            )
            if not self._harness.offer(job, case.timeout_s, len(self._queue)):
                return
            self._queue.popleft()

    def _keep(self, ended_job: EndedJob) -> None:
        if ended_job.job_error == SECRET_IN_NAME:
            place = self._suite.cases[ended_job.case].place
            raise CrewtraceError(f"{place}: {SECRET_IN_NAME.message}.")
        harness, recordings = self._harness, self.recordings
        self.progress.ended_jobs.append(ended_job)
        harness.keep(ended_job, self.variant, recordings)
        if recordings and ended_job.repeat == self.progress.repeats(ended_job.case):
            kept = (repeat for case, repeat in self._later if case == ended_job.case)
            recordings.drop_repeats_after(ended_job.case, max([ended_job.repeat, *kept]))
        harness.finished += 1
        title = f"{self.variant.name}: {ended_job.case}" if self.variant else ended_job.case
        harness.progress.show(harness.finished, title, self._crash(ended_job))

    def _crash(self, ended_job: EndedJob) -> str | None:
        return suite_check.crash_message(self._suite.cases[ended_job.case], ended_job)

    def _release(self) -> None:
        """Queue the cases whose requirements have passed, and skip those whose have not."""
        while self._waiting:
            self._judge({name for case in self._waiting.values() for name in case.requires})
            if stop := self._harness.budget.stop():  # the judges of those cases have used the rest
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
                    repeats = range(1, self.progress.repeat + 1)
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
            harness = self._harness
            part = replace(self._suite, cases={name: self._suite.cases[name] for name in names})
            found = suite_check.alone(
                part, self.progress, harness.store, self.recordings, harness.options.strict
            )
            self._verdicts |= {name: case.verdict for name, case in found.items()}
