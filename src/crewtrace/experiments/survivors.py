"""Says what a mutant that survived did differently, and which rule would have caught it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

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
from crewtrace.suggest.verification import as_rule
from crewtrace.suites.harness import Harness
from crewtrace.suites.job import EndedJob
from crewtrace.text import count

Behaviour = dict[str, dict[str, set[object]]]  # by aspect and then case, what its repeats did
_FEWEST_BREAKS = 2  # one run in many may break a budget by chance


class Survivors:
    def __init__(self, harness: Harness, unchanged: Sequence[EndedJob]) -> None:
        self._store, self._unchanged = harness.store, unchanged

    def described(self, mutant: Mutant, jobs: Sequence[EndedJob]) -> Mutant:
        usual = self._usual
        with reading(self._store) as db:
            own = _behaviour(db, jobs)
        differing = {
            aspect: sum(not seen <= usual[aspect][case] for case, seen in by_case.items())
            for aspect, by_case in own.items()
        }
        cases = count(len({job.case for job in jobs}), "case")
        if not any(differing.values()):
            reason = f"nothing changed in {cases}: the same calls, and the same output"
            return replace(mutant, reason=reason, behaviour_changed=False)
        said = (f"{aspect} in {n:,} of {cases}" for aspect, n in differing.items() if n)
        reason = f"the crew changed its {', and its '.join(said)}"
        if any(len(seen) > 1 for seen in usual["output"].values()):
            reason += ". Its output varies with no change too"
        return replace(
            mutant, reason=reason, behaviour_changed=True, suggested_rule=self._rule(jobs)
        )

    @cached_property
    def _usual(self) -> Behaviour:
        with reading(self._store) as db:
            return _behaviour(db, self._unchanged)

    @cached_property
    def _suggestions(self) -> list[Suggestion]:
        return mine(self._store, _runs_of(self._unchanged)).rules

    def _rule(self, jobs: Sequence[EndedJob]) -> str | None:
        """Find the first rule that the unchanged crew always kept, and that these runs break."""
        rules = [(rule, s) for s in self._suggestions if (rule := as_rule(s.candidate))]
        by_rule = {id(rule): suggestion for rule, suggestion in rules}
        with reading(self._store) as db:
            plan = Plan.of(db, _runs_of(jobs))
            for each in evaluate(plan, [rule for rule, _ in rules], drop_invalid=True).rules:
                if each.counts.violated >= min(_FEWEST_BREAKS, len(jobs)):
                    return rule_text(by_rule[id(each.rule)])
        return None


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
        "tool calls": {run: (tools.get(run), *sorted(own)) for run, own in arguments.items()},
        "branches": {run: tuple(own) for run, own in routes.items()},
        "output": {run.run_id: run.output for run in stored},
    }
    found: Behaviour = {aspect: defaultdict(set) for aspect in by_run}
    for job in jobs:
        in_order = [run.run_id for run in stored if run.run_id in job.run_ids]
        for aspect, own in by_run.items():
            found[aspect][job.case].add(tuple(map(own.get, in_order)))
    return found
