"""The names that the selected runs declared or used."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal

from crewtrace.rules.plan import Plan
from crewtrace.store.sql_text import is_in

Noun = Literal["tool", "task", "agent", "crew", "method", "label", "model"]
Lineage = list[tuple[str, str]]


class Vocabulary:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def used(self, noun: Noun) -> set[str]:
        if noun in ("tool", "label", "model"):
            return self._leaves[noun]
        kinds = ("crew", "flow") if noun == "crew" else (noun,)
        found = {name for line in self.lineages.values() for kind, name in line if kind in kinds}
        return found | self._run_names if noun == "crew" else found

    def declared(self, noun: Noun) -> set[str]:
        """Roles and task names may be templates."""
        if noun == "crew":
            return {str(each["name"]) for each in self._definitions if each.get("name")}
        return {str(name) for each in self._definitions for name in each.get(f"{noun}s") or ()}

    def arguments(self, tools: Iterable[str]) -> set[str]:
        """The top-level arguments of these tools."""
        tools = set(tools)
        calls = self._plan.spans(f"kind = 'tool' AND {is_in('subject', tools)}")
        used = self._plan.db.rows(f"SELECT DISTINCT unnest(json_keys(arguments)) FROM {calls}")
        return self.declared_arguments(tools) | {name for (name,) in used}

    def declared_arguments(self, tools: Iterable[str]) -> set[str]:
        tools = set(tools)
        return {
            argument
            for definition in self._definitions
            for name, tool in (definition.get("tools") or {}).items()
            if name in tools
            for argument in tool.get("arguments") or ()
        }

    def agents_with(self, tools: Iterable[str]) -> set[str]:
        wanted = set(tools)
        return {
            role
            for definition in self._definitions
            for role, agent in (definition.get("agents") or {}).items()
            if wanted.intersection(agent.get("tools") or ())
        }

    @cached_property
    def lineages(self) -> dict[str, Lineage]:
        """Each distinct value of the `lineage` column, and what it says."""
        rows = self._plan.db.rows(f"SELECT DISTINCT lineage FROM {self._plan.spans('TRUE')}")
        return {text: [(kind, name) for kind, name in json.loads(text) if name] for (text,) in rows}

    @cached_property
    def _leaves(self) -> dict[str, set[str]]:
        name = "CASE kind WHEN 'tool' THEN subject WHEN 'llm' THEN model ELSE route END"
        spans = self._plan.spans("kind IN ('tool', 'llm', 'method')")
        names: dict[str, set[str]] = defaultdict(set)
        for kind, found in self._plan.db.rows(f"SELECT DISTINCT kind, {name} FROM {spans}"):
            if found is not None:
                names[{"llm": "model", "method": "label"}.get(kind, kind)].add(found)
        return names

    @cached_property
    def _run_names(self) -> set[str]:
        query = f"SELECT DISTINCT name FROM {self._plan.runs} WHERE name IS NOT NULL"
        return {name for (name,) in self._plan.db.rows(query)}

    @cached_property
    def _definitions(self) -> list[dict[str, Any]]:
        rows = self._plan.db.rows(
            "SELECT definition FROM stored_definitions "
            f"WHERE digest IN (SELECT definition_digest FROM {self._plan.runs})"
        )
        return [definition for (text,) in rows for definition in json.loads(text)]
