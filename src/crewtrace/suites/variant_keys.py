"""Parses the `variants` key of a suite."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field, RootModel, StrictFloat, StrictInt

from crewtrace.model.variant import EVERY, Change, Kind, Variant
from crewtrace.rules.fields import Model, Name, Text, raise_all

MOST_VARIANTS = 20
UNCHANGED = "unchanged"
_LLMS_OF_A_CREW = ("manager_llm", "planning_llm", "function_calling_llm")


class _Settings(Model):
    model: Name | None = None
    temperature: StrictFloat | None = None
    top_p: StrictFloat | None = None
    max_tokens: StrictInt | None = None
    max_completion_tokens: StrictInt | None = None
    seed: StrictInt | None = None
    reasoning_effort: Name | None = None


class _Agent(_Settings):
    goal: Text | None = None
    backstory: Text | None = None
    max_iter: StrictInt | None = None


class _Tool(Model):
    description: Text | None = None


class _Task(_Tool):
    expected_output: Text | None = None


class _Variant(_Settings):
    agents: dict[Name, _Agent] = Field(default_factory=dict)
    tasks: dict[Name, _Task] = Field(default_factory=dict)
    tools: dict[Name, _Tool] = Field(default_factory=dict)

    def changes(self) -> Iterator[Change]:
        for name in _Settings.model_fields:
            if name in self.model_fields_set:
                yield from of_setting(name, getattr(self, name))
        members: dict[Kind, Any] = {"agent": self.agents, "task": self.tasks, "tool": self.tools}
        for kind, named in members.items():
            for name, keys in named.items():
                for key, value in keys.model_dump(exclude_unset=True).items():
                    field = f"llm.{key}" if key in _Settings.model_fields else key
                    yield Change(kind, name, field, value)


class Variants(RootModel[Annotated[dict[Name, _Variant], Field(max_length=MOST_VARIANTS)]]):
    root: Annotated[dict[Name, _Variant], Field(max_length=MOST_VARIANTS)] = Field({})

    def model_post_init(self, _context: object) -> None:
        raise_all(
            ((name,), f"'{UNCHANGED}' is the crew as it is. Give this variant another name")
            if name == UNCHANGED
            else ((name,), "this variant changes nothing. Give it a key, such as `model`")
            for name, keys in self.root.items()
            if name == UNCHANGED or not any(keys.changes())
        )

    def listed(self) -> tuple[Variant, ...]:
        return tuple(Variant(name, tuple(keys.changes())) for name, keys in self.root.items())


def of_setting(name: str, value: object, agent: str | None = None) -> Iterator[Change]:
    """Change a setting of one agent's model, or of every model that a crew declares."""
    yield Change("agent", agent or EVERY, f"llm.{name}", value)
    if agent is None:
        yield Change("agent", EVERY, f"function_calling_llm.{name}", value)
        yield from (Change("crew", EVERY, f"{llm}.{name}", value) for llm in _LLMS_OF_A_CREW)
