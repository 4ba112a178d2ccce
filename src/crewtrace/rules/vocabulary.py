"""Knows the names that runs declared or used, so that a rule's can be looked up."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

from crewtrace.rules.content import Content
from crewtrace.rules.derived_table import DerivedTable
from crewtrace.rules.field_names import EVERY, Keys, Path, json_path
from crewtrace.rules.plan import Plan
from crewtrace.store.sql_text import is_in, literal

Noun = Literal["tool", "task", "agent", "crew", "method", "label", "model"]
Lineage = list[tuple[str, str]]

# The kind of span that has such a name, and the column that it is in.
_LEAVES = {"tool": ("tool", "subject"), "model": ("llm", "model"), "label": ("method", "route")}
_FEW_ROWS = 100


class Vocabulary(ABC):
    """The names that some runs declared or used."""

    @property
    @abstractmethod
    def definitions(self) -> Sequence[dict[str, Any]]: ...

    @property
    @abstractmethod
    def lineages(self) -> Mapping[str, Lineage]:
        """Each distinct value of the `lineage` column, and what it says."""

    @abstractmethod
    def used(self, noun: Noun) -> set[str]: ...

    @abstractmethod
    def aliases(self) -> frozenset[tuple[str, str]]:
        """Give each tool that was called under a second name, with that name."""

    @abstractmethod
    def keys(self, content: Content, declared: Collection[str] = ()) -> Keys:
        """Give the keys in recorded JSON, which may also be a list of such mappings."""

    @abstractmethod
    def argument_keys(self, tools: Collection[str]) -> Keys: ...

    @abstractmethod
    def result_keys(self, tools: Collection[str]) -> Keys: ...

    def declared(self, noun: Noun) -> set[str]:
        """Give the names in the definitions. Roles and task names may be templates."""
        if noun == "crew":
            return {str(each["name"]) for each in self.definitions if each.get("name")}
        return {str(name) for each in self.definitions for name in each.get(f"{noun}s") or ()}

    def declared_arguments(self, tools: Iterable[str]) -> set[str]:
        tools = set(tools)
        return {
            argument
            for definition in self.definitions
            for name, tool in (definition.get("tools") or {}).items()
            if name in tools
            for argument in tool.get("arguments") or ()
        }

    def agents_with(self, tools: Iterable[str]) -> set[str]:
        wanted = set(tools)
        return {
            role
            for definition in self.definitions
            for role, agent in (definition.get("agents") or {}).items()
            if wanted.intersection(agent.get("tools") or ())
        }


class StoredVocabulary(Vocabulary):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._leaves: dict[Noun, set[str]] = {}
        self._aliases: frozenset[tuple[str, str]] | None = None
        self._keys: dict[tuple[str, Path], set[str]] = {}

    def used(self, noun: Noun) -> set[str]:
        if noun in _LEAVES:
            if noun not in self._leaves:
                kind, column = _LEAVES[noun]
                source = self._plan.spans(f"kind = '{kind}'")
                self._leaves[noun] = self._distinct(column, source)
            return self._leaves[noun]
        kinds = ("crew", "flow") if noun == "crew" else (noun,)
        found = {name for line in self.lineages.values() for kind, name in line if kind in kinds}
        return found | self._run_names if noun == "crew" else found

    def aliases(self) -> frozenset[tuple[str, str]]:
        if self._aliases is None:
            calls = self._plan.spans("alias IS NOT NULL")
            rows = self._plan.db.rows(f"SELECT DISTINCT subject, alias FROM {calls}")
            self._aliases = frozenset(rows)
        return self._aliases

    def keys(self, content: Content, declared: Collection[str] = ()) -> Keys:
        rows = f"(SELECT {content.json} AS json FROM {content.table.sql(content.json)})"

        def keys_at(at: Path, /, enough: Collection[str] = ()) -> set[str]:
            found = set(() if at else declared)
            for source in (f"(SELECT json FROM {rows} LIMIT {_FEW_ROWS})", rows):
                if found.isdisjoint(enough):
                    found |= self._keys_in(source, at)
            return found

        return keys_at

    def argument_keys(self, tools: Collection[str]) -> Keys:
        return self.keys(Content.of_arguments(self._calls(tools)), self.declared_arguments(tools))

    def result_keys(self, tools: Collection[str]) -> Keys:
        return self.keys(Content.of_result(self._calls(tools)))

    def _calls(self, tools: Collection[str]) -> DerivedTable:
        calls = self._plan.spans(f"kind = 'tool' AND {is_in('subject', tools)}")
        return DerivedTable(calls, "arguments, output")

    def _keys_in(self, source: str, at: Path) -> set[str]:
        if (source, at) not in self._keys:
            own = f"json_extract(json, {literal('$' + json_path(at))})"
            of_items = f"json_extract(json, {literal('$[*]' + json_path(at))})"
            found = f"flatten([{own if EVERY in at else f'[{own}]'}, {of_items}])"
            mappings = f"(SELECT unnest({found}) AS mapping FROM {source})"
            self._keys[source, at] = self._distinct("unnest(json_keys(mapping))", mappings)
        return self._keys[source, at]

    @cached_property
    def lineages(self) -> dict[str, Lineage]:
        rows = self._plan.db.rows(f"SELECT DISTINCT lineage FROM {self._plan.spans('TRUE')}")
        return {text: [(kind, name) for kind, name in json.loads(text) if name] for (text,) in rows}

    def _distinct(self, name: str, source: str) -> set[str]:
        rows = self._plan.db.rows(f"SELECT DISTINCT {name} FROM {source}")
        return {found for (found,) in rows if found is not None}

    @cached_property
    def _run_names(self) -> set[str]:
        return self._distinct("name", self._plan.runs)

    @cached_property
    def definitions(self) -> list[dict[str, Any]]:
        rows = self._plan.db.rows(
            "SELECT definition FROM stored_definitions "
            f"WHERE digest IN (SELECT definition_digest FROM {self._plan.runs})"
        )
        return [definition for (text,) in rows for definition in json.loads(text)]
