"""Searches noisy runs for the edits that break some cases. It knows edits only by number.

A *cause* is a set of edits that break a case when all are present. Each is found by halving, with
a sequential test at every step, and is named only if fresh runs then bear it out.
"""

from __future__ import annotations

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from crewtrace.compare import exact_tests
from crewtrace.model.experiment_results import Tally

Edits = frozenset[int]
Outcomes = list[tuple[str, bool]]  # a case, and whether its run passed
# From the edits to undo, the cases to run, and whether recordings must stay out of it.
RunCases = Callable[[Edits, Sequence[str], bool], Outcomes]

_ODDS = (30, 100, 1000)  # against a wrong step, in the first search and in those that follow
# Stricter than it looks: the test is repeated as runs come in, and some of those led the search.
_CONFIRMING = 0.003
_SUSPICIOUS = 0.03
_MOST_PROBES = 8
_MOST_TOGETHER = 3
_MOST_ROUNDS = 12
_MOST_RUNS = 60  # of one variant in one test
_FAIR_TRIAL = 8  # runs a side, before two variants may be called alike
_ALIKE = 0.125
_FEWEST_OF_A_CASE = 4  # runs with everything undone, before it alone is given up
_RUNS_A_STEP = 6


class Cause(NamedTuple):
    edits: Edits
    cases: Sequence[str]  # on which it was found


class _Test(NamedTuple):
    """Wald's test between two rates of passing."""

    good: float
    bad: float
    odds: float

    def weight(self, has_passed: bool) -> float:
        return math.log(self.good / self.bad if has_passed else (1 - self.good) / (1 - self.bad))


def runs_needed(edits: int, cases: int) -> int:
    """Estimate the runs that finding and confirming one guilty edit takes."""
    return cases + _RUNS_A_STEP * (math.ceil(math.log2(max(edits, 1))) + 3)


def smallest_undoing(causes: Iterable[Cause]) -> Edits:
    return min(map(frozenset, product(*(sorted(each.edits) for each in causes))), key=len)


@dataclass
class Search:
    """A search. If `run` raises, `causes` has what was suspected so far."""

    edits: int
    run: RunCases
    usual_rate: float  # at which the baseline's runs passed
    at_once: int = 1
    causes: list[Cause] = field(default_factory=list)
    unexplained: list[str] = field(default_factory=list)  # cases that fail whatever is undone

    def __post_init__(self) -> None:
        self._all = frozenset(range(self.edits))
        self._attempt = 0
        self._fresh: dict[Edits, Outcomes] = defaultdict(list)
        self._made: dict[tuple[Edits, bool], Counter[str]] = defaultdict(Counter)

    def find(self, broken: Sequence[str]) -> bool:
        """Search, and tell whether the answer is whole and confirmed."""
        # Neighbours in a suite tend to be alike, and a test may see only the first few.
        cases = random.Random(0).sample(sorted(broken), len(broken))
        confirmed: list[Cause] = []
        for self._attempt in range(len(_ODDS)):
            self.causes = confirmed
            is_whole = self._explain([case for case in cases if case not in self.unexplained])
            confirmed = [cause for cause in self.causes if self._is_confirmed(cause)]
            if is_whole and confirmed == self.causes:
                return True
        return False

    def arms(self, cause: Cause, edit: int) -> tuple[Edits, Edits]:
        """Give what is undone with one edit of a cause taken back, and with all of them kept."""
        others = smallest_undoing(self.causes) - cause.edits
        return others | {edit}, others

    def tally(self, undone: Edits, cases: Sequence[str]) -> Tally:
        """Count a variant's fresh runs."""
        own = [has_passed for case, has_passed in self._fresh[undone] if case in cases]
        return Tally(sum(own), len(own))

    @property
    def _usual_test(self) -> _Test:
        good = min(max(self.usual_rate, 0.6), 0.95)
        return _Test(good, good / 2, _ODDS[self._attempt])

    def _explain(self, cases: list[str]) -> bool:
        """Add causes until undoing them mends every case that undoing anything can."""
        for _ in range(_MOST_ROUNDS):
            undone = smallest_undoing(self.causes)
            if not (probes := cases and self._still_broken(undone, cases)):
                return True
            test = self._telling_test(undone, probes)
            if test and (hopeless := list(filter(self._is_hopeless, probes))):
                self.unexplained += hopeless  # they would only blur the others' evidence
                cases = [case for case in cases if case not in hopeless]
            elif test:
                found = self._narrowed(sorted(self._all - undone), probes, test)
                wider = [cause for cause in self.causes if found < cause.edits]
                self.causes = [c for c in self.causes if c not in wider] + [Cause(found, probes)]
            else:
                beyond = self._set_aside(probes, cases)
                cases = [case for case in cases if case not in beyond]
        return False

    def _still_broken(self, undone: Edits, cases: Sequence[str]) -> list[str]:
        """Choose a few cases to go on with, or none if this variant mends them all."""
        test = self._usual_test
        passes, seen = self._passes(undone, cases, test, fresh=True)
        untried = [case for case in cases if case not in dict(seen)]
        if not passes:
            return [*_failed(seen), *untried][:_MOST_PROBES]
        seen += self._run(undone, untried, fresh=True)
        failed = _failed(seen)
        if _is_unlikely(sum(not has_passed for _, has_passed in seen), len(seen), 1 - test.good):
            return failed[:_MOST_PROBES]
        for _ in range(2):  # one case that always fails would hide among many that pass
            failed = _failed(self._run(undone, failed, fresh=True))
        return failed[:_MOST_PROBES]

    def _telling_test(self, undone: Edits, cases: Sequence[str]) -> _Test | None:
        """Give a test that tells the old crew from this variant, if undoing the rest helps."""
        if undone == self._all:
            return None
        test = self._usual_test
        if not self._attempt and self._passes(self._all, cases, test, fresh=True)[0]:
            return test
        if not self._is_better(self._all, undone, cases):
            return None
        tallies = self.tally(self._all, cases), self.tally(undone, cases)
        good, bad = ((each.passed + 0.5) / (each.runs + 1) for each in tallies)
        return _Test(good, min(max(bad, good / 2), good * 0.9), test.odds)

    def _is_hopeless(self, case: str) -> bool:
        tally = self.tally(self._all, [case])
        return tally.runs >= _FEWEST_OF_A_CASE and not tally.passed

    def _narrowed(self, candidates: list[int], cases: Sequence[str], test: _Test) -> Edits:
        """Find the fewest edits that break the cases, when all the others are undone."""

        def breaks(kept: Sequence[int]) -> bool:
            return not self._passes(self._all.difference(kept), cases, test, fresh=False)[0]

        found: list[int] = []
        while candidates and len(found) < _MOST_TOGETHER and not (found and breaks(found)):
            harmless, harmful = 0, len(candidates)  # so many of the first, beside those found
            while harmful - harmless > 1:
                middle = (harmless + harmful) // 2
                if breaks(found + candidates[:middle]):
                    harmful = middle
                else:
                    harmless = middle
            found.append(candidates[harmless])
            candidates = candidates[:harmless]
        return frozenset(found)

    def _set_aside(self, probes: Sequence[str], cases: Sequence[str]) -> Sequence[str]:
        """Name the cases to search no further, now that undoing everything was no help."""
        test, tally = self._usual_test, self.tally(self._all, probes)
        if tally.passed > tally.runs * (test.good + test.bad) / 2:
            return probes  # they only had a few bad runs
        tried = dict(self._fresh[self._all])
        self._run(self._all, [case for case in cases if case not in tried], fresh=True)
        failed = [case for case in _failed(self._fresh[self._all]) if case in cases]
        self.unexplained += failed
        return failed

    def _is_confirmed(self, cause: Cause) -> bool:
        return all(self._is_better(*self.arms(cause, edit), cause.cases) for edit in cause.edits)

    def _is_better(self, better: Edits, worse: Edits, cases: Sequence[str]) -> bool:
        """Make fresh runs of two variants until Fisher's test parts them, or they look alike."""
        while True:
            one, other = self.tally(better, cases), self.tally(worse, cases)
            if fewest := min(one.runs, other.runs):
                failures = one.runs - one.passed, other.runs - other.passed
                both = exact_tests.Stratum(one.runs, failures[0], other.runs, failures[1])
                if exact_tests.is_within(exact_tests.chances([both]).observed, _CONFIRMING):
                    return True
                is_alike = one.passed / one.runs - other.passed / other.runs < _ALIKE
                if fewest >= (_FAIR_TRIAL * (self._attempt + 1) if is_alike else _MOST_RUNS):
                    return False
            self._sample(better if one.runs < other.runs else worse, cases, 2, fresh=True)

    def _passes(
        self, undone: Edits, cases: Sequence[str], test: _Test, *, fresh: bool
    ) -> tuple[bool, Outcomes]:
        """Run a variant until the test decides, and return its answer with the runs."""
        seen: Outcomes = []
        evidence, bound = 0.0, math.log(test.odds)
        while abs(evidence) < bound and len(seen) < _MOST_RUNS:
            fewest = min(
                (bound - evidence) / test.weight(True), -(bound + evidence) / test.weight(False)
            )
            seen += self._sample(undone, cases, math.ceil(fewest), fresh=fresh)
            evidence = math.fsum(test.weight(has_passed) for _, has_passed in seen)
        return evidence > 0, seen

    def _sample(self, undone: Edits, cases: Sequence[str], runs: int, *, fresh: bool) -> Outcomes:
        """Make some runs, of the cases that this variant has had fewest of."""
        made, chosen = self._made[undone, fresh].copy(), []
        for _ in range(max(runs, self.at_once)):
            chosen.append(min(cases, key=made.__getitem__))
            made[chosen[-1]] += 1
        return self._run(undone, chosen, fresh=fresh)

    def _run(self, undone: Edits, cases: Sequence[str], *, fresh: bool) -> Outcomes:
        outcomes = self.run(undone, cases, fresh) if cases else []
        self._made[undone, fresh].update(cases)
        if fresh:
            self._fresh[undone] += outcomes
        return outcomes


def _failed(outcomes: Outcomes) -> list[str]:
    return list(dict.fromkeys(case for case, has_passed in outcomes if not has_passed))


def _is_unlikely(failures: int, runs: int, chance: float) -> bool:
    return failures > 0 and exact_tests.chance_of_at_least(failures, runs, chance) <= _SUSPICIOUS
