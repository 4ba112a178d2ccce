"""Says what a mutant that survived did differently, and which rule would have caught it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import cycle, islice

from crewtrace.evaluation import profile
from crewtrace.evaluation.results import evaluate
from crewtrace.model.experiment_results import Mutant
from crewtrace.rules.plan import Plan
from crewtrace.store import runs, spans
from crewtrace.store.database import reading
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.suggest.candidate import Suggestion
from crewtrace.suggest.pipeline import mine
from crewtrace.suggest.rule_file import rule_text
from crewtrace.suggest.support import FEWEST_RUNS
from crewtrace.suggest.verification import as_rule
from crewtrace.suites.job import EndedJob
from crewtrace.suites.runner import Runner
from crewtrace.text import count

Behaviour = dict[str, dict[str, set[object]]]  # by aspect and then case, what its repeats did
_FEWEST_BREAKS = 2  # one run in many may break a budget by chance


class Survivors:
    """Sets survivors beside the unchanged crew, which it runs again where once is too few."""

    def __init__(self, store: str, control: Runner) -> None:
        self._store, self._control = store, control

    def described(self, mutant: Mutant, jobs: Sequence[EndedJob]) -> Mutant:
        own, cases = self._behaviour(jobs), count(len({job.case for job in jobs}), "case")
        progress = self._control.progress
        differing = _differences(own, self._behaviour(progress.ended_jobs))
        # Only a second run shows what varies with no change too.
        once = {case for _, case in differing if progress.repeats(case) == 1}
        self._control.more(sorted(once))
        usual, made = self._behaviour(progress.ended_jobs), progress.finished()
        if not (differing := _differences(own, usual)):
            reason = f"nothing changed in {cases}: the same calls, and the same output"
            return replace(mutant, reason=reason, behaviour_changed=False)
        changed = [(a, case) for a, case in differing if len(usual[a][case]) == 1 and case in made]
        aspects = dict.fromkeys(aspect for aspect, _ in changed or differing)
        said = " and ".join(a for a in aspects if a != "arguments" or "tool calls" not in aspects)
        if not changed:
            reason = f"only the crew's {said} differed, as it may with no change at all"
            return replace(mutant, reason=reason, suggested_rule=self._rule(jobs, _FEWEST_BREAKS))
        reason = f"the crew changed its {said}, in {len({c for _, c in changed}):,} of {cases}"
        rule = self._rule(jobs, min(_FEWEST_BREAKS, len(jobs)))
        return replace(mutant, reason=reason, behaviour_changed=True, suggested_rule=rule)

    def _behaviour(self, jobs: Sequence[EndedJob]) -> Behaviour:
        with reading(self._store) as db:
            return _behaviour(db, jobs)

    @cached_property
    def _suggestions(self) -> list[Suggestion]:
        jobs = self._control.progress.ended_jobs
        cases = cycle(dict.fromkeys(job.case for job in jobs))
        self._control.more(list(islice(cases, max(FEWEST_RUNS - len(jobs), 0))))
        return mine(self._store, _runs_of(jobs)).rules

    def _rule(self, jobs: Sequence[EndedJob], breaks: int) -> str | None:
        """Find the first rule that the unchanged crew always kept, and that these runs break."""
        if len(jobs) < breaks:
            return None
        rules = [(rule, s) for s in self._suggestions if (rule := as_rule(s.candidate))]
        by_rule = {id(rule): suggestion for rule, suggestion in rules}
        with reading(self._store) as db:
            plan = Plan.of(db, _runs_of(jobs))
            for each in evaluate(plan, [rule for rule, _ in rules], drop_invalid=True).rules:
                if each.counts.violated >= breaks:
                    return rule_text(by_rule[id(each.rule)])
        return None


def _differences(own: Behaviour, usual: Behaviour) -> list[tuple[str, str]]:
    """List the aspects and cases in which a mutant did what the unchanged crew never did."""
    return [(a, case) for a in own for case, seen in own[a].items() if not seen <= usual[a][case]]


def _runs_of(jobs: Sequence[EndedJob]) -> Selection:
    return Selection().among(run for job in jobs for run in job.run_ids)


def _behaviour(db: Store, jobs: Sequence[EndedJob]) -> Behaviour:
    stored = runs.details(db, _runs_of(jobs))
    arguments, routes = defaultdict(list), defaultdict[str, list[str]](list)
    for call in spans.tool_calls(db, stored, 1):
        arguments[call.run_id].append((call.tool or "", call.arguments_digest or 0))
    for method in spans.method_calls(db, stored):
        routes[method.run_id] += [method.route] if method.route else []
    tools = profile.tool_sequences(Plan.of(db, _runs_of(jobs)))
    by_run: dict[str, dict[str, object]] = {
        "tool calls": {run: tools.get(run) for run in arguments},
        "arguments": {run: tuple(sorted(own)) for run, own in arguments.items()},
        "branches": {run: tuple(own) for run, own in routes.items()},
        "output": {run.run_id: run.output for run in stored},
    }
    found: Behaviour = {aspect: defaultdict(set) for aspect in by_run}
    for job in jobs:
        in_order = [run.run_id for run in stored if run.run_id in job.run_ids]
        for aspect, own in by_run.items():
            found[aspect][job.case].add(tuple(map(own.get, in_order)))
    return found
