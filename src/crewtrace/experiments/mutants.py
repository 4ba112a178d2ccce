"""Lists the mutants of a crew, each with the cases that reach its part."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from crewtrace.compare import prompt_parts
from crewtrace.evaluation.profile import Definition
from crewtrace.experiments.places import Places, crew_of, has_several_crews, where
from crewtrace.experiments.survey import Survey
from crewtrace.model.experiment_results import Edit, MutantKind
from crewtrace.model.variant import ANSWER, EVERY, Change, Kind
from crewtrace.rules import names

# Not an agent's templates, whose lines are places for the rest and no instructions.
_INSTRUCTIONS: dict[Kind, tuple[str, ...]] = {
    "task": ("description", "expected_output"),
    "agent": ("goal", "backstory"),
    "tool": ("description",),
}
_FAULTS: dict[MutantKind, tuple[str, tuple[str, str]]] = {
    "tool_fails": ("raises an error", ("raises", "the service is unavailable")),
    "tool_returns_nothing": ("returns nothing", ("returns", "")),
}


@dataclass
class Planned:
    kind: MutantKind
    edit: Edit
    changes: dict[Change, None] = field(default_factory=dict)
    cases: list[str] = field(default_factory=list)


def of(found: Survey, cases: Sequence[str]) -> list[Planned]:
    return [*_instructions(found, cases), *_tools(found, cases)]


def _instructions(found: Survey, cases: Sequence[str]) -> list[Planned]:
    is_several, known = has_several_crews(found.profile.definitions), Places()
    planned: dict[object, Planned] = {}
    for case in cases:
        for definition in found.definitions(case):
            crew = crew_of(definition)
            for kind, position, name, prompt, text in _prompts(definition):
                place = known.of(case, crew, kind, position, name)
                is_reached = _reaches(found, case, definition, kind, name)
                title = f"{where(kind, name, crew if is_several else None)}: {prompt}"
                for each in prompt_parts.droppings(text):
                    new = Planned("drop_instruction", Edit(where=title, before=each.find, after=""))
                    own = planned.setdefault((place, prompt, each), new)
                    own.changes[Change(kind, name, prompt, each, crew)] = None
                    own.cases += [case] * (is_reached and case not in own.cases)
    return list(planned.values())


def _prompts(definition: Definition) -> Iterator[tuple[Kind, int, str, str, str]]:
    for kind, prompts in _INSTRUCTIONS.items():
        for position, (name, member) in enumerate(_members(definition, kind).items()):
            yield from ((kind, position, name, each, member.get(each) or "") for each in prompts)


def _reaches(found: Survey, case: str, definition: Definition, kind: Kind, name: str) -> bool:
    """Tell whether a case ran a task or an agent, or one that is offered a tool."""
    if kind == "tool":
        holders: tuple[Kind, ...] = ("task", "agent")
        return any(
            name in member.get("tools", ()) and _reaches(found, case, definition, holder, own)
            for holder in holders
            for own, member in _members(definition, holder).items()
        )
    declared = _members(definition, kind)[name].get("role") or name.rpartition(" (")[0]
    patterns = [name, names.template_glob(declared)] if declared else [name]
    ran = [subject for subject, cases in found.reached[kind].items() if case in cases]
    return names.matches_any(patterns, ran)


def _tools(found: Survey, cases: Sequence[str]) -> Iterator[Planned]:
    declared = {
        name
        for definition in found.profile.definitions
        for name, tool in _members(definition, "tool").items()
        if tool.get("description")  # those that delegate have none
    }
    called = {names.normalise(tool): tool for tool in found.reached["tool"]}
    for tool in sorted((called | {names.normalise(tool): tool for tool in declared}).values()):
        callers = found.reached["tool"].get(called.get(names.normalise(tool), ""), ())
        own, title = [case for case in cases if case in callers], f"tool {tool}"
        if tool in declared:  # and not served over MCP, or called by the crew's code
            holders: tuple[Kind, ...] = ("agent", "task")
            changes = dict.fromkeys(Change(kind, EVERY, f"tools.{tool}", False) for kind in holders)
            yield Planned("remove_tool", Edit(where=title, before=tool, after=""), changes, own)
        for kind, (words, answer) in _FAULTS.items():
            change = Change("tool", tool, ANSWER, answer)
            yield Planned(kind, Edit(where=title, before=tool, after=words), {change: None}, own)


def _members(definition: Definition, kind: Kind) -> dict[str, Any]:
    return definition.get(f"{kind}s") or {}
