"""Reads what a suite's runs declared and reached, and which of their tools really ran."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from crewtrace.evaluation import profile
from crewtrace.evaluation.profile import Definition, Profile
from crewtrace.rules import names
from crewtrace.rules.plan import Plan
from crewtrace.store import runs, spans
from crewtrace.store.database import reading
from crewtrace.store.selection import Selection
from crewtrace.suites.harness import Harness
from crewtrace.suites.job import EndedJob
from crewtrace.suites.suite import Setup
from crewtrace.text import count, listing, one_line


@dataclass(frozen=True)
class Survey:
    profile: Profile = field(default_factory=Profile)
    # By kind of span and then subject, the cases that have one. A tool's call reached its body.
    reached: dict[str, dict[str, set[str]]] = field(default_factory=lambda: defaultdict(dict))
    unmocked: tuple[str, ...] = ()

    def definitions(self, case: str) -> list[Definition]:
        own = self.profile.cases.get(case)
        return [self.profile.definitions[place] for place in own.definitions] if own else []


def of(harness: Harness, jobs: Sequence[EndedJob]) -> Survey:
    if not (case_of := {run: job.case for job in jobs for run in job.run_ids}):
        return Survey()
    selection = Selection().among(case_of)
    with reading(harness.store) as db:
        found, stored = Survey(profile.of(Plan.of(db, selection))), runs.find(db, selection)
        absent = spans.tools_never_reached(db, stored)
        for run_id, kind, subject in spans.subjects(db, stored):
            if kind != "tool" or subject not in absent:
                found.reached[kind].setdefault(subject, set()).add(case_of[run_id])
    unmocked = {
        tool
        for name, case in harness.suite.cases.items()
        for tool in _tools(found, name)
        if _may_run(tool, case.setup)
    }
    return Survey(found.profile, found.reached, tuple(sorted(unmocked)))


def announce(harness: Harness, found: Survey, what: str, more_runs: int) -> None:
    """Say, before the bulk of the runs is made, how many those are and what they may touch."""
    harness.progress.expect(harness.finished + more_runs)
    harness.say(f"{what}: about {count(more_runs, 'more run')}.")
    if found.unmocked:
        harness.say(unmocked_warning(found.unmocked))


def unmocked_warning(tools: Sequence[str]) -> str:
    named = listing([one_line(tool, 40) for tool in tools], 20)
    return f"Not mocked, and so really run at each call: {named}."


def _tools(found: Survey, case: str) -> set[str]:
    declared = (each.get("tools") or {} for each in found.definitions(case))
    # Only the tools that delegate have no description.
    own = {name for tools in declared for name, tool in tools.items() if tool.get("description")}
    return own | {tool for tool, cases in found.reached["tool"].items() if case in cases}


def _may_run(tool: str, setup: Setup) -> bool:
    turns = setup.turns or ()
    is_mocked = names.matches_any(setup.tools, [tool]) or (
        bool(turns) and all(names.matches_any(turn.tools or (), [tool]) for turn in turns)
    )
    return not is_mocked and (
        setup.real_tools is None or names.matches_any(setup.real_tools, [tool])
    )
