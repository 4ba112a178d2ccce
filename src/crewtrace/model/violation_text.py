"""Tells a person where a violation happened, and which command shows it."""

from __future__ import annotations

import shlex

from crewtrace.model.results import Violation
from crewtrace.text import one_line, printable, short_id


def describe_place(violation: Violation) -> str:
    """Describe a violation's place, as in `case P-1, task assess, agent Underwriter, step 3`."""
    parts = {
        "case": violation.case,
        "turn": violation.turn,
        "task": violation.task,
        "agent": violation.agent,
        "step": violation.step,
    }
    return ", ".join(f"{noun} {one_line(str(name), 40)}" for noun, name in parts.items() if name)


def show_command(violation: Violation, store: str | None) -> str:
    """Return the `crewtrace show` command for a violation. `store` is as the user gave it."""
    return show_command_for(violation.run_id, violation.span_id, store)


def show_command_for(run_id: str, span_id: str | None, store: str | None) -> str:
    words = ["crewtrace", "show", short_id(run_id)]
    words += ["--span", span_id[:8]] if span_id else []
    return printable(shlex.join(words + (["--store", store] if store else [])))
