"""Chooses, after each round of `--repeat auto`, the cases that are worth another run."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

from crewtrace.errors import CrewtraceError
from crewtrace.evaluation.repeats import Look
from crewtrace.model.case_results import SuiteReport
from crewtrace.model.overview import Overview
from crewtrace.suites.job import Recordings
from crewtrace.suites.suite_check import SuiteProgress
from crewtrace.text import one_line

AUTO = "auto"
MOST_REPEATS, USUAL_MOST = 1000, 12


def parse(repeat: str, most: int | None) -> tuple[int, int | None]:
    """Read --repeat and --max-repeat as the runs to start with and, for `auto`, the most."""
    typed = repeat.strip().lower()
    if typed == AUTO:
        return 1, most or USUAL_MOST
    if not (typed.isascii() and typed.isdigit() and 1 <= float(typed) <= MOST_REPEATS):
        raise CrewtraceError(
            f"--repeat is '{one_line(repeat)}'. Give {AUTO}, or from 1 to {MOST_REPEATS:,}."
        )
    if most is not None:
        raise CrewtraceError(f"--max-repeat limits --repeat {AUTO}. Add that, or leave it out.")
    return int(typed), None


@dataclass
class AutoRepeat:
    most: int
    progress: SuiteProgress
    recordings: Recordings | None
    check: Callable[[Look], tuple[SuiteReport, Overview]]
    imprecise: Callable[[], Collection[str]] | None  # the cases that a baseline needs more of
    round: int = 1
    is_exhausted: bool = False  # cases are unsettled, and cannot be run again

    @property
    def look(self) -> Look:
        is_last = self.is_exhausted or self.round >= self.most
        return Look(self.round, is_last and not self.progress.stopped)

    def next_round(self) -> Collection[str]:
        if self.round >= self.most:
            return ()
        report, overview = self.check(self.look)
        wanted = set() if report.verdict == "fail" else set(overview.unsettled)
        wanted.update(self.imprecise() if self.imprecise else ())
        wanted &= self.progress.finished()
        cases = sorted(case for case in wanted if self._has_news(case, report))
        self.is_exhausted = bool(wanted and not cases)
        self.round += bool(cases)
        return cases

    def _has_news(self, case: str, report: SuiteReport) -> bool:
        """Tell whether another run is new evidence. A replay that goes round again is none.

        Nor is a run worth paying for when the recordings answered everything so far.
        """
        recordings, reuse = self.recordings, report.reuse
        is_unchanged = reuse and reuse.reused_calls == reuse.calls > 0
        if recordings and (recordings.mode == "replay" or is_unchanged):
            return recordings.file(case, self.progress.repeats(case) + 1).exists()
        return True
