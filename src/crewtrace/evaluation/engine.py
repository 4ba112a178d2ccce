"""Compiles rules to SQL over a plan's runs, and reads back what that SQL found."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import duckdb

from crewtrace.errors import CrewtraceError
from crewtrace.evaluation.failing_spans import with_own_spans
from crewtrace.model.results import Violation
from crewtrace.rules import groups, missing_data
from crewtrace.rules.assertions.base import Check, Finding, Relative
from crewtrace.rules.assertions.combinators import all_hold, compile_when
from crewtrace.rules.assertions.turns import blaming_its_turn
from crewtrace.rules.plan import Plan, Row, Runs
from crewtrace.rules.rule import Rule
from crewtrace.rules.scope import NameCheck, Scope
from crewtrace.rules.vocabulary import Noun, Vocabulary
from crewtrace.store.sql_text import is_among, literal, words_in
from crewtrace.text import one_line, printable

HELD, BROKEN, UNKNOWN = 1, 2, 3  # and NULL for a run that the rule does not apply to
_STATES = (HELD, BROKEN, UNKNOWN)
_PARTS: tuple[Noun, ...] = ("crew", "task", "agent")


@dataclass(frozen=True)
class Compiled:
    rule: Rule
    state: str  # the column that holds HELD, BROKEN or UNKNOWN
    check: Check
    relatives: Sequence[Relative]
    name_check: NameCheck


@dataclass
class Counts:
    """One rule's runs, counted by result."""

    applied: int = 0
    violated: int = 0
    undecided: int = 0
    # If some case has several runs: the number of cases by (runs it applied to, runs that passed).
    cases: Counter[tuple[int, int]] = field(default_factory=Counter)

    @property
    def held(self) -> int:
        return self.applied - self.violated - self.undecided


def whole_run(plan: Plan, vocabulary: Vocabulary) -> Scope:
    return Scope(plan, vocabulary, NameCheck(()), {})


def compile_rule(rule: Rule, plan: Plan, vocabulary: Vocabulary) -> Compiled:
    """Add the rule's columns to the plan."""
    try:
        return _compile(rule, plan, vocabulary)
    except CrewtraceError as error:
        raise CrewtraceError(f"{rule.place}: in '{one_line(rule.name, 50)}': {error}") from None


def _compile(rule: Rule, plan: Plan, vocabulary: Vocabulary) -> Compiled:
    settings = rule.settings
    name_check = NameCheck(settings.intended)
    parts = {noun: patterns for noun in _PARTS if (patterns := getattr(settings, noun))}
    scope = Scope(plan, vocabulary, name_check, parts)
    scope.trigger = scope.applies
    if settings.metadata:
        scope.trigger = f"{scope.has_metadata(settings.metadata)} AND {scope.trigger}"
    if (sample := rule.sample) < 1:
        # Ids end at random, so every check picks the same runs.
        last = f"{math.ceil(sample * 16**6) - 1:06x}"
        scope.trigger = f"right(r.run_id, 6) <= '{last}' AND {scope.trigger}"
        name_check.notes["sample"] = f"it judges a sample of {sample * 100:g}% of the {plan.per}s"
    is_its_case = "TRUE"
    if rule.case is not None:
        is_its_case = f"coalesce(r.case_id = {literal(rule.case)}, FALSE)"
        scope.trigger = f"{is_its_case} AND {scope.trigger}"
    doubt = missing_data.first_message(missing_data.OF_TOOLS)
    if settings.when:
        when = compile_when(settings.when, scope)
        scope.trigger = f"{scope.trigger} AND {when.holds} AND ({when.applies})"
        doubt = f"CASE WHEN ({when.holds}) IS NULL THEN {when.doubt} ELSE {doubt} END"
    checks = [assertion.compile(scope) for assertion in rule.assertions]
    if plan.per == "session":
        checks = [
            blaming_its_turn(assertion, check, scope) if assertion.needs_turn_search else check
            for assertion, check in zip(rule.assertions, checks, strict=True)
        ]
    check = all_hold(checks, scope)
    for assertion in rule.assertions:
        assertion.add_notes(scope, rule.name)
    # Other keys beside `each_call` wait for its trigger too.
    applies = " AND ".join([scope.trigger, *(f"({c.applies})" for c in checks)])
    state, doubt = _state(check.holds, applies, plan), f"coalesce({check.doubt}, {doubt})"
    # With such spans missing, even a failure or a scope that matches nothing may be false.
    if unseen := missing_data.unseen(scope.needs & plan.unseen_kinds):
        may_be_unseen = f"{is_its_case} AND {missing_data.any_of(unseen)}"
        state = f"CASE WHEN {may_be_unseen} THEN {UNKNOWN} ELSE {state} END"
        doubt = missing_data.first_message(unseen, doubt)
    if gaps := [gap for word, gap in missing_data.OF_GROUPS.items() if word in plan.unseen_kinds]:
        doubt = missing_data.first_message(gaps, doubt)
        if not all(assertion.stays_true for assertion in rule.assertions):
            held = f"{plan.column(state)} = {HELD} AND {missing_data.any_of(gaps)}"
            state = f"CASE WHEN {held} THEN {UNKNOWN} ELSE {plan.column(state)} END"
    state, doubt = plan.column(state), plan.later(doubt)
    relatives = [each.relative for each in checks if each.relative]
    return Compiled(rule, state, replace(check, doubt=doubt), relatives, name_check)


class Executed:
    """A plan that has been run, after all its rules were compiled."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        try:
            self.runs = plan.execute()
        except (duckdb.OutOfMemoryException, duckdb.ParserException, duckdb.BinderException) as e:
            raise CrewtraceError(
                f"the rules cannot be checked together: {one_line(str(e), 200)}. "
                "Check fewer rules or runs at a time."
            ) from None

    def counts(self, rules: Sequence[Compiled]) -> list[Counts]:
        """Count the rules together, as most runs fare alike and are counted once for all."""
        if not rules:
            return []
        [(repeats,)] = self.plan.db.rows(
            f"SELECT count(case_id) > count(DISTINCT case_id) FROM {self.runs.table}"
        )
        states = list(dict.fromkeys(each.state for each in rules))
        alike = (
            f"SELECT {'case_id' if repeats else 'NULL'} AS repeated, {', '.join(states)}, "
            f"count(*) AS n FROM {self.runs.table} GROUP BY ALL"
        )
        sums = ", ".join(
            f"sum(CASE WHEN {state} = {value} THEN n ELSE 0 END) AS {state}is{value}"
            for state in states
            for value in _STATES
        )
        by_case = f"SELECT repeated IS NOT NULL AS is_case, {sums} FROM ({alike}) GROUP BY repeated"
        shapes = self.plan.db.dicts(f"SELECT *, count(*) AS cases FROM ({by_case}) GROUP BY ALL")
        return [_counts(shapes, each.state) for each in rules]

    def violations(self, rules: Sequence[Compiled]) -> list[list[Violation]]:
        """Explain the rules together, because finding the spans that they point at takes a scan."""
        if not rules:
            return []
        runs = self.runs.where(f"{BROKEN} IN ({', '.join(each.state for each in rules)})")
        runs = with_own_spans(runs, self.plan)
        findings = [
            list(each.check.explain(replace(runs, condition=f"{each.state} = {BROKEN}")))
            for each in rules
        ]
        return self._located(runs, findings)

    def doubts(self, compiled: Compiled) -> list[Violation]:
        runs = self.runs.where(f"{compiled.state} = {UNKNOWN}")
        rows = runs.rows(f"{compiled.check.doubt} AS doubt")
        findings = (Finding(row["run_id"], None, printable(row["doubt"])) for row in rows)
        return self._located(runs, [list(findings)])[0]

    def located(self, findings: Iterable[Finding]) -> list[Violation]:
        """Give each finding its task, agent and step, and put the oldest run first."""
        return self._located(self.runs, [list(findings)])[0]

    def _located(self, runs: Runs, lists: Sequence[Sequence[Finding]]) -> list[list[Violation]]:
        """Name the stored run of each finding, which in a group is that of its span."""
        stored = self.plan.members
        lists = [[_in_member(each) for each in own] for own in lists]
        if self.plan.is_grouped:
            at_fault = is_among({each.run_id for own in lists for each in own})
            runs = replace(runs, table=stored.runs, condition=at_fault)
        by_id = {row["run_id"]: row for row in runs.rows("trace_id", "root_span_id", "case_id")}
        age = {run_id: n for n, run_id in enumerate(by_id)}
        span_ids = " ".join({each.span_id for own in lists for each in own if each.span_id})
        among = f"span_id IN (SELECT unnest(string_split({literal(span_ids)}, ' ')))"
        spans = runs.rows_in(stored.spans(among), "task, agent, step") if span_ids else []
        places = {(span["run_id"], span["span_id"]): span for span in spans}
        return [
            [
                _violation(each, by_id[each.run_id], places.get((each.run_id, each.span_id), {}))
                for each in sorted(dict.fromkeys(own), key=lambda each: age[each.run_id])
            ]
            for own in lists
        ]


def _in_member(finding: Finding) -> Finding:
    return Finding(*groups.in_member(finding.run_id, finding.span_id), finding.message)


def _state(holds: str, applies: str, plan: Plan) -> str:
    """Build the state's SQL. The database plans a column again wherever it is named."""
    if words_in(applies) <= {"TRUE", "AND", "OR"}:
        decided = f"WHEN {holds} THEN {HELD} WHEN NOT ({holds}) THEN {BROKEN}"
        return f"CASE {decided} ELSE {UNKNOWN} END"
    applies = plan.column(applies)
    return (
        f"CASE WHEN {holds} THEN CASE WHEN {applies} THEN {HELD} END "
        f"WHEN {applies} AND NOT ({holds}) THEN {BROKEN} "
        f"WHEN coalesce({applies}, TRUE) THEN {UNKNOWN} END"
    )


def _counts(shapes: Iterable[Row], state: str) -> Counts:
    counts = Counts()
    for shape in shapes:
        passed, violated, undecided = (shape[f"{state}is{value}"] for value in _STATES)
        applied, cases = passed + violated + undecided, shape["cases"]
        counts.applied += applied * cases
        counts.violated += violated * cases
        counts.undecided += undecided * cases
        if applied and shape["is_case"]:
            counts.cases[applied, passed] += cases
    return counts


def _violation(finding: Finding, run: Row, place: Row) -> Violation:
    return Violation(
        run_id=finding.run_id,
        trace_id=run["trace_id"],
        span_id=finding.span_id or run["root_span_id"],
        case=run["case_id"],
        message=finding.message,
        task=place.get("task"),
        agent=place.get("agent"),
        step=place.get("step"),
    )
