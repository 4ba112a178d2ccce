"""Profiles a crew: how it was declared, and how it went about each case. It reads no content."""

from __future__ import annotations

import glob
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt, model_validator

from crewtrace.rules.plan import Plan

Definition = dict[str, Any]  # see docs/spans.md
Spender = Literal["task", "agent", "tool"]
_PLACEHOLDER = re.compile(r"\{[A-Za-z_][\w-]*\}")


class CaseProfile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    definitions: tuple[NonNegativeInt, ...] = ()  # places in Profile.definitions
    models: tuple[str, ...] = ()  # the versions that answered
    tokens: dict[Spender, dict[str, NonNegativeInt]] | None = None  # a run's mean, if known
    sequences: tuple[tuple[str, ...], ...] = ()  # each order of tools that some run took


class Profile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    definitions: tuple[Definition, ...] = ()
    cases: dict[str, CaseProfile] = {}  # runs with no case are under ""

    @model_validator(mode="after")
    def _definitions_exist(self) -> Profile:
        for name, case in self.cases.items():
            if any(place >= len(self.definitions) for place in case.definitions):
                raise ValueError(f"case '{name}' refers to a definition that is not there")
        return self

    @property
    def usual_roles(self) -> set[str]:
        """The agents that most cases declare. A role that is made from an input is not one."""
        declared = [each.get("agents") for each in self.definitions]
        roles = [{*agents} if isinstance(agents, dict) else set() for agents in declared]
        cases = Counter(
            role
            for case in self.cases.values()
            for role in {role for place in case.definitions for role in roles[place]}
        )
        return {role for role, own in cases.items() if 2 * own > len(self.cases)}

    def with_tools_renamed(self, names: Mapping[str, str]) -> Profile:
        def renamed(case: CaseProfile) -> CaseProfile:
            tokens = case.tokens and dict(case.tokens)
            if tokens and "tool" in tokens:
                tokens["tool"] = {names.get(tool, tool): n for tool, n in tokens["tool"].items()}
            sequences = tuple(tuple(names.get(t, t) for t in each) for each in case.sequences)
            return case.model_copy(update={"tokens": tokens, "sequences": sequences})

        return self.model_copy(update={"cases": {n: renamed(c) for n, c in self.cases.items()}})

    def only(self, cases: Collection[str]) -> Profile:
        kept = {name: case for name, case in self.cases.items() if name in cases}
        return self.model_copy(update={"cases": kept})


def of(plan: Plan) -> Profile:
    runs = f"(SELECT *, coalesce(case_id, '') AS case_name FROM {plan.runs})"
    definitions, places = _definitions(plan, runs)
    models, tokens, sequences = _models(plan, runs), _tokens(plan, runs), _sequences(plan, runs)
    for name, spent in tokens.items():
        if "agent" in spent:
            spent["agent"] = _by_role(spent["agent"], [definitions[n] for n in places[name]])
    cases = {
        name: CaseProfile(
            definitions=tuple(sorted(places[name])),
            models=models.get(name, ()),
            tokens=tokens.get(name),
            sequences=sequences.get(name, ()),
        )
        for (name,) in plan.db.rows(f"SELECT DISTINCT case_name FROM {runs} ORDER BY 1")
    }
    return Profile(definitions=definitions, cases=cases)


def _definitions(plan: Plan, runs: str) -> tuple[tuple[Definition, ...], dict[str, set[int]]]:
    found: dict[str, int] = {}
    places: dict[str, set[int]] = defaultdict(set)
    for stored, cases in plan.db.rows(
        f"""SELECT definition, list(DISTINCT case_name)
        FROM {runs} JOIN stored_definitions ON digest = definition_digest
        GROUP BY definition ORDER BY min(case_name), definition"""
    ):
        for definition in json.loads(stored):
            if isinstance(definition, dict):
                place = found.setdefault(json.dumps(definition), len(found))
                for case in cases:
                    places[case].add(place)
    return tuple(map(json.loads, found)), places


def _models(plan: Plan, runs: str) -> dict[str, tuple[str, ...]]:
    # A failed call has only the name that was asked for, which would look like a new version.
    answered = plan.spans("kind = 'llm' AND status = 'ok' AND model IS NOT NULL")
    query = f"""SELECT case_name, list_sort(list(DISTINCT model))
        FROM {answered} JOIN {runs} USING (run_id) GROUP BY 1"""
    return dict(plan.db.rows(query))


def tool_sequences(plan: Plan) -> dict[str, tuple[str, ...]]:
    """Read the order of tools in each run whose tool calls are all known."""
    query = f"SELECT run_id, coalesce(tools, []) FROM {_with_tools(plan, plan.runs)}"
    return {run_id: tuple(tools) for run_id, tools in plan.db.rows(query)}


def _sequences(plan: Plan, runs: str) -> dict[str, tuple[tuple[str, ...], ...]]:
    distinct = "list_sort(list(DISTINCT coalesce(tools, [])))"
    query = f"SELECT case_name, {distinct} FROM {_with_tools(plan, runs)} GROUP BY 1"
    return dict(plan.db.rows(query))


def _with_tools(plan: Plan, runs: str) -> str:
    """Join runs to their tools in order. One step's calls start in any order, so go by name."""
    return f"""{runs} r LEFT JOIN (
            SELECT c.run_id, list(coalesce(c.subject, c.name)
                ORDER BY coalesce(s.start_ns, c.start_ns), c.subject) AS tools
            FROM {plan.spans("kind = 'tool'")} c LEFT JOIN {plan.spans("kind = 'step'")} s
                ON s.run_id = c.run_id AND s.span_id = c.parent_span_id
            GROUP BY 1) calls USING (run_id) WHERE tools_complete"""


def _tokens(plan: Plan, runs: str) -> dict[str, dict[Spender, dict[str, int]]]:
    """Read mean tokens by spender. Runs with missing usage would look cheap, and are left out."""
    known = f"(SELECT * FROM {runs} WHERE usage_complete AND llm_complete)"
    sizes = dict(plan.db.rows(f"SELECT case_name, count(*) FROM {known} GROUP BY 1"))
    billed = plan.spans("input_tokens IS NOT NULL OR output_tokens IS NOT NULL")
    total = "coalesce(input_tokens, 0) + coalesce(output_tokens, 0)"
    query = f"""
        WITH spent (run_id, spender, spender_name, tokens) AS (
            SELECT run_id, 'task', task, {total} FROM {billed}
            UNION ALL SELECT run_id, 'agent', agent, {total} FROM {billed}
            UNION ALL ({_tool_tokens(plan)}))
        SELECT case_name, spender, spender_name, sum(tokens) FROM spent JOIN {known} USING (run_id)
        WHERE spender_name IS NOT NULL GROUP BY ALL ORDER BY ALL"""
    tokens: dict[str, dict[Spender, dict[str, int]]] = {case: {} for case in sizes}
    for case, spender, name, spent in plan.db.rows(query):
        tokens[case].setdefault(spender, {})[name] = round(spent / sizes[case])
    return tokens


def _by_role(tokens: dict[str, int], definitions: Iterable[Definition]) -> dict[str, int]:
    """Add up tokens by declared role: `{topic} Analyst` is one agent, whatever was filled in."""
    agents = (each.get("agents") for each in definitions)
    roles = sorted({role for each in agents if isinstance(each, dict) for role in each})
    globs = {role: "*".join(map(glob.escape, _PLACEHOLDER.split(role))) for role in roles}
    totals: Counter[str] = Counter()
    for name, spent in tokens.items():
        fitting = [role for role in roles if fnmatchcase(name, globs[role])]
        closest = max(fitting, key=lambda role: (role == name, len(globs[role])), default=name)
        totals[closest] += spent
    return dict(sorted(totals.items()))


def _tool_tokens(plan: Plan) -> str:
    """Give SQL for a tool call's tokens: the turn that asked, and its result in later prompts.

    A turn is charged as if it were the conversation's first, since what the prompt has grown by
    is charged to the earlier calls that grew it. The calls of one turn share its cost.
    """
    calls = plan.spans("kind = 'tool' OR (kind = 'llm' AND input_tokens IS NOT NULL)")
    return f"""
        WITH calls AS (
            SELECT c.run_id, c.kind, c.subject, c.input_tokens, c.output_tokens,
                coalesce(s.parent_span_id, c.parent_span_id, '') AS talk,
                count(CASE WHEN c.kind = 'llm' THEN 1 END) OVER (
                    PARTITION BY c.run_id, coalesce(s.parent_span_id, c.parent_span_id, '')
                    ORDER BY c.start_ns, c.kind, c.span_id) AS turn
            FROM {calls} c LEFT JOIN {plan.spans("kind = 'step'")} s
                ON s.run_id = c.run_id AND s.span_id = c.parent_span_id),
        turns AS (
            SELECT run_id, talk, turn,
                least(first(input_tokens) OVER in_order, input_tokens) + coalesce(output_tokens, 0)
                + greatest(coalesce(lead(input_tokens) OVER in_order - input_tokens, 0), 0)
                    * (count(*) OVER (PARTITION BY run_id, talk) - turn) AS tokens
            FROM calls WHERE kind = 'llm'
            WINDOW in_order AS (PARTITION BY run_id, talk ORDER BY turn))
        SELECT run_id, 'tool', subject, tokens / count(*) OVER (PARTITION BY run_id, talk, turn)
        FROM calls JOIN turns USING (run_id, talk, turn) WHERE kind = 'tool'"""


def tools_by_alias(plan: Plan) -> dict[str, str]:
    """Give each MCP tool's own name, by the name under which CrewAI offered it."""
    served = plan.spans("alias IS NOT NULL AND NOT hosted")
    return dict(plan.db.rows(f"SELECT DISTINCT alias, subject FROM {served}"))
