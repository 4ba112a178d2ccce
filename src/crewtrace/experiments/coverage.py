"""Finds what production runs do that no case of a suite does."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, get_args

from crewtrace.errors import CrewtraceError
from crewtrace.evaluation import profile
from crewtrace.experiments import survey
from crewtrace.model.experiment_results import CoverageReport, Gap, GapKind
from crewtrace.model.failures import FailureGroup
from crewtrace.report.failures import title
from crewtrace.rules import names
from crewtrace.rules.plan import Plan
from crewtrace.store import runs, spans
from crewtrace.store.database import reading
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.suites import from_run
from crewtrace.suites.add_case import add_proposal
from crewtrace.suites.harness import Harness
from crewtrace.suites.runner import Runner
from crewtrace.text import count, listing, one_line, short_id
from crewtrace.triage import groups, patterns

MOST_RUNS = 10_000  # the newest, unless --last says otherwise
_OF_A_SUITE = re.compile(r"(test|bisect|mutate)-\d{8}-\d{6}-[0-9a-f]{4}")
_DIGEST = re.compile("[0-9a-f]{12}")
_MOST_REFUSED = 20


@dataclass(frozen=True)
class Production:
    store: str | None
    selection: Selection
    suite_cases: Collection[str]  # whose runs are no traffic


class _Feature(NamedTuple):
    kind: GapKind
    identity: object
    name: str


def require_traffic(production: Production) -> None:
    """Refuse to run the suite if there is nothing to set it beside."""
    with reading(production.store) as db:
        if not runs.total(db, _traffic(db, production)):
            raise CrewtraceError(
                f"there is no production run among {production.selection.describe()}. A suite's "
                "own runs do not count. Name production's store with --production, or an "
                "experiment with --experiment."
            )


def coverage(
    harness: Harness, production: Production, add: int, mock_tools: bool
) -> CoverageReport:
    progress = Runner(harness).run()
    own = Selection().among(progress.run_ids)
    with reading(harness.store) as db:
        reached = {(each.kind, each.identity) for each in _features(db, own)}
        errors, crews = groups.find(db, own).groups, {run.name for run in runs.find(db, own)}
    with reading(production.store) as db:
        selection = replace(_traffic(db, production), without_run_ids=frozenset(progress.run_ids))
        alike = replace(selection, crews=selection.crews or tuple(sorted(filter(None, crews))))
        messages = []
        if runs.total(db, alike):
            selection = alike
        else:
            named = listing([one_line(crew) for crew in alike.crews])
            messages.append(f"No production run is of {named}, so all crews' runs were compared.")
        ids = runs.ids(db, replace(selection, last=selection.last or MOST_RUNS))
        chosen = Selection().among(ids)
        missed = {f: r for f, r in _features(db, chosen).items() if f[:2] not in reached}
        for group in groups.find(db, chosen).groups:
            if not any(_is_same_error(group, each) for each in errors):
                name = ": ".join(filter(None, [title(group), group.pattern]))
                missed[_Feature("error", group.key, name)] = list(group.run_ids)
    in_gaps = len({run for own_runs in missed.values() for run in own_runs})
    gaps = tuple(
        Gap(kind=f.kind, name=f.name, runs=len(r), share=len(r) / len(ids), example=r[0])
        for f, r in sorted(missed.items(), key=_largest_first)
    )
    report = CoverageReport(
        verdict="gaps" if gaps else "covered",
        summary=f"{in_gaps:,} of {count(len(ids), 'production run')} did what no case does.",
        experiment=harness.experiment,
        runs=harness.finished,
        unmocked_tools=survey.of(harness, progress.ended_jobs).unmocked,
        selection=selection.describe(),
        production_runs=len(ids),
        covered_share=1 - in_gaps / len(ids) if ids else None,
        gaps=gaps,
    )
    if unrun := [name for name in harness.suite.cases if name not in progress.finished()]:
        why = progress.stopped.reason if progress.stopped else "a case that they require failed"
        messages.append(f"{count(len(unrun), 'case')} did not run, and may close a gap: {why}.")
    added = () if unrun else tuple(_add(harness, production, missed, add, mock_tools, messages))
    report = replace(report, messages=tuple(messages), added=added)
    return replace(report, verdict="undecided") if (unrun and gaps) or not ids else report


def _largest_first(gap: tuple[_Feature, list[str]]) -> tuple[int, int, str]:
    feature, own_runs = gap
    return -len(own_runs), get_args(GapKind).index(feature.kind), feature.name


def _traffic(db: Store, production: Production) -> Selection:
    """Leave out what suites ran, and runs that have not ended, unless such runs are named."""
    asked = replace(production.selection.as_written(), statuses=("ok", "error", "waiting"))
    if asked.experiments or asked.runs:
        return asked
    suites = tuple(filter(_OF_A_SUITE.fullmatch, runs.labels(db, "experiment")))
    # Production has the same names as a suite where those are digests of inputs, as `init`'s are.
    own = (case for case in production.suite_cases if not _DIGEST.fullmatch(case))
    cases = frozenset(runs.cases(db)).difference(own)
    return replace(asked, without_experiments=suites, only_cases=cases)


def _features(db: Store, selection: Selection) -> dict[_Feature, list[str]]:
    """Find the tools, sequences and branches of some runs, each with its runs from the newest."""
    stored = runs.find(db, selection)
    by_run: dict[str, set[_Feature]] = defaultdict(set)
    for run_id, tools in profile.tool_sequences(Plan.of(db, selection)).items():
        # How often a tool is called in a row is mostly chance.
        steps = [tool for tool, _ in groupby(map(names.normalise, tools))]
        by_run[run_id] |= {_Feature("tool", tool, tool) for tool in steps}
        by_run[run_id].add(_Feature("sequence", tuple(steps), " > ".join(steps) or "no tool call"))
    for call in spans.method_calls(db, stored):
        if call.route:
            name = f"{call.route} in {call.flow}" if call.flow else call.route
            by_run[call.run_id].add(_Feature("branch", name, name))
    found = defaultdict(list)
    for run in reversed(stored):
        for feature in by_run[run.run_id]:
            found[feature].append(run.run_id)
    return found


def _is_same_error(one: FailureGroup, other: FailureGroup) -> bool:
    """Compare causes loosely, since a mock raises its message under a type of its own."""
    ours, theirs = one.example.message, other.example.message
    is_alike = patterns.repeats(ours, theirs) or patterns.repeats(theirs, ours)
    return one.key == other.key or (
        (one.kind, one.subject) == (other.kind, other.subject) and is_alike
    )


def _add(
    harness: Harness,
    production: Production,
    missed: Mapping[_Feature, list[str]],
    most: int,
    mock_tools: bool,
    messages: list[str],
) -> Iterator[str]:
    """Add the runs that close the gaps with most traffic, one after the other."""
    left, refused = dict(missed), set[str]()
    while most and len(refused) < _MOST_REFUSED:
        worth: dict[str, int] = defaultdict(int)
        for own in left.values():
            for run_id in (run_id for run_id in own if run_id not in refused):
                worth[run_id] += len(own)
        if not worth:
            return
        run_id = max(worth, key=worth.__getitem__)
        try:
            proposal = from_run.propose(production.store, run_id, mock_tools=mock_tools)
            add_proposal(harness.suite.path, proposal.name, proposal)
        except CrewtraceError as error:
            messages += [] if refused else [f"Run {short_id(run_id)} was not added: {error}"]
            refused.add(run_id)
            continue
        messages += [f"Case {proposal.name}: {warning}." for warning in proposal.warnings]
        left, most = {f: own for f, own in left.items() if run_id not in own}, most - 1
        yield proposal.name
