"""Defines the assertions on signs that a run went wrong, whatever it answered."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Iterator

from pydantic import field_validator

from crewtrace.conventions import GUARD_RULES
from crewtrace.rules import missing_data, names
from crewtrace.rules.assertions.base import Assertion, Check, Finding, LiveParts, RepeatBan
from crewtrace.rules.assertions.measured import Figure, Measured, crossing
from crewtrace.rules.assertions.messages import call_text
from crewtrace.rules.content import withheld
from crewtrace.rules.fields import Count
from crewtrace.rules.plan import Row, Runs
from crewtrace.rules.quantity import Band, Bounds
from crewtrace.rules.scope import Scope
from crewtrace.store.selection import LIVENESS
from crewtrace.store.sql_text import is_in, literal
from crewtrace.text import count, one_line, seconds

_NOT_BLOCKED = "coalesce(outcome, '') != 'blocked'"
ENDED_EARLY = {
    "length": "was cut at the token limit",
    "content_filter": "was filtered by the provider",
}


class Completes(Assertion):
    """The run ended without an error. A dead or stuck run does not complete.

    A run that is still going is undecided.

    With a scope, the last attempt of each task or agent decides. A tool that fails does not fail
    the run: see `tool_errors`.

    ```yaml
    completes: true
    ```
    """

    family = "health"
    completes: bool

    @property
    def needs_turn_search(self) -> bool:
        return self.completes

    def compile(self, scope: Scope) -> Check:
        if scope.is_whole_run:
            # Only the top span can tell a killed run from one that ended and lost other spans.
            incomplete = f"SELECT run_id FROM {scope.plan.runs} WHERE status = 'incomplete'"
            tops = f"(SELECT * FROM {scope.tops} WHERE run_id IN ({incomplete}))"
            top = scope.plan.tally(tops, "min(status)", "NULL")
            if scope.plan.is_grouped:  # the runs that ended well may not be all
                has_gap = missing_data.any_of(missing_data.OF_GROUPS.values())
                top = f"CASE WHEN NOT ({top} = 'ok' AND {has_gap}) THEN {top} END"
            ending = f"CASE WHEN r.status = 'incomplete' THEN {top} ELSE r.status END"
        else:
            newest = f"PARTITION BY {scope.plan.turn_id}, subject"
            newest += " ORDER BY start_ns DESC, end_ns DESC NULLS FIRST"
            lasts = f"(SELECT * FROM {scope.tops} QUALIFY row_number() OVER ({newest}) = 1)"
            worst = "arg_min(status, list_position(['incomplete', 'error', 'ok'], status))"
            last = scope.plan.tally(lasts, worst, "NULL")
            # In an incomplete run, what ended may yet run again.
            is_final = f"{last} = 'incomplete' OR NOT ({missing_data.UNFINISHED.present})"
            ending = f"CASE WHEN {is_final} THEN {last} END"
        beating = (
            f"(SELECT run_id, current_step, first_ns, end_ns, progress_ns, {LIVENESS} AS liveness"
            f" FROM {scope.plan.kickoffs()} WHERE dead_ns IS NOT NULL)"
        )
        # A stuck run may yet complete, so it does not show that a run fails.
        halted = is_in("liveness", ["dead", "stuck"] if self.completes else ["dead"])
        is_going = f"{scope.plan.count(beating)} > 0 AND {scope.plan.count(beating, halted)} = 0"
        going = missing_data.MissingData(is_going, missing_data.STILL_GOING)
        status = scope.plan.column(
            f"CASE WHEN {is_going} THEN nullif({ending}, 'incomplete') ELSE {ending} END"
        )

        def explain(runs: Runs) -> Iterator[Finding]:
            columns = "status, error, start_ns, kind IN ('llm', 'tool') AS is_call, lineage"
            stopped = runs.grouped(scope.spans("status IN ('error', 'incomplete')"), columns)
            query = f"SELECT * FROM {beating} WHERE {halted} AND {runs.membership}"
            halts = {run["run_id"]: run for run in runs.db.dicts(query)}
            for run in runs.rows(status, "error"):
                spans = [span for span in stopped[run["run_id"]] if span["status"] == run[status]]
                last_span = max(spans, key=_latest_and_deepest, default={})
                if run[status] == "ok":
                    message = "it completed; expected it to fail"
                elif run[status] == "error":
                    reason = run["error"] if scope.is_whole_run else None
                    reason = reason or last_span.get("error") or "no reason was recorded"
                    message = f"it failed: {one_line(reason, 200)}"
                elif run["run_id"] in halts:
                    message = _why_halted(halts[run["run_id"]])
                else:
                    message = "it never ended: it was killed, or is still going"
                yield Finding(run["run_id"], last_span.get("span_id"), message)

        holds = f"({status} = 'ok') = {literal(self.completes)}"
        gaps = [going, *missing_data.OF_RUN, scope.without_top]
        return Check(holds, missing_data.first_message(gaps), explain)


def _why_halted(run: Row) -> str:
    if run["liveness"] == "stuck":
        idle = seconds((run["end_ns"] - run["progress_ns"]) / 1e9)
        return f"it never ended: it is stuck, with no progress for {idle} in {run['current_step']}"
    lasted = seconds((run["end_ns"] - run["first_ns"]) / 1e9)
    return f"it never ended: it is dead, last heard from after {lasted} in {run['current_step']}"


class ToolErrors(Measured):
    """Tool calls that failed: the tool raised, its arguments were bad, or it does not exist.

    A blocked call is not an error.

    ```yaml
    tool_errors: 0
    ```
    """

    family = "health"
    sentence = "{} tool call(s) failed"
    only_grows = True
    tool_errors: Count

    @classmethod
    def figure(cls, scope: Scope) -> Figure:
        unended = scope.with_unended_call
        failed = scope.spans("kind = 'tool' AND outcome = 'error'")

        def locate(runs: Runs, limit: float) -> Iterator[Finding]:
            by_run = runs.grouped(failed, "subject, arguments, error AS reason")
            # Results are slow to read, and needed only where another tool recorded no error.
            if any(calls[int(limit)]["reason"] is None for calls in by_run.values()):
                columns = "subject, arguments, coalesce(error, output) AS reason"
                by_run = runs.grouped(failed, columns)
            for run_id, calls in by_run.items():
                call = calls[int(limit)]
                reason = f": {one_line(call['reason'], 120)}" if call["reason"] else ""
                yield Finding(run_id, call["span_id"], f"{call_text(call)} failed{reason}")

        known = scope.count_calls("outcome = 'error'")
        return Figure(known, (*missing_data.OF_TOOLS, unended), locate)


class IncompleteAnswers(Measured):
    """Replies that the provider cut at its token limit, or filtered. The crew goes on with them.

    ```yaml
    incomplete_answers: 0
    ```
    """

    family = "health"
    sentence = "got {} incomplete answer(s)"
    incomplete_answers: Count

    @classmethod
    def figure(cls, scope: Scope) -> Figure:
        cut = scope.spans(is_in("finish_reason", ENDED_EARLY))
        unsaid = scope.spans("kind = 'llm' AND status != 'error' AND finish_reason IS NULL")
        no_reason = missing_data.MissingData(
            f"{scope.plan.count(unsaid)} > 0", missing_data.NO_FINISH_REASON
        )

        def locate(runs: Runs, limit: float) -> Iterator[Finding]:
            for run_id, calls in runs.grouped(cut, "subject, finish_reason").items():
                call = calls[int(limit)]
                model, happened = one_line(call["subject"]), ENDED_EARLY[call["finish_reason"]]
                yield Finding(run_id, call["span_id"], f"An answer of {model} {happened}")

        return Figure(scope.plan.count(cut), (*missing_data.OF_MODELS, no_reason), locate)


class IdenticalCalls(Measured):
    """The most times that one tool was called with the same parsed arguments, anywhere in the run.

    `at most 1` forbids any repeat. Cached and failed calls count; blocked ones do not.

    ```yaml
    identical_calls: at most 2
    ```
    """

    family = "health"
    sentence = "made the same call {} time(s)"
    identical_calls: Count

    @field_validator("identical_calls")
    @classmethod
    def _allows_one(cls, limits: Bounds | Band) -> Bounds | Band:
        if isinstance(limits, Bounds) and limits.high < 1:
            raise ValueError("this counts the first call too. To forbid repeats, write `at most 1`")
        return limits

    @classmethod
    def figure(cls, scope: Scope) -> Figure:
        tool = _one_spelling(scope)
        if scope.vocabulary.aliases():
            tool = f"({tool} || coalesce(alias, ''))"
        calls = f"{scope.tool_calls} WHERE {_NOT_BLOCKED}"

        groups = (
            f"SELECT run_id, {tool} AS tool, arguments_digest, count(*) AS n "
            f"FROM {calls} GROUP BY run_id, tool, arguments_digest"
        )
        by_tool = (
            f"(SELECT run_id, max(CASE WHEN arguments_digest IS NULL THEN 0 ELSE n END) AS alike, "
            "sum(CASE WHEN arguments_digest IS NULL THEN n ELSE 0 END) AS unread "
            f"FROM ({groups}) GROUP BY run_id, tool)"
        )

        def locate(runs: Runs, limit: float) -> Iterator[Finding]:
            alike = f"PARTITION BY run_id, {tool}, arguments_digest"
            numbered = (
                f"(SELECT *, count(*) OVER ({alike}) AS n, "
                f"row_number() OVER ({alike} ORDER BY start_ns, span_id) AS nth "
                f"FROM {calls} AND arguments_digest IS NOT NULL AND {runs.membership})"
            )
            too_many = runs.grouped(numbered, "subject, arguments, n", f"nth = {int(limit) + 1}")
            for run_id, found in too_many.items():
                call = max(found, key=lambda row: row["n"])
                yield Finding(run_id, call["span_id"], f"The call was {call_text(call)}")

        known = scope.plan.tally(by_tool, "max(greatest(alike, 1))")
        # A call whose arguments cannot be read may be the same as any other of its tool.
        at_most = scope.plan.tally(by_tool, "max(alike + unread)")
        return Figure(known, missing_data.OF_TOOLS, locate, at_most, _why_unread(scope))

    def live_parts(self) -> LiveParts:
        if self._limit == math.inf:
            return super().live_parts()
        upper, afterwards = self._upper_limit_alone()
        return LiveParts(RepeatBan(upper.compile, self._limit), afterwards=afterwards)

    def add_notes(self, scope: Scope, rule_name: str) -> None:
        """Count the repeats that the guard blocked, which do not break the rule."""
        blocked = scope.spans("kind = 'tool' AND outcome = 'blocked'")
        marked = f"SELECT attributes FROM {blocked} WHERE contains(attributes, '{GUARD_RULES}')"
        rules = (json.loads(text).get(GUARD_RULES) for (text,) in scope.plan.db.rows(marked))
        if found := sum(isinstance(each, list) and rule_name in each for each in rules):
            calls = count(found, "call")
            note = f"the guard blocked {calls} under this rule; none counts as a repeat"
            scope.name_check.notes[note] = note


class Delegations(Measured):
    """Times that an agent handed work or a question to another. Blocked attempts do not count.

    ```yaml
    delegations: at most 3
    ```
    """

    family = "health"
    sentence = "delegated {} time(s)"
    only_grows = True
    delegations: Count

    @classmethod
    def figure(cls, scope: Scope) -> Figure:
        delegated = f"delegation AND {_NOT_BLOCKED}"
        known = scope.count_calls(delegated)
        return Figure(known, missing_data.OF_TOOLS, crossing(scope.spans(delegated)))


class Retries(Measured):
    """Times that an agent started its task again, after an error or a guardrail's rejection.

    ```yaml
    retries: at most 1
    ```
    """

    family = "health"
    sentence = "retried {} time(s)"
    only_grows = True
    retries: Count

    @classmethod
    def figure(cls, scope: Scope) -> Figure:
        scope.needs.update(("task", "agent"))
        retried = scope.spans("retry")
        return Figure(
            scope.plan.count(retried),
            (*missing_data.OF_RUN, missing_data.NO_STEPS),
            crossing(retried),
        )


def _why_unread(scope: Scope) -> str:
    """Give SQL for why a run's calls cannot all be told apart. Only a doubt evaluates it."""
    unread = f"kind = 'tool' AND arguments_digest IS NULL AND {_NOT_BLOCKED}"
    reasons = {
        "arguments IS NULL": missing_data.UNRECORDED,
        withheld("arguments"): missing_data.REDACTED,
    }
    cases = "".join(
        f"WHEN r.run_id IN (SELECT run_id FROM {scope.spans(f'{unread} AND {is_so}')}) "
        f"THEN {literal(reason)} "
        for is_so, reason in reasons.items()
    )
    return f"'an argument of a call' || CASE {cases}ELSE {literal(missing_data.CUT)} END"


def _one_spelling(scope: Scope) -> str:
    """Give SQL for a tool's name, the same for `Policy Lookup` and `policy_lookup`."""
    spellings = defaultdict(list)
    for name in scope.vocabulary.used("tool"):
        spellings[names.normalise(name)].append(name)
    cases = "".join(
        f"WHEN {is_in('subject', several)} THEN {literal(name)} "
        for name, several in spellings.items()
        if len(several) > 1
    )
    return f"CASE {cases}ELSE subject END" if cases else "subject"


def _latest_and_deepest(span: Row) -> tuple[int, bool, int]:
    return span["start_ns"], span["is_call"], len(span["lineage"])
