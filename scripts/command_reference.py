"""Writes the command reference from the Typer application.

Run it after changing a command: python scripts/command_reference.py
"""

from __future__ import annotations

import inspect
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import EnumMeta
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_type_hints

import typer

from crewtrace.cli import app

REFERENCE = Path(__file__).parents[1] / "docs/commands.md"
_NOTICE = "Written by `python scripts/command_reference.py`. Edit the commands instead."
_SHARED_BY = 5  # an option that so many commands take is described once

_VERDICTS: dict[int | str, str] = {0: "on a pass", 1: "on a failure", 3: "when undecided"}
# Typer knows nothing of exit codes. Every command also has 2, for bad input.
EXIT_CODES: dict[str, dict[int | str, str]] = {
    "demo": {0: "when done", 1: "if its checks do not come out as they should"},
    "run": {
        0: "when done",
        1: "if `--check` fails",
        3: "if `--check` is undecided, has no runs or lost one, or if the guard never started",
        "N": "instead if the program fails with code N, or 128 + N if signal N kills it",
    },
    "runs": {0: "when done"},
    "show": {0: "when done"},
    "init": {0: "when done"},
    "suggest": {0: "when done", 3: "if the runs are too few"},
    "baseline save": {0: "once saved", 3: "if there are no runs to save"},
    "check": _VERDICTS,
    "diff": {0: "when done"},
    "test": {
        **_VERDICTS,
        3: "when undecided or if `--save-baseline` saved nothing",
        130: "when interrupted",
    },
    "bisect": {
        0: "if it finds the edits, or nothing broke",
        1: "if the cause is elsewhere",
        3: "when undecided",
        130: "when interrupted",
    },
    "mutate": {
        0: "when done",
        1: "if the unchanged crew fails, or the score is under `--min-score`",
        3: "when undecided",
        130: "when interrupted",
    },
    "coverage": {0: "whatever it finds", 3: "if some cases did not run", 130: "when interrupted"},
    "add-case": {0: "when done"},
    "clickhouse-ddl": {0: "when done"},
    "doctor": {0: "if all is well", 1: "if it finds a problem"},
    "export": {
        0: "when done",
        2: "if an endpoint did not take every span",
        3: "if no run is chosen",
    },
    "failures": {0: "when done, whatever it finds"},
    "import": {0: "when done", 2: "if a part could not be read"},
    "prune": {0: "when done"},
    "score": {0: "when done"},
    "serve": {0: "when stopped"},
    "ui": {0: "when stopped"},
    "sql": {0: "when done"},
}


class Row(NamedTuple):
    """An argument or an option."""

    name: str
    usage: str
    meaning: str


def commands(group: Any = None, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each command with its full name, in the order of `--help`."""
    group = group or typer.main.get_command(app)
    for name in group.list_commands(None):
        command = group.commands[name]
        if hasattr(command, "commands"):
            yield from commands(command, f"{path}{name} ")
        else:
            yield path + name, command


def reference() -> str:
    found = dict(commands())
    uses = Counter(row for command in found.values() for row in _rows(command))
    shared = [row for row, times in uses.items() if times >= _SHARED_BY]
    blocks = [
        "# Commands",
        f"<!-- {_NOTICE} -->",
        ", ".join(f"[`{name}`](#{name.replace(' ', '-')})" for name in found),
        "Every command takes `-h` or `--help`. It exits 2 on bad input, or if it cannot use the "
        "store or write its output.",
        "## Before any command",
        _table(_rows(typer.main.get_command(app))),
        "## Shared options",
        _table(shared),
    ]
    for name, command in found.items():
        blocks += _entry(name, command, shared)
    return "\n\n".join(blocks) + "\n"


def _entry(name: str, command: Any, shared: list[Row]) -> Iterator[str]:
    rows = _rows(command)
    # The help's own sentence on exit codes gives way to the full list.
    described = re.sub(r"\s*\bExits \d[^.]*\.", "", inspect.cleandoc(command.help))
    yield from (f"## `{name}`", " ".join(described.split()))
    if own := [row for row in rows if row not in shared]:
        yield _table(own)
    taken = [f"`{row.name}`" for row in shared if row in rows]
    which = "all the shared options" if len(taken) == len(shared) else ", ".join(taken)
    codes = "; ".join(f"{code} {when}" for code, when in EXIT_CODES[name].items())
    yield (f"It takes {which}. " if taken else "") + f"It exits {codes}."


def _rows(command: Any) -> list[Row]:
    kinds = get_type_hints(command.callback)
    return [_row(param, kinds[param.name]) for param in command.params]


def _row(param: Any, kind: Any) -> Row:
    enums = (each for each in (kind, *get_args(kind)) if isinstance(each, EnumMeta))
    choices = "|".join(member.value for each in enums for member in each)
    value = param.metavar or choices or param.name.upper()
    if param.param_type_name == "argument":
        name = usage = value + ("..." if param.nargs == -1 else "")
    else:
        name = usage = ", ".join(param.opts)
        usage += "" if param.is_flag else f" {value}"
    notes = [param.help.removesuffix(".") + "."] if param.help else []
    if getattr(param, "multiple", False) and "Repeatable" not in (param.help or ""):
        notes.append("Repeatable.")
    limits = getattr(param, "type", param)  # older Typers keep them on Click's type
    if getattr(limits, "max", None) is not None:
        notes.append(f"From {limits.min:,} to {limits.max:,}.")
    if param.required:
        notes.append("Required.")
    elif param.default not in (None, False):
        notes.append(f"Default: `{getattr(param.default, 'value', param.default)}`.")
    return Row(name, usage, " ".join(notes))


def _table(rows: Iterable[Row]) -> str:
    cells = ((f"`{row.usage}`", row.meaning) for row in rows)
    lines = (" | ".join(cell.replace("|", r"\|") for cell in pair) for pair in cells)
    return "\n".join(
        f"| {line} |" for line in ("argument or option | meaning", "--- | ---", *lines)
    )


if __name__ == "__main__":
    REFERENCE.write_text(reference(), encoding="utf-8")
