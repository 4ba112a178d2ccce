"""Defines the assertions on a run's branches, its final state, and the models that answered."""

from __future__ import annotations

import re
from collections.abc import Iterator
from operator import itemgetter
from typing import Annotated

from pydantic import Field

from crewtrace.rules import missing_data, names
from crewtrace.rules.assertions.base import Assertion, Check, Finding
from crewtrace.rules.assertions.combinators import all_hold
from crewtrace.rules.assertions.conditions import Condition, each_row
from crewtrace.rules.assertions.messages import names_text
from crewtrace.rules.assertions.values import PlainValue, field_conditions, field_paths
from crewtrace.rules.content import Content
from crewtrace.rules.derived_table import DerivedTable
from crewtrace.rules.fields import Names
from crewtrace.rules.missing_data import OF_MODELS, OF_RUN, MissingData
from crewtrace.rules.plan import Runs
from crewtrace.rules.scope import Scope, is_task_and_agent
from crewtrace.store.sql_text import is_in
from crewtrace.text import listing, one_line

_PLACES = "kind IN ('crew', 'flow', 'method', 'task', 'agent') AND status != 'skipped'"
_ROW = "run_id, span_id, start_ns, label"
_RELEASE = re.compile(r"[-@](\d{4}-?\d\d-?\d\d|\d{3,4}|latest)(-v\d+(:\d+)?)?$")


def _is_place(scope: Scope, patterns: Names) -> str:
    found = scope.named(patterns, "method", "label", "task", "agent", "crew")
    is_named = f"{is_in('subject', found)} OR {is_in('route', found)}"
    return f"coalesce({is_named} OR {is_task_and_agent(found)}, FALSE)"


class Visits(Assertion):
    """The run went through all of these: Flow methods, router labels, tasks, agents or crews.

    A skipped task was not visited.

    ```yaml
    when: {output: {contains: high risk}}
    visits: escalate
    ```
    """

    family = "path"
    visits: Names

    @property
    def stays_true(self) -> bool:
        return True

    def compile(self, scope: Scope) -> Check:
        return all_hold([self._visited(scope, pattern) for pattern in self.visits], scope)

    @staticmethod
    def _visited(scope: Scope, pattern: str) -> Check:
        places = scope.spans(_PLACES)
        times = scope.plan.count(places, _is_place(scope, (pattern,)))

        def explain(runs: Runs) -> Iterator[Finding]:
            columns = "subject, route, start_ns, length(lineage) AS depth"
            by_run = runs.grouped(places, columns, "kind IN ('method', 'task')")
            for run in runs.rows():
                way = sorted(by_run[run["run_id"]], key=itemgetter("start_ns", "depth"))
                stops = [" -> ".join(filter(None, (s["subject"], s["route"]))) for s in way]
                went = listing([one_line(stop) for stop in stops], 8) or "no method or task"
                turn = [stop for stop in way if stop["route"]] or way
                message = f"never visited {one_line(pattern)}. The run went through {went}"
                yield Finding(run["run_id"], turn[-1]["span_id"] if turn else None, message)

        holds = (
            f"CASE WHEN {times} > 0 THEN TRUE WHEN NOT {missing_data.any_of(OF_RUN)} THEN FALSE END"
        )
        return Check(holds, missing_data.first_message(OF_RUN), explain)


class NeverVisits(Assertion):
    """The run went through none of these.

    ```yaml
    never_visits: [manual_review, fallback_*]
    ```
    """

    family = "path"
    never_visits: Names

    @property
    def stays_false(self) -> bool:
        return True

    def compile(self, scope: Scope) -> Check:
        places = f"(SELECT *, 'visited ' AS label FROM {scope.spans(_PLACES)})"
        avoided = Condition(
            f"NOT {_is_place(scope, self.never_visits)}",
            one_line,
            "concat_ws(' -> ', subject, route)",
        )
        return each_row(
            scope,
            DerivedTable(places, f"{_ROW}, kind, name, subject, task, route"),
            [avoided],
            OF_RUN,
        )


class FlowState(Assertion):
    """Fields of the Flow's final state, as [values](#values).

    ```yaml
    state: {decision: approved, claim.amount: at most 5000}
    ```
    """

    family = "path"
    reads_each_turn = True
    state: Annotated[dict[str, PlainValue], Field(min_length=1)]

    def compile(self, scope: Scope) -> Check:
        states = (
            "(SELECT run_id, root_span_id AS span_id, start_ns, state, state_cut, "
            f"'state.' AS label FROM {scope.plan.kickoffs()})"
        )
        table = DerivedTable(states, f"{_ROW}, state, state_cut")
        state = Content.of_text(table, "state", "state_cut", scope.is_banning)
        scope.check_fields(field_paths(self.state), "state field", state)
        absent = f"{scope.plan.count(states, 'state IS NULL')} > 0"
        stateless = (
            "the run has no final state: it is not a Flow, has not ended, or its content was not "
            "recorded. Give the rule a `crew`, or leave CREWTRACE_CONTENT unset"
        )
        conditions = field_conditions(self.state, state)
        return each_row(scope, table, list(conditions), [MissingData(absent, stateless)])


class Models(Assertion):
    """Only these models answered. A name covers its dated releases, with any provider prefix.

    ```yaml
    models: [gpt-4o-mini, claude-sonnet-*]
    ```
    """

    family = "path"
    models: Names

    def compile(self, scope: Scope) -> Check:
        allowed = {model for model in scope.vocabulary.used("model") if self._allows(model)}
        calls = scope.spans("kind = 'llm' AND status != 'error'")
        firsts = "PARTITION BY run_id, model ORDER BY start_ns, span_id"
        answers = f"(SELECT *, '' AS label FROM {calls} QUALIFY row_number() OVER ({firsts}) = 1)"
        unnamed = MissingData(
            f"{scope.plan.count(answers, 'model IS NULL')} > 0",
            "a model call does not name its model. Record gen_ai.request.model",
        )
        is_allowed = Condition(
            f"CASE WHEN model IS NOT NULL THEN {is_in('model', allowed)} END",
            lambda model: f"{one_line(model)} answered; expected {names_text(self.models)}",
            "model",
        )
        table = DerivedTable(answers, f"{_ROW}, model")
        return each_row(scope, table, [is_allowed], (*OF_MODELS, unnamed))

    def _allows(self, model: str) -> bool:
        bare = model.rpartition("/")[2]
        spellings = (model, bare, _RELEASE.sub("", bare))
        return any(
            names.matches(pattern, spelling)
            for listed in self.models
            for pattern in (listed, listed if listed.endswith("/*") else listed.rpartition("/")[2])
            for spelling in spellings
        )
