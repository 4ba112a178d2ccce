"""Defines a variant: a set of changes to a crew's definition, as data to send to a worker."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

Kind = Literal["task", "agent", "tool", "crew"]
EVERY = "*"
ANSWER = "answer"  # the field of a tool for a mock of it, such as ("raises", "down")
PROMPTS = {
    "task": ("description", "expected_output"),
    "agent": ("goal", "backstory", "system_template", "prompt_template", "response_template"),
    "tool": ("description",),
}


class Rewording(NamedTuple):
    """One line or sentence of a prompt, dropped, replaced or put in."""

    find: str  # "" to put `put` in, between `previous` and `following`
    put: str  # "" to drop `find`
    nth: int = 0  # among the parts that read as `find` does, or as `previous` does
    previous: str = ""  # "" at the start
    following: str = ""
    gaps: tuple[str, str] = ("\n", "\n")  # the spaces before and after what is put in
    put_nth: int = 0  # among the parts that will read as `put` does


class Change(NamedTuple):
    """A new value for one field.

    A field is named as in a definition: `backstory`, `max_iter`, `llm.temperature`. The field
    `tools.NAME` says whether an agent or a task has that tool.
    """

    kind: Kind
    name: str  # a task's or tool's name, an agent's role, or EVERY
    field: str
    value: Any  # for a prompt, its whole text or a Rewording
    crew: str | None = None  # by name; None for any, and for an agent that works alone


class Variant(NamedTuple):
    name: str
    changes: tuple[Change, ...] = ()
