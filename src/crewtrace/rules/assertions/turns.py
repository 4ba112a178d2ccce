"""Reads a session turn by turn, where reading it as one run would mislead."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from crewtrace.rules import groups, missing_data
from crewtrace.rules.assertions.base import Assertion, Check, Finding
from crewtrace.rules.missing_data import OF_RUN
from crewtrace.rules.plan import Plan, Runs
from crewtrace.rules.scope import NameCheck, Scope
from crewtrace.store.selection import Selection
from crewtrace.store.sql_text import is_among


def in_some_turn(assertion: Assertion, scope: Scope) -> Check:
    """Check that an assertion holds for one of a session's turns. It explains nothing."""
    plan, turns = scope.plan, groups.grouped(scope.plan.members, "run")
    own = scope.over(turns, scope.name_check)
    check = assertion.compile(own)
    holds, doubt = turns.column(f"({own.applies}) AND ({check.holds})"), turns.later(check.doubt)
    results = turns.table(
        f"SELECT run_id, {holds} AS holds, CAST({doubt} AS VARCHAR) AS doubt "
        f"FROM {turns.execute().table} r WHERE coalesce({holds}, TRUE)"
    )
    rows = plan.regrouped(results)
    is_settled = f"{plan.count(rows)} = 0 AND NOT {missing_data.any_of(OF_RUN)}"
    return Check(
        f"CASE WHEN {plan.count(rows, 'holds')} > 0 THEN TRUE WHEN {is_settled} THEN FALSE END",
        missing_data.first_message(OF_RUN, plan.tally(rows, "min(doubt)", "NULL")),
        lambda _: (),
    )


@dataclass
class _Search:
    """A search back from a broken session's end, for the turn with which it came to be broken."""

    turns: list[list[str]]  # the runs of each
    broken: int  # the fewest turns that are known to break it
    findings: list[Finding]  # in those turns
    unbroken: int = 0
    stride: int = 1

    @property
    def probe(self) -> int:
        return max(self.broken - self.stride, (self.unbroken + self.broken) // 2)

    def note(self, findings: list[Finding]) -> None:
        if findings:
            self.broken, self.findings, self.stride = self.probe, findings, self.stride * 2
        else:
            self.unbroken = self.probe

    def in_its_turn(self) -> Iterator[Finding]:
        turn = self.turns[self.broken - 1]
        for each in self.findings:
            run_id, _ = groups.in_member(each.run_id, each.span_id)
            yield each if run_id in turn else Finding(turn[-1], None, each.message)


def blaming_its_turn(assertion: Assertion, check: Check, scope: Scope) -> Check:
    """Explain a broken session as it stood after the turn that broke it."""
    plan = scope.plan

    def explain(runs: Runs) -> Iterator[Finding]:
        if not (findings := list(check.explain(runs))):
            return
        group_ids = plan.group_ids()
        found = _by_session(findings, group_ids)
        turns = _turns(plan, {run: group for run, group in group_ids.items() if group in found})
        searches = {id_: _Search(own, len(own), found[id_]) for id_, own in turns.items()}
        while going := {id_: s for id_, s in searches.items() if s.broken > s.unbroken + 1}:
            so_far = [run for s in going.values() for turn in s.turns[: s.probe] for run in turn]
            found = _by_session(_findings_in(so_far, assertion, scope), group_ids)
            for id_, search in going.items():
                search.note(found[id_])
        for search in searches.values():
            yield from search.in_its_turn()

    return replace(check, explain=explain)


def _turns(plan: Plan, group_ids: dict[str, str]) -> dict[str, list[list[str]]]:
    """List each session's turns in order. A turn that was resumed has several runs."""
    turns: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for run_id, first_run_id in plan.db.rows(
        f"SELECT run_id, first_run_id FROM {plan.members.runs} WHERE {is_among(group_ids.keys())} "
        "ORDER BY start_ns, run_id"
    ):
        turns[group_ids[run_id]][first_run_id or run_id].append(run_id)
    return {group_id: list(own.values()) for group_id, own in turns.items()}


def _findings_in(run_ids: list[str], assertion: Assertion, scope: Scope) -> list[Finding]:
    """Find what would be wrong if the sessions had only these runs."""
    db, judge = scope.plan.db, scope.plan.judge
    chosen = Plan.of(db, Selection().among(run_ids))
    alone = replace(chosen.run_set, excluded=f"NOT ({is_among(run_ids)})")
    plan = groups.GroupPlan(Plan(db, alone, judge), "session")
    check = assertion.compile(scope.over(plan, NameCheck(())))
    holds = plan.column(check.holds)
    return list(check.explain(plan.execute().where(f"NOT {holds}")))


def _by_session(findings: list[Finding], group_ids: dict[str, str]) -> dict[str, list[Finding]]:
    found = defaultdict(list)
    for finding in findings:
        found[group_ids[finding.run_id]].append(finding)
    return found
