"""Applies a variant's changes to crews and agents as they are kicked off, in memory.

Tasks, agents and tools are changed in place, so the process must be one that ends with its case.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from crewtrace.compare import prompt_parts
from crewtrace.integrations.crewai import crews, definition, llm_copies
from crewtrace.integrations.crewai.kickoff import SideTable
from crewtrace.model.variant import ANSWER, EVERY, Change, Kind, Rewording
from crewtrace.rules import names
from crewtrace.testing.kickoffs import before_kickoffs

# Each reads the definition for its span, so each must come after the changes.
_CREW_STARTS = tuple(f"crewai.crew:Crew.{n}" for n in ("kickoff", "kickoff_async", "akickoff"))
_AGENT_STARTS = tuple(
    f"crewai.agent.core:Agent.{name}"
    for name in ("kickoff", "kickoff_async", "execute_task", "aexecute_task")
)


@contextmanager
def changed(changes: Sequence[Change], on_made: Callable[[int], None]) -> Iterator[None]:
    """Make the changes within the block. `on_made` gets the number of each that finds its part."""
    editor = _Editor(changes, on_made)
    with (
        before_kickoffs(editor.meet_crew, _CREW_STARTS) as installation,
        before_kickoffs(editor.meet_agent, _AGENT_STARTS),
    ):
        installation.require(["crew", "agent"], "the crew cannot be changed. Upgrade crewtrace.")
        yield


class _Editor:
    def __init__(self, changes: Sequence[Change], on_made: Callable[[int], None]) -> None:
        self._changes, self._on_made = changes, on_made
        self._done: SideTable[set[int]] = SideTable()  # a crew may be kicked off again

    def meet_crew(self, crew: Any) -> None:
        self._meet(crews.name_of(crew), crew, crew.tasks, definition.agents_of(crew))

    def meet_agent(self, agent: Any) -> None:
        self._meet(None, None, (), [agent])

    def _meet(self, title: str | None, crew: Any, tasks: Iterable[Any], agents: list[Any]) -> None:
        held = {id(tool): tool for each in (*tasks, *agents) for tool in each.tools or ()}
        tools = {definition.tool_name(tool): tool for tool in held.values()}
        named_tasks = definition.by_name((definition.task_name(task), task) for task in tasks)
        named_agents = definition.by_name((definition.role(agent), agent) for agent in agents)
        members: list[tuple[Kind, str, Any]] = [
            *(("task", name, task) for name, task in named_tasks.items()),
            *(("agent", role, agent) for role, agent in named_agents.items()),
            *(("tool", definition.tool_name(tool), tool) for tool in held.values()),
        ]
        if crew is not None:
            members.append(("crew", title or "", crew))
        for kind, name, member in members:
            done = self._done.get(member) or set()
            own = {
                number: change
                for number, change in enumerate(self._changes)
                if change.kind == kind and change.crew in (None, title) and number not in done
                if change.field != ANSWER and _is_named(change.name, name, member)
            }
            if own:
                self._done.put(member, done | own.keys())
                made = set(_apply(member, list(own.values()), tools))
                for number in (number for number, change in own.items() if change in made):
                    self._on_made(number)


def _is_named(wanted: str, name: str, member: Any) -> bool:
    known_as = filter(None, [name, crews.method_names.get(member)])
    return wanted == EVERY or names.normalise(wanted) in map(names.normalise, known_as)


def _apply(member: Any, changes: Sequence[Change], tools: dict[str, Any]) -> Iterator[Change]:
    """Make one member's changes, and yield those that found their part."""
    by_field: dict[str, list[Change]] = defaultdict(list)
    for change in changes:
        by_field[change.field.partition(".")[0]].append(change)
    for field, own in by_field.items():
        values = {change.field.partition(".")[2]: change.value for change in own}
        if field == "tools":
            kept = [t for t in member.tools or () if definition.tool_name(t) not in values]
            member.tools = kept + [tools[n] for n, has in values.items() if has and n in tools]
            yield from own
        elif field.endswith("llm"):
            if llm := vars(member).get(field):
                setattr(member, field, llm_copies.with_settings(llm, values))
                yield from own
        elif isinstance(own[0].value, Rewording):
            made = _reword(member, field, [change.value for change in own])
            yield from (change for change in own if change.value in made)
        else:
            for holder in definition.holders(member, field) or [field]:
                setattr(member, holder, own[-1].value)
            yield from own


def _reword(member: Any, field: str, changes: Sequence[Rewording]) -> set[Rewording]:
    made = set()
    for holder in definition.holders(member, field):
        head, mark, text = getattr(member, holder).rpartition(definition.TOOL_HEAD)
        text, own = prompt_parts.reworded(text, changes)
        setattr(member, holder, head + mark + text)
        made |= own
    return made
