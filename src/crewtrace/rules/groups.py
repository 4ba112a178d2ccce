"""Plans rules over runs that are judged as one: a session, or the parts of one resumed run.

A group passes for a single run, under the id of its last member, so that no assertion need know.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from crewtrace import conventions as names
from crewtrace.rules.lookups import WIDE
from crewtrace.rules.missing_data import LOST, WAITING
from crewtrace.rules.plan import Plan, RunSet
from crewtrace.store.protocol import SqlRunner
from crewtrace.store.sql_text import is_among, is_in

Per = Literal["run", "session"]

_WORK = "coalesce(first_run_id, run_id)"  # the same for all parts of a resumed run
_KEYS = {"run": _WORK, "session": f"coalesce('session ' || session_id, {_WORK})"}
_RESUMED = "SELECT first_run_id FROM stored_runs WHERE first_run_id IS NOT NULL"
_PLACE = f"(({WIDE} + start_ns) || run_id)"  # 20 digits and the id: sorts as the runs began
_SEPARATOR = "/"  # between an earlier member's id and its span's, which need not be unique
_OF_THE_LAST = "run_id trace_id root_span_id name case_id experiment git_commit definition_digest"
_SUMMED = "input_tokens output_tokens llm_calls tool_calls"
_OF_ALL = "usage_complete cost_complete tools_complete llm_complete"
_READ = f"""{_OF_THE_LAST} {_SUMMED} {_OF_ALL} status error start_ns end_ns first_ns last_ns
    cost_usd steps unseen paused first_run_id session_digest"""


def company(db: SqlRunner, run_ids: list[str], per: Per) -> list[str]:
    """List these runs with all those that they are judged with."""
    keys = f"SELECT {_KEYS[per]} FROM stored_runs WHERE {is_among(run_ids)}"
    rows = db.rows(f"SELECT run_id FROM stored_runs WHERE {_KEYS[per]} IN ({keys})")
    return [run_id for (run_id,) in rows]


def grouped(plan: Plan, per: Per) -> Plan:
    """Give a plan for the groups of a plan's runs, or a new one like it if each stands alone."""
    is_part = f"paused OR first_run_id IS NOT NULL OR run_id IN ({_RESUMED})"
    is_part += " OR session_id IS NOT NULL" if per == "session" else ""
    if plan.db.rows(f"SELECT 1 FROM {plan.runs} WHERE {is_part} LIMIT 1"):
        return GroupPlan(plan, per)
    return Plan(plan.db, plan.run_set, plan.judge)


class GroupPlan(Plan):
    """A plan whose runs are groups. Members that were not selected are part of them too."""

    is_grouped = True
    turn_id = "member_turn"

    def __init__(self, chosen: Plan, per: Per) -> None:
        self.per = per
        db, members = chosen.db, chosen.table(_members(chosen, per))
        seen = db.rows(f"SELECT DISTINCT unseen FROM {members}")
        missed = {kind for (words,) in seen for kind in words.split()} & {*names.KINDS}
        groups = chosen.table(_groups(members, per, sorted(missed)))
        self._members = chosen.table(
            "SELECT m.run_id AS member_id, g.run_id AS group_id, m.is_end AS member_is_end, "
            "coalesce(m.first_run_id, m.run_id) AS member_turn, "
            "m.name AS member_name, CASE WHEN m.run_id = g.run_id THEN '' "
            f"ELSE m.run_id || '{_SEPARATOR}' END AS member_mark "
            f"FROM {members} m JOIN {groups} g ON g.group_key = m.group_key"
        )
        [(count, first, last, unseen)] = db.rows(
            f"SELECT count(*), min(first_ns), max(last_ns), list(DISTINCT unseen) FROM {groups}"
        )
        period = f"start_ns BETWEEN {first or 0} AND {last or 0}"
        kinds = frozenset(" ".join(unseen or ()).split())
        own = replace(chosen.run_set, table=groups, condition=period, count=count)
        super().__init__(db, replace(own, unseen_kinds=kinds), chosen.judge)
        among = f"{period} AND run_id IN (SELECT run_id FROM {members})"
        self._of_members = Plan(db, RunSet(members, among), chosen.judge)

    @property
    def members(self) -> Plan:
        return self._of_members

    def spans(self, condition: str) -> str:
        ids = "run_id, span_id, parent_span_id"
        return (
            f"(SELECT * FROM (SELECT s.* EXCLUDE ({ids}), group_id AS run_id, member_name, "
            "member_turn, member_is_end, "
            "member_mark || span_id AS span_id, member_mark || parent_span_id AS parent_span_id "
            f"FROM (SELECT * FROM stored_spans WHERE {self.selected}) s "
            f"JOIN {self._members} m ON member_id = s.run_id) WHERE ({condition}))"
        )

    def in_run_named(self, names: Iterable[str]) -> str:
        return is_in("member_name", names)

    def stored_spans_of(self, membership: str) -> str:
        members = f"SELECT member_id, group_id AS run_id FROM {self._members}"
        return self.members.spans(
            f"run_id IN (SELECT member_id FROM ({members}) WHERE {membership})"
        )

    def kickoffs(self, *, with_earlier_parts: bool = False) -> str:
        return (
            "(SELECT s.* EXCLUDE (run_id, root_span_id, start_ns, state), group_id AS run_id, "
            "CASE WHEN NOT paused THEN state END AS state, "
            "member_mark || root_span_id AS root_span_id, first_ns AS start_ns "
            f"FROM stored_runs s JOIN {self._members} m ON member_id = s.run_id "
            f"WHERE {'TRUE' if with_earlier_parts else 'member_is_end'})"
        )

    @property
    def roots(self) -> str:
        return f"SELECT root_span_id FROM {self.kickoffs()}"

    def regrouped(self, source: str) -> str:
        return (
            "(SELECT s.* EXCLUDE (run_id), group_id AS run_id "
            f"FROM {source} s JOIN {self._members} m ON member_id = s.run_id)"
        )

    def group_ids(self) -> dict[str, str]:
        return dict(self.db.rows(f"SELECT member_id, group_id FROM {self._members}"))


def in_member(group_id: str, span_id: str | None) -> tuple[str, str | None]:
    """Give the ids of the stored run and span that a group's span stands for."""
    run_id, is_earlier, own = (span_id or "").partition(_SEPARATOR)
    return (run_id, own) if is_earlier else (group_id, span_id)


def _members(chosen: Plan, per: Per) -> str:
    """Select the groups' runs. Only those that were resumed, which are few, are put in order."""
    key, kept = _KEYS[per], f"NOT ({chosen.run_set.excluded})"
    resumed = (
        f"SELECT {_WORK} AS work_id, max({_PLACE}) AS end_place, "
        "bool_or(first_run_id IS NULL) AS has_start "
        f"FROM stored_runs WHERE {_WORK} IN ({_RESUMED}) AND {kept} GROUP BY {_WORK}"
    )
    return (
        f"SELECT {', '.join(_READ.split())}, {key} AS group_key, "
        f"CASE WHEN work_id IS NULL THEN TRUE ELSE {_PLACE} = end_place END AS is_end, "
        "coalesce(has_start, TRUE) AS has_start "
        f"FROM stored_runs LEFT JOIN ({resumed}) w ON work_id = {_WORK} "
        f"WHERE {key} IN (SELECT {key} FROM {chosen.runs}) AND {kept}"
    )


def _groups(members: str, per: Per, kinds: Iterable[str]) -> str:
    """Sum each group up as a run. A part that was continued need not have ended well."""
    source, lost = members, "bool_or(NOT has_start)"
    if per == "session":
        began = "SELECT session_digest AS began_digest, min(first_ns) AS began_ns"
        began += " FROM stored_sessions GROUP BY session_digest"
        source = f"{members} LEFT JOIN ({began}) b ON began_digest = session_digest"
        lost += " OR coalesce(min(began_ns) < min(start_ns), FALSE)"
    waiting = "bool_or(is_end AND paused)"
    unfinished = "is_end AND status = 'incomplete'"
    is_open = f"bool_or(({unfinished}) OR root_span_id IS NULL)"
    missing = {WAITING: waiting, LOST: lost}
    missing |= {kind: f"bool_or(contains(unseen, '{kind}'))" for kind in kinds}
    columns = [
        f"substr(max({_PLACE}), 21) AS last_id",
        *(f"CAST(sum({name}) AS BIGINT) AS {name}" for name in _SUMMED.split()),
        *(f"bool_and({name}) AND NOT ({lost}) AS {name}" for name in _OF_ALL.split()),
        f"CASE WHEN {lost} OR {waiting} OR {is_open} THEN 'incomplete' "
        "WHEN bool_or(is_end AND status = 'error') THEN 'error' ELSE 'ok' END AS status",
        "max(CASE WHEN is_end THEN error END) AS error",
        "min(start_ns) AS start_ns",
        # The time between its runs is a person's, and counts toward no limit.
        "CAST(min(start_ns) + sum(end_ns - start_ns) AS BIGINT) AS end_ns",
        "min(first_ns) AS first_ns, max(last_ns) AS last_ns, sum(cost_usd) AS cost_usd",
        # Every tool call that began before this moment is known.
        f"CASE WHEN {lost} OR bool_or(root_span_id IS NULL) THEN 0 ELSE min(CASE WHEN "
        f"({unfinished}) OR NOT tools_complete THEN first_ns ELSE {2**63 - 1} END) END AS known_ns",
        "CASE WHEN count(steps) = count(*) THEN CAST(sum(steps) AS BIGINT) END AS steps",
        " || ".join(
            f"CASE WHEN {is_so} THEN '{word} ' ELSE '' END" for word, is_so in missing.items()
        )
        + " AS unseen",
    ]
    summed = f"SELECT group_key, {', '.join(columns)} FROM {source} GROUP BY group_key"
    of_the_last = ", ".join(f"m.{name}" for name in _OF_THE_LAST.split())
    return f"SELECT g.*, {of_the_last} FROM ({summed}) g JOIN {members} m ON m.run_id = last_id"
