"""Decides when a cause or a rule is news: once when it begins, and once when it is over."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel

from crewtrace.model.failures import CauseKind, FailureGroup
from crewtrace.model.results import RuleResult

_FALSE_RECOVERY = 0.05  # shared among a cause's gaps, so that a rare error does not come and go
_KNOWN_RATE = 10  # sightings, after which a recovery is taken to be real
_FORGOTTEN_NS = 30 * 86_400 * 10**9
_MOST_ALIKE, _LEAST_RUNS_BEYOND = 3, 3  # or messages that quote a name would each be news
_WINDOWS_A_RELAPSE = 4


class Change(NamedTuple):
    event: Literal["began", "recovered"]
    kind: CauseKind | Literal["window"]
    subject: str
    key: str  # of a group; "" for a rule that the window judges


class _Cause(BaseModel):
    kind: CauseKind
    subject: str
    is_firing: bool = False
    began_ns: int = 0
    last_ns: int = 0  # when its newest run ended
    sightings: int = 0
    first_run: int  # these two count all runs, as `Alerts.runs` does
    last_run: int = 0

    def is_over(self, runs: int) -> bool:
        """Tell whether more runs have been spared than its own rate would explain."""
        share = self.sightings / (max(self.last_run - self.first_run, self.sightings) + 1)
        return (1 - share) ** (runs - self.last_run) <= _FALSE_RECOVERY / self.sightings**2


class _Rule(BaseModel):
    is_firing: bool = False
    is_told: bool = False  # False when a cause's own message has told of it
    failed_ns: int = 0
    relapses: int = -1


class Alerts(BaseModel):
    """What has been told. It holds names, counts and times, and nothing of any one run."""

    runs: int = 0  # that have ended under watch
    counted_ns: int = 0
    causes: dict[str, _Cause] = {}
    rules: dict[str, _Rule] = {}

    def of_groups(
        self,
        groups: Sequence[FailureGroup],
        ends: Mapping[str, int],
        passed: Collection[str],
        now_ns: int,
    ) -> list[Change]:
        """Take in a window's groups, when each of its runs ended, and the rules that one passed."""
        ends = {run: min(end_ns, now_ns) for run, end_ns in ends.items()}
        past = sorted(end_ns for end_ns in ends.values() if end_ns < now_ns)
        self.runs += len(past) - bisect_right(past, self.counted_ns)
        self.counted_ns = max([self.counted_ns, *past[-1:]])
        alike = Counter((c.kind, c.subject) for c in self.causes.values() if c.is_firing)
        changes = []
        for group in groups:
            known = self.causes.get(group.key)
            is_one_of_many = alike[group.kind, group.subject] >= _MOST_ALIKE
            if not known and is_one_of_many and group.runs < _LEAST_RUNS_BEYOND:
                continue
            if not known or (not known.is_firing and known.sightings >= _KNOWN_RATE):
                first = self.runs - len(past)
                known = _Cause(kind=group.kind, subject=group.subject, first_run=first)
                self.causes[group.key] = known
            own = (ends.get(run, now_ns) for run in group.run_ids)
            if new := [end_ns for end_ns in own if end_ns > known.last_ns]:
                known.sightings += len(new)
                known.last_ns = max(new)
                known.last_run = self.runs - (len(past) - bisect_right(past, known.last_ns))
            if new and not known.is_firing:
                known.is_firing, known.began_ns = True, now_ns
                alike[group.kind, group.subject] += 1
                changes.append(Change("began", group.kind, group.subject, group.key))
        return [*changes, *self._recoveries({group.key for group in groups}, passed, now_ns)]

    def of_rules(
        self,
        results: Sequence[RuleResult],
        groups: Sequence[FailureGroup],
        now_ns: int,
        window_ns: int,
    ) -> list[Change]:
        """Take in the window's verdicts, after its groups. An undecided rule stays as it was."""
        changes = []
        for result in results:
            known = self.rules.setdefault(result.name, _Rule())
            if result.verdict == "fail":
                if not known.is_firing:
                    is_relapse = now_ns - known.failed_ns < _FORGOTTEN_NS
                    known.relapses = known.relapses + 1 if is_relapse else 0
                    known.is_told = not self._is_explained(result, groups, now_ns - window_ns)
                    changes += [Change("began", "window", result.name, "")] * known.is_told
                known.is_firing, known.failed_ns = True, now_ns
            # A rule that hovers at its limit must stay well for longer each time.
            is_due = now_ns - known.failed_ns >= known.relapses * _WINDOWS_A_RELAPSE * window_ns
            if result.verdict == "pass" and known.is_firing and is_due:
                known.is_firing = False
                changes += [Change("recovered", "window", result.name, "")] * known.is_told
        return changes

    def keep_rules(self, names: Collection[str]) -> None:
        """Forget the rules that are no longer in force, which have not recovered."""
        self.rules = {name: rule for name, rule in self.rules.items() if name in names}
        self.causes = {
            key: cause
            for key, cause in self.causes.items()
            if cause.kind != "rule" or cause.subject in names
        }

    def _recoveries(
        self, present: Collection[str], passed: Collection[str], now_ns: int
    ) -> Iterator[Change]:
        for key, cause in list(self.causes.items()):
            if key in present:
                continue
            # A rule that is only undecided, as when its judge's budget is spent, has not recovered.
            is_shown = cause.kind != "rule" or cause.subject in passed
            if cause.is_firing and is_shown and cause.is_over(self.runs):
                cause.is_firing = False
                yield Change("recovered", cause.kind, cause.subject, key)
            elif now_ns - cause.last_ns > _FORGOTTEN_NS:
                del self.causes[key]

    def _is_explained(
        self, result: RuleResult, groups: Sequence[FailureGroup], since_ns: int
    ) -> bool:
        """Tell whether most runs that broke a rule had one error, which has just been told."""
        broken = {violation.run_id for violation in result.violations}
        return any(
            result.name in group.rules
            and 2 * len(broken.intersection(group.run_ids)) > len(broken)
            and (cause := self.causes.get(group.key))
            and cause.began_ns >= since_ns
            for group in groups
        )
