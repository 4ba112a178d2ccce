"""Judges some runs by some of the rules in force, and stores, forwards and prints the verdicts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from crewtrace.evaluation import run_verdicts
from crewtrace.integrations.judge_client import connect
from crewtrace.judges.session import with_judges
from crewtrace.model.run import RunVerdict
from crewtrace.rules.judge_question import Judge
from crewtrace.rules.rule import Rule
from crewtrace.server.log import say
from crewtrace.store import verdicts
from crewtrace.store.protocol import Store
from crewtrace.store.runs import find
from crewtrace.store.selection import Selection
from crewtrace.store.verdicts import RunState
from crewtrace.text import count, one_line, short_id

_MOST_TOLD = 5


class Judged(NamedTuple):
    """A run whose verdicts are new, or differ from its earlier ones."""

    top_span_id: str | None
    end_ns: int
    verdicts: list[RunVerdict]


PassOn = Callable[[Collection[Judged]], None]


def check(
    store: str | None,
    due: Collection[RunState],
    rules: Sequence[Rule],
    in_force: Sequence[Rule],
    pass_on: PassOn | None,
    *,
    is_last: bool,
) -> set[RunState]:
    """Judge those of the runs that have not changed since, and return them.

    The verdicts of the other rules in force stay. Only the last check of a run marks it as
    checked, so after a restart it is taken up again.
    """
    others = {rule.name for rule in in_force} - {rule.name for rule in rules}

    def evaluate(db: Store, judge: Judge) -> tuple[set[RunState], list[RunVerdict], list[Judged]]:
        unchanged = verdicts.states(db, (run.run_id for run in due)).intersection(due)
        run_ids = run_verdicts.with_company(db, rules, [run.run_id for run in unchanged])
        stored = find(db, Selection().among(run_ids))
        runs = verdicts.states(db, run_ids)
        found = run_verdicts.of_runs(db, rules, run_ids, judge)
        by_run = defaultdict(list)
        for verdict in found:
            by_run[verdict.run_id].append(verdict)
        earlier = verdicts.stored(db, run_ids)
        judged = [
            Judged(run.root_span_id, run.end_ns, own)
            for run in stored
            if (own := by_run.get(run.run_id))
            and set(own) != {v for v in earlier.get(run.run_id, ()) if v.rule not in others}
        ]
        return runs, found, judged

    runs, found, judged = with_judges(store, connect, evaluate)
    if pass_on:  # first, so that a kill repeats it and never skips it
        pass_on(judged)
    unchanged = runs.intersection(due)
    checked = () if not is_last else unchanged if others else runs
    verdicts.save(store, runs, found, keeping=others, checked=checked)
    _tell([verdict for run in judged for verdict in run.verdicts if verdict.verdict == "fail"])
    return unchanged


def _tell(failures: list[RunVerdict]) -> None:
    for each in failures[:_MOST_TOLD]:
        word = "FAIL" if each.severity == "error" else "WARN"
        why = one_line(each.message or "", 200)
        say(f"{word}  run {short_id(each.run_id)}  {one_line(each.rule)}: {why}")
    if (more := len(failures) - _MOST_TOLD) > 0:
        say(f"      and {count(more, 'more failure')}, in the `verdicts` view")
