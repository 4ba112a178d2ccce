"""Decides when a cause or a rule is news: once when it begins, and once when it is over.

An error that has long struck a few runs is *background*, and is news only when it rises.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel

from crewtrace.compare.exact_tests import chance_of_at_least
from crewtrace.model.failures import CauseKind, FailureGroup
from crewtrace.model.results import RuleResult
from crewtrace.triage import causes, patterns

_FALSE_RECOVERY = 0.05  # shared among a cause's gaps, so that a rare error does not come and go
_KNOWN_RATE = 10  # sightings, after which a recovery is taken to be real
_FORGOTTEN_NS = 30 * 86_400 * 10**9
_MOST_ALIKE, _LEAST_BEYOND = 3, 3  # or messages with a bare name in them would each be news
_WINDOWS_A_RELAPSE = 4
_BACKGROUND_SHARE = 0.02  # of runs, at most
_BY_CHANCE = 1e-4  # that one window shows a rise, or a fall, where there is none
_WINDOWS_TO_SETTLE = 2  # before an error that was told can turn out to be background


class Look(NamedTuple):
    """What a window holds at one moment."""

    now_ns: int
    length_ns: int
    groups: Sequence[FailureGroup]
    ends: Mapping[str, int]  # of each of its runs
    strict: frozenset[str] = frozenset()  # the rules that must always hold
    passed: Collection[str] = ()  # rules, by some run


class Change(NamedTuple):
    event: Literal["began", "recovered", "rose", "fell"]  # the last two are of background errors
    kind: CauseKind | Literal["window"]
    subject: str
    key: str  # of a group; "" for a rule that the window judges


class _Cause(BaseModel):
    kind: CauseKind
    subject: str
    wording: str = ""  # a digest of its pattern
    is_firing: bool = False
    is_background: bool = False
    breaks_a_rule: bool = False  # one that must always hold, so that no share is small enough
    began_ns: int = 0
    last_ns: int = 0  # when its newest run ended
    sightings: int = 0
    first_run: int  # these two count all runs, as `Alerts.runs` does
    last_run: int = 0

    def is_over(self, runs: int) -> bool:
        """Tell whether more runs have been spared than its own rate would explain.

        A few sightings leave the rate in doubt, so the chance is over all rates that fit them.
        """
        from scipy.special import betaln  # slow to import

        struck, since = self.sightings, runs - self.last_run
        spared = max(self.last_run - self.first_run - struck, 0) + 1
        chance = math.exp(betaln(struck, spared + since) - betaln(struck, spared))
        return chance <= _FALSE_RECOVERY / struck**2

    def is_rare(self, runs: int) -> bool:
        return not self.breaks_a_rule and _is_rare(self.sightings, runs - self.first_run)

    def has_fallen(self, runs: int, struck: int, in_window: int) -> bool:
        """Tell whether it is rare again: since it rose, or in a window, beyond chance."""
        from scipy.special import bdtr  # slow to import

        if not (self.is_firing and _is_rare(struck, in_window)):
            return False
        share = self.sightings / max(runs - self.first_run, self.sightings, 1)
        return self.is_rare(runs) or bool(bdtr(struck, in_window, share) <= _BY_CHANCE)

    def count_anew(self, first_run: int) -> None:
        self.first_run, self.sightings, self.last_ns = first_run, 0, 0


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

    def learn(self, groups: Sequence[FailureGroup], ends: Mapping[str, int]) -> None:
        """Find the background errors of the runs that were stored before the first look."""
        moments = sorted(ends.values())
        for group in groups:
            since = len(moments) - bisect_left(moments, group.first_ns)
            if group.kind != "rule" and _is_rare(group.runs, since):
                known = self.causes[group.key] = self._first_seen(group, self.runs)
                known.is_background, known.last_ns = True, group.last_ns

    def of_groups(self, look: Look) -> list[Change]:
        now_ns = look.now_ns
        ends = {run: min(end_ns, now_ns) for run, end_ns in look.ends.items()}
        past = sorted(end_ns for end_ns in ends.values() if end_ns < now_ns)
        self.runs += len(past) - bisect_right(past, self.counted_ns)
        self.counted_ns = max([self.counted_ns, *past[-1:]])
        first_run = self.runs - len(past)
        alike = Counter((c.kind, c.subject) for c in self.causes.values() if c.is_firing)
        changes = []
        for group in look.groups:
            if not (known := self.causes.get(group.key)):
                if alike[group.kind, group.subject] >= _MOST_ALIKE and group.runs < _LEAST_BEYOND:
                    continue
                known = self.causes[group.key] = self._first_seen(group, first_run)
            known.breaks_a_rule = group.kind == "rule" or not look.strict.isdisjoint(group.rules)
            is_quiet = known.is_background and not known.breaks_a_rule
            is_seen = any(ends.get(run, now_ns) > known.last_ns for run in group.run_ids)
            is_news = _has_risen(group.runs, len(ends)) if is_quiet else is_seen
            if not known.is_firing and (is_news or (known.is_background and not is_quiet)):
                if known.is_background or known.sightings >= _KNOWN_RATE:
                    known.count_anew(first_run)
                known.is_firing, known.began_ns, known.is_background = True, now_ns, is_quiet
                alike[group.kind, group.subject] += 1
                event: Literal["rose", "began"] = "rose" if is_quiet else "began"
                changes.append(Change(event, group.kind, group.subject, group.key))
            own = (ends.get(run, now_ns) for run in group.run_ids)
            if new := [end_ns for end_ns in own if end_ns > known.last_ns]:
                known.sightings += len(new)
                known.last_ns = max(new)
                known.last_run = self.runs - (len(past) - bisect_right(past, known.last_ns))
        return [*changes, *self._endings(look)]

    def of_rules(self, results: Sequence[RuleResult], look: Look) -> list[Change]:
        """Take in the window's verdicts, after its groups. An undecided rule stays as it was."""
        now_ns, window_ns = look.now_ns, look.length_ns
        changes = []
        for result in results:
            known = self.rules.setdefault(result.name, _Rule())
            if result.verdict == "fail":
                if not known.is_firing:
                    is_relapse = now_ns - known.failed_ns < _FORGOTTEN_NS
                    known.relapses = known.relapses + 1 if is_relapse else 0
                    known.is_told = not self._is_explained(result, look.groups, now_ns - window_ns)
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

    def _first_seen(self, group: FailureGroup, first_run: int) -> _Cause:
        """Begin a cause's record. One model's background error is no news from another model."""
        wording = causes.Cause(group.kind, "", patterns.identity(group.pattern)).key
        is_background = group.kind == "model" and any(
            each.is_background and each.wording == wording for each in self.causes.values()
        )
        return _Cause(
            kind=group.kind,
            subject=group.subject,
            wording=wording,
            is_background=is_background,
            first_run=first_run,
        )

    def _endings(self, look: Look) -> Iterator[Change]:
        sizes = {group.key: group.runs for group in look.groups}
        for key, cause in list(self.causes.items()):
            # A rule that is only undecided, as when its judge's budget is spent, has not recovered.
            is_shown = cause.kind != "rule" or cause.subject in look.passed
            is_over = cause.is_firing and key not in sizes and is_shown and cause.is_over(self.runs)
            is_settled = look.now_ns - cause.began_ns >= _WINDOWS_TO_SETTLE * look.length_ns
            if cause.is_background:
                has_fallen = cause.has_fallen(self.runs, sizes.get(key, 0), len(look.ends))
                if is_over or has_fallen:
                    cause.is_firing = False
                    yield Change("fell", cause.kind, cause.subject, key)
            elif is_settled and cause.is_rare(self.runs):
                # An outbreak that is over stays news if it comes back.
                cause.is_background = cause.is_firing or cause.sightings < _KNOWN_RATE
                cause.is_firing = False
            elif is_over:
                cause.is_firing = False
                yield Change("recovered", cause.kind, cause.subject, key)
            if key not in sizes and look.now_ns - cause.last_ns > _FORGOTTEN_NS:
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


def _is_rare(struck: int, runs: int) -> bool:
    return max(struck, 1) <= _BACKGROUND_SHARE * runs


def _has_risen(struck: int, runs: int) -> bool:
    return chance_of_at_least(struck, runs, _BACKGROUND_SHARE) <= _BY_CHANCE
