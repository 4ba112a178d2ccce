"""Defines the assertions for what no other can say: a query, a function, `any` and `not`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any

import duckdb
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from crewtrace.errors import CrewtraceError
from crewtrace.rules import missing_data, user_code
from crewtrace.rules.assertions.base import Assertion, Check, EitherBan, Finding, LiveParts
from crewtrace.rules.assertions.combinators import any_holds, compile_all
from crewtrace.rules.assertions.messages import value_text
from crewtrace.rules.assertions.python_checks import by_function
from crewtrace.rules.assertions.registry import Assertions
from crewtrace.rules.content import CUT, redacted, withheld
from crewtrace.rules.fields import Text, as_list
from crewtrace.rules.missing_data import MissingData
from crewtrace.rules.plan import Runs, scratch_name
from crewtrace.rules.scope import Scope
from crewtrace.store.protocol import ViewFilter
from crewtrace.text import one_line
from crewtrace.yaml_file import normalise_key

MOST_SECONDS = 60
MOST_ROWS = 1_000_000
# Other table functions read files, change settings, or run a query that is given as text.
_TABLE_FUNCTIONS = ("generate_series", "json_each", "json_tree", "range", "unnest")


def _one_select(query: str) -> str:
    try:
        statements = duckdb.extract_statements(query)
    except duckdb.Error as error:
        raise ValueError(f"not valid SQL: {one_line(str(error), 200)}") from None
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise ValueError("`sql` takes one SELECT, which gives a row for each violation")
    [(tree,)] = duckdb.cursor().execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    try:
        json.loads(tree, object_hook=_only_harmless_tables)
    except RecursionError:
        raise ValueError("the query is nested too deep. Flatten it") from None
    return query.strip()


def _only_harmless_tables(node: dict[str, Any]) -> dict[str, Any]:
    if node.get("error"):
        raise ValueError("`sql` takes one SELECT, which gives a row for each violation")
    if node.get("type") == "TABLE_FUNCTION":
        name = str(node["function"].get("function_name"))
        if name.lower() not in _TABLE_FUNCTIONS:
            raise ValueError(
                f"the table function {one_line(name)} is disabled in rules. "
                f"A query reads the views, and {', '.join(_TABLE_FUNCTIONS)}"
            )
    return node


class Sql(Assertion):
    """A query over the [views](store.md) that gives one row for each violation.

    It needs a `run_id` column, and may have `span_id` and `message`. The views hold the selected
    runs, and the spans within the rule's scope. The query can only read, and cannot reach files or
    the network. A run with no row is undecided if it lacks data in a column that the query names.
    Its only table functions are `unnest`, `range`, `generate_series`, `json_each` and `json_tree`.
    It may take 60 seconds, and give 1,000,000 rows.

    ```yaml
    sql: SELECT run_id, span_id, tool FROM tool_calls WHERE duration_s > 30
    ```
    """

    family = "escape"
    sql: Annotated[Text, AfterValidator(_one_select)]

    def compile(self, scope: Scope) -> Check:
        db = scope.plan.db
        scope.need_every_kind()
        try:
            table, columns = self._violations(scope)
        except TimeoutError:
            raise CrewtraceError(
                f"the query took over {MOST_SECONDS} seconds. Simplify it, or check fewer runs"
            ) from None
        except duckdb.Error as error:
            raise CrewtraceError(f"the query failed: {one_line(str(error), 400)}") from None
        if db.rows(f"SELECT count(*) FROM {table}")[0][0] > MOST_ROWS:
            raise CrewtraceError(f"the query gave over {MOST_ROWS:,} rows. Select only violations")
        if "run_id" not in map(str.lower, columns):
            raise CrewtraceError(
                "the query has no run_id column. Select the runs that break the rule"
            )
        known = f"SELECT run_id FROM {scope.plan.members.runs}"
        if db.rows(
            f"SELECT 1 FROM {table} WHERE coalesce(run_id::VARCHAR NOT IN ({known}), TRUE) LIMIT 1"
        ):
            raise CrewtraceError("the query gave a run_id that is not one of the selected runs")

        ids = "run_id::VARCHAR AS run_id, run_id::VARCHAR AS own_id"
        rows = scope.plan.regrouped(f"(SELECT {ids}, to_json({table}) AS whole FROM {table})")

        def explain(runs: Runs) -> Iterator[Finding]:
            for own_id, text in db.rows(
                f"SELECT own_id, whole FROM {rows} WHERE {runs.membership}"
            ):
                row = {key.lower(): value for key, value in json.loads(text).items()}
                _, span_id = row.pop("run_id"), row.pop("span_id", None)
                found = ", ".join(f"{key}={value_text(value)}" for key, value in row.items())
                message = row.get("message") or f"the query found {found or 'this run'}"
                yield Finding(own_id, span_id and str(span_id), one_line(str(message), 300))

        missing = list(self._missing_data(scope))
        found, unsure = scope.plan.count(rows), missing_data.any_of(missing)
        holds = f"CASE WHEN {found} > 0 THEN FALSE WHEN NOT {unsure} THEN TRUE END"
        return Check(holds, missing_data.first_message(missing), explain)

    def _violations(self, scope: Scope) -> tuple[str, list[str]]:
        own_id = "regexp_extract(span_id, '[^/]*$')" if scope.plan.is_grouped else "span_id"
        within = f"span_id IN (SELECT {own_id} FROM {scope.spans()})"
        runs = scope.plan.members.membership
        spans = runs + ("" if scope.is_whole_run else f" AND {within}")
        table, views = scratch_name(), ViewFilter(runs, spans)
        return table, scope.plan.db.user_table(table, self.sql, views, MOST_ROWS + 1, MOST_SECONDS)

    def _missing_data(self, scope: Scope) -> Iterator[MissingData]:
        def names(words: str) -> bool:
            return bool(re.search(rf"\b({words})\b", self.sql, re.IGNORECASE))

        runs = scope.plan.kickoffs()
        calls, models = scope.tool_calls, scope.spans("kind = 'llm'")
        # For each name in a query: what it is, where it is stored, and when it ought to be there.
        content = {
            "arguments": ("a tool's argument", calls, "arguments", "TRUE"),
            "result": ("a tool's result", calls, "output", "outcome = 'ok'"),
            "output": ("the output", runs, "output", "status = 'ok'"),
            "inputs": ("an input", runs, "inputs", "TRUE"),
            "state": ("the state", runs, "state", "TRUE"),
            "(in|out)put_messages": ("a prompt", models, "input_messages", "TRUE"),
        }
        yield from missing_data.OF_RUN
        for words, (label, source, column, is_due) in content.items():
            if names(words):
                is_cut = f"contains({column}, {CUT})" if source == models else f"{column}_cut"
                reasons = {
                    missing_data.UNRECORDED: f"{column} IS NULL AND {is_due}",
                    missing_data.CUT: f"{is_cut} AND NOT {withheld(column)}",
                    missing_data.REDACTED: f"{is_cut} OR {redacted(column)}",
                }
                for reason, is_so in reasons.items():
                    yield MissingData(f"{scope.plan.count(source, is_so)} > 0", label + reason)
        if names("tool_calls|spans"):
            yield missing_data.TOOLS_UNSEEN
        if names("llm_calls|embedding_calls|spans"):
            yield missing_data.MODELS_UNSEEN
        if names(r"\w+_tokens|cost_usd"):
            yield missing_data.MAYBE_REPEATED
            yield MissingData("NOT r.usage_complete", missing_data.NO_USAGE)
        if names("duration_s|start_time|end_time"):
            yield missing_data.NO_TIMES
        if names("cost_usd"):
            yield MissingData("NOT r.cost_complete", missing_data.NO_PRICE)


def _function(value: object, info: ValidationInfo) -> user_code.Named:
    named = user_code.resolve(value, (info.context or {})["folder"])
    if not callable(named.target):
        raise ValueError(f"{one_line(named.reference)} is not a function")
    return named


class Python(Assertion):
    """A function of one run, named as `module:function` or `file.py:function`.

    It returns True, False, or text that says what is wrong. A failed `assert` fails the rule too,
    and any other exception leaves it undecided. See [Python rules](rules.md#python-rules).

    ```yaml
    python: checks.py:every_figure_has_a_source
    ```
    """

    family = "escape"
    python: Annotated[
        user_code.Named,
        PlainValidator(_function, json_schema_input_type=str),
        PlainSerializer(user_code.Named.fingerprint),
    ]

    @property
    def needs_turn_search(self) -> bool:
        return True

    def compile(self, scope: Scope) -> Check:
        return by_function(scope, self.python.reference, self.python.target)


def _alternatives(value: object) -> object:
    if isinstance(value, dict) and "each_call" not in map(normalise_key, value):
        return as_list([{key: each} for key, each in value.items()])
    return as_list(value)


class AnyOf(Assertion):
    """At least one of these holds. Inside `any` and `not`, `each_call` holds if no call was made.

    ```yaml
    any:
      - calls: policy_lookup
      - output: {contains: no such policy}
    ```
    """

    family = "escape"
    any: Annotated[
        tuple[Assertions, ...], BeforeValidator(_alternatives, json_schema_input_type=Any)
    ]

    def compile(self, scope: Scope) -> Check:
        return any_holds([compile_all(alternative, scope) for alternative in self.any])

    @property
    def stays_true(self) -> bool:
        return all(each.stays_true for alternative in self.any for each in alternative)

    def live_parts(self) -> LiveParts:
        parts = [[each.live_parts() for each in alternative] for alternative in self.any]
        bans = [[each.ban for each in own if each.ban] for own in parts]
        if not all(bans):  # an alternative with no ban may yet make up for any call
            return super().live_parts()
        is_whole = all(each.ban and not each.afterwards for own in parts for each in own)
        return LiveParts(EitherBan(bans), afterwards=[] if is_whole else ["part of any"])


class Not(Assertion):
    """These do not all hold. What is undecided stays undecided.

    ```yaml
    not: {output: {matches: '(?i)as an ai'}}
    ```
    """

    family = "escape"
    negated: Assertions = Field(alias="not")
    _wording: str = ""

    @model_validator(mode="wrap")
    @classmethod
    def _keep_wording(cls, value: Any, validate: Any) -> Any:
        model = validate(value)
        model._wording = json.dumps(value["not"], ensure_ascii=False, default=str).replace('"', "")
        return model

    @property
    def stays_true(self) -> bool:
        return all(each.stays_false for each in self.negated)

    @property
    def needs_turn_search(self) -> bool:
        return all(each.stays_true or each.reads_each_turn for each in self.negated)

    def compile(self, scope: Scope) -> Check:
        with scope.negated():
            check = compile_all(self.negated, scope)
        message = f"this holds, but must not: {one_line(self._wording, 200)}"
        return Check(
            f"NOT ({check.holds})",
            check.doubt,
            lambda runs: [Finding(run["run_id"], None, message) for run in runs.rows()],
        )
