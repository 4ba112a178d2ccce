"""Groups the selected runs' failures by cause."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from crewtrace.evaluation.results import Results
from crewtrace.model.failures import Distinction, FailureGroup, Failures, Trait
from crewtrace.store import failures, runs
from crewtrace.store.failures import BrokenRule, FailedCall
from crewtrace.store.protocol import SqlRunner
from crewtrace.store.selection import Selection
from crewtrace.triage import causes, patterns
from crewtrace.triage.causes import Cause, Sighting
from crewtrace.triage.distinctions import Contrast, Struck

PERIODS = 28
# Samples of these sizes keep the cost the same for any store.
_MOST_COMPARED_GROUPS, _MOST_OF_A_GROUP, _MOST_HEALTHY = 50, 500, 3000


def find(
    db: SqlRunner, selection: Selection, broken: Iterable[BrokenRule] = (), periods: int = PERIODS
) -> Failures:
    """Group the runs' errors, and these broken rules.

    `broken_in` gives those of an evaluation, and `store.failures.broken_rules` the live check's.
    """
    selection = runs.pinned(db, selection)
    if not (whole := runs.period(db, selection)):
        return Failures()
    start_ns, period_ns = whole.first_ns, (whole.last_ns - whole.first_ns) // periods + 1
    by_cause = _sightings(db, selection, broken)
    affected = {each.run.run_id for own in by_cause.values() for each in own}
    distinctions = _distinctions(db, selection, by_cause, affected)

    def group(cause: Cause, own: Sequence[Sighting]) -> FailureGroup:
        trend = Counter((each.run.start_ns - start_ns) // period_ns for each in own)
        users = Counter(each.run.user_id for each in own if each.run.user_id)
        return FailureGroup(
            key=cause.key,
            kind=cause.kind,
            subject=cause.subject,
            pattern="" if cause.kind == "rule" else patterns.pattern(own[0].example.message),
            rules=tuple(sorted({rule for each in own for rule in each.rules})),
            run_ids=tuple(each.run.run_id for each in own),
            failed_runs=sum(each.is_fatal for each in own),
            first_ns=own[-1].run.start_ns,
            last_ns=own[0].run.start_ns,
            trend=tuple(trend[number] for number in range(periods)),
            users=tuple(user for user, _ in users.most_common()),
            example=own[0].example,
            distinctions=distinctions.get(cause, ()),
        )

    traffic = failures.traffic(db, selection, start_ns, period_ns)
    return Failures(
        groups=tuple(group(cause, own) for cause, own in by_cause.items()),
        runs=sum(traffic.values()),
        affected_runs=len(affected),
        start_ns=start_ns,
        period_ns=period_ns,
        traffic=tuple(traffic.get(number, 0) for number in range(periods)),
    )


def broken_in(results: Results) -> list[BrokenRule]:
    return [
        BrokenRule(violation.run_id, violation.span_id, each.rule.name, violation.message)
        for each in results.rules
        for violation in each.violations
    ]


def _sightings(
    db: SqlRunner, selection: Selection, broken: Iterable[BrokenRule]
) -> dict[Cause, list[Sighting]]:
    """Find each cause's sightings, newest first. The most seen cause comes first."""
    calls: dict[str, list[FailedCall]] = defaultdict(list)
    for call in failures.failed_calls(db, selection):
        calls[call.run_id].append(call)
    rules: dict[str, list[BrokenRule]] = defaultdict(list)
    for rule in broken:
        rules[rule.run_id].append(rule)
    by_cause: dict[Cause, list[Sighting]] = defaultdict(list)
    for run in failures.outcomes(db, selection, calls.keys() | rules.keys()):
        for cause, sighting in causes.of_run(run, calls[run.run_id], rules[run.run_id]).items():
            by_cause[cause].append(sighting)
    return dict(sorted(by_cause.items(), key=lambda item: (-len(item[1]), item[0])))


def _distinctions(
    db: SqlRunner,
    selection: Selection,
    by_cause: Mapping[Cause, Sequence[Sighting]],
    affected: Collection[str],
) -> dict[Cause, tuple[Distinction, ...]]:
    samples = {
        cause: Struck(
            {each.run.run_id for each in own[:: len(own) // _MOST_OF_A_GROUP + 1]},
            own[-1].run.start_ns,
            own[0].run.start_ns,
        )
        for cause, own in list(by_cause.items())[:_MOST_COMPARED_GROUPS]
        if len(own) > 1
    }
    if not samples:
        return {}
    healthy = failures.healthy_sample(db, selection, affected, _MOST_HEALTHY)
    compared = set(healthy).union(*(each.runs for each in samples.values()))
    contrast = Contrast(failures.traits(db, compared), healthy)
    # That a tool's errors come from runs that call it would tell nothing.
    return {
        cause: tuple(contrast.distinctions(own, given))
        for cause, own in samples.items()
        for given in [Trait("tool", cause.subject) if cause.kind == "tool" else None]
    }
