"""The calls of one tool, each beside what the run's other calls say about it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from crewtrace.errors import CrewtraceError
from crewtrace.rules import gaps
from crewtrace.rules.assertions.values import Condition, Value, as_columns, every, field_conditions
from crewtrace.rules.content import Content
from crewtrace.rules.scope import SUCCEEDED, Scope
from crewtrace.store.sql_text import literal
from crewtrace.text import one_line

IS_BEFORE, IS_AFTER = "o.end_ns <= c.start_ns", "o.start_ns >= c.end_ns"
ENDED_BEFORE = f"o.{SUCCEEDED} AND {IS_BEFORE}"
_INPUTS = "inputs"
_CALL = """c.run_id, c.span_id, c.subject, c.start_ns, c.end_ns, c.outcome, c.arguments,
    c.arguments_digest"""


class Proof(NamedTuple):
    """Another call that surely satisfies a condition."""

    tool: str
    fits: str  # SQL about `o` alone
    # Each has `o` on one side and `c` on the other. On anything else, DuckDB 1.4 tries every pair.
    comparisons: Sequence[str]


class CallTable:
    """SQL here sees the call as `c`, and another as `o`. Beside others, it has its run as `r`."""

    def __init__(self, scope: Scope, tools: Sequence[str]) -> None:
        self.scope = scope
        self.tools = tools
        self._calls = self._calls_of(tools)
        if scope.judged_call:
            self._calls = scope.spans(f"{scope.judged_call} AND {scope.is_tool(tools)}")
        # By the rows that stand beside each call, and the condition on them: their aggregates.
        self._joins: dict[tuple[str, str], list[str]] = defaultdict(list)

    def arguments(self, fields: Mapping[str, Value]) -> list[Condition]:
        self.scope.check_arguments(fields, self.tools)
        return list(field_conditions(fields, Content.of_arguments("c"), "", self._came_from))

    def other(self, tools: Sequence[str], aggregate: str) -> str:
        """The aggregate over the run's other calls of these tools; NULL when there are none."""
        return self._beside(self._calls_of(tools), aggregate, *self._not_itself(tools))

    def exists(self, tools: Sequence[str], match: str) -> str:
        """Whether another call matches. One that is unrecorded might."""
        best = self.other(tools, f"max(coalesce(2 * CAST(({match}) AS INTEGER), 1))")
        certain = f"coalesce({best}, 0) = 0 AND NOT {gaps.any_of(gaps.OF_TOOLS)}"
        return f"CASE WHEN {best} = 2 THEN TRUE WHEN {certain} THEN FALSE END"

    def source(self, conditions: Sequence[Condition], among: str | None = None) -> str:
        """`among` narrows it to some runs before the joins, which a later filter would not."""
        calls = f"(SELECT * FROM {self._calls} WHERE {among})" if among else self._calls
        its_run = "TRUE" if self.scope.judged_call else "r.run_id = c.run_id"
        run = f" JOIN {self.scope.plan.runs} r ON {its_run}" if self._joins else ""
        return (
            "(SELECT c.run_id, c.span_id, c.start_ns, c.subject, c.arguments, c.outcome, "
            f"{as_columns(conditions)} FROM {calls} c{run}{''.join(self._joined(calls))})"
        )

    def drop_proven(self, proofs: Sequence[Proof], own: Sequence[Condition]) -> None:
        """Keeps only the calls that lack a proof or may break a condition of their own.

        Finding that most are fine is much quicker than telling why each is or is not.
        """
        is_result_read = any("c.output" in each.holds for each in own)
        calls = f"SELECT {_CALL}{', c.output, c.output_cut' * is_result_read} FROM {self._calls} c"
        in_question = [
            f"{calls} ANTI JOIN (SELECT * FROM {self._calls_of([tool])} o WHERE {fits}) o ON "
            + " AND ".join(["o.run_id = c.run_id", *self._not_itself([tool]), *comparisons])
            for tool, fits, comparisons in proofs
        ]
        if own:
            in_question.append(f"{calls} WHERE NOT coalesce({every(own)}, FALSE)")
        self._calls = self.scope.plan.table(" UNION ".join(in_question))

    def _not_itself(self, tools: Sequence[str]) -> list[str]:
        """No condition, not even TRUE, where the tools differ: see `Proof.comparisons`."""
        may_be_itself = self.scope.named(tools, "tool") & self.scope.named(self.tools, "tool")
        return ["o.span_id != c.span_id"] if may_be_itself else []

    def _calls_of(self, tools: Sequence[str]) -> str:
        return self.scope.spans(f"kind = 'tool' AND {self.scope.is_tool(tools)}")

    def _beside(self, others: str, aggregate: str, condition: str = "TRUE") -> str:
        aggregates = self._joins[others, condition]
        aggregates.append(aggregate)
        return f"j{list(self._joins).index((others, condition))}.found{len(aggregates) - 1}"

    def _joined(self, calls: str) -> Iterator[str]:
        for number, ((others, condition), aggregates) in enumerate(self._joins.items()):
            name = f"j{number}"
            found = ", ".join(f"{sql} AS found{n}" for n, sql in enumerate(aggregates))
            # One call needs no keys, and hashing them is most of the work.
            if self.scope.judged_call:
                yield (
                    f" CROSS JOIN (SELECT {found} FROM {calls} c, {others} o "
                    f"WHERE {condition}) {name}"
                )
            else:
                yield (
                    f" LEFT JOIN (SELECT c.run_id, c.span_id, {found} FROM {calls} c "
                    f"JOIN {others} o ON o.run_id = c.run_id WHERE {condition} GROUP BY 1, 2)"
                    f" {name} ON {name}.run_id = c.run_id AND {name}.span_id = c.span_id"
                )

    def _came_from(self, origins: Sequence[str], value: Content) -> str:
        answers = []
        for origin in origins:
            tool, path = self._split(origin)
            if tool.lower() == _INPUTS:
                inputs = Content.of_text("o.inputs", "o.inputs_cut")
                answers.append(
                    self._beside("stored_runs", f"bool_or({_gave(inputs, path, value)})")
                )
            else:
                gave = _gave(Content.of_result("o"), path, value)
                answers.append(self.exists([tool], f"{ENDED_BEFORE} AND {gave}"))
        found = " OR ".join(answers)
        return f"CASE WHEN NOT {value.lost} THEN {value.text} IS NOT NULL AND ({found}) END"

    def _split(self, origin: str) -> tuple[str, str]:
        """A tool's own name may have a dot in it."""
        dotted = [name for name in self.scope.vocabulary.used("tool") if "." in name]
        for name in sorted(dotted, key=len, reverse=True):
            if f"{origin}.".startswith(f"{name}."):
                return name, origin[len(name) + 1 :]
        tool, _, path = origin.partition(".")
        return tool, path


def _gave(source: Content, path: str, value: Content) -> str:
    """Whether the value stands in the source: at the path, or anywhere as a whole word."""
    wanted = value.comparable
    as_json = f"trim(CAST(to_json({wanted}) AS VARCHAR), '\"')"
    word = f"'(' || regexp_escape({wanted}) || '|' || regexp_escape({as_json}) || ')'"
    ends = literal(r"(\.0+)?($|[^\pL\pN_.]|\.($|\D))")
    if not path:
        begins = literal(r"(^|[^\pL\pN_.]|\D\.|\\[nt])")
        anywhere = f"regexp_matches({source.searchable}, {begins} || {word} || {ends})"
        return source.somewhere(f"{wanted} != '' AND {anywhere}")
    keys = path.split(".")
    if "" in keys:
        raise CrewtraceError(f"`from` has an empty step in '{one_line(path)}'. Write tool.field")
    steps = "".join(
        "[*]"
        if key == "*"
        else f"[{key}]"
        if key.isascii() and key.isdecimal()
        else '."' + key.replace('"', "").replace("\\", "\\\\") + '"'
        for key in keys
    )
    # The source may be a list of records, and the field a list of values.
    lists = (
        f"json_extract_string({source.json}, {literal(p)})"
        for p in (f"$[*]{steps}", f"${steps}[*]")
    )
    direct = f"json_extract_string({source.json}, {literal(f'${steps}')})"
    values = f"flatten([{direct if '*' in keys else f'[{direct}]'}, {', '.join(lists)}])"
    in_json = f"list_has_any({values}, [{wanted}, {wanted} || '.0', {value.text}])"
    label = f"'(^|\\W)' || regexp_escape({literal(keys[-1])}) || " + literal(
        r"""['"]?\s*[:=]\s*['"]?"""
    )
    in_text = f"regexp_matches({source.searchable}, {label} || {word} || {ends})"
    return source.somewhere(f"CASE WHEN {source.json} IS NULL THEN {in_text} ELSE {in_json} END")
