"""Defines `crewtrace init`."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from crewtrace.cli import options
from crewtrace.cli.app import app
from crewtrace.text import count, listing, one_line


@app.command()
def init(
    pack: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Add ready-made rules: health, loops, budgets, baseline or underwriting. "
            "Repeatable.",
        ),
    ] = None,
    store: options.Store = None,
) -> None:
    """Write starter rules, a golden set and a CI workflow.

    With five stored runs of a crew, the rules are those of `crewtrace suggest`. The golden set is
    made of stored runs, unless there is a NAME.suite.yaml already. The workflow, for GitHub
    Actions, runs it. No file is ever overwritten.
    """
    from shlex import quote

    from crewtrace.starter import project

    starter = project.prepare(pack or (), store)
    for path, text in starter.texts.items():
        print(f"wrote {path}" if project.create(path, text) else f"kept  {path}, which exists")
    for note in starter.notes:
        print(f"note: {note}.", file=sys.stderr)
    names = listing([one_line(tool) for tool in starter.tools])
    found = f"{count(len(starter.tools), 'tool')} in {starter.origin}: {names}"
    where = f" --store {quote(store)}" if store else ""
    if starter.recordings:
        first = "See that the suite names these rules, with `rules: rules/`"
        if starter.first_suite:
            first = f"Edit each `expect` of {starter.first_suite} to say what should happen"
        steps = (
            f"  1. {first}.\n"
            "  2. Freeze good runs, and record them so that a pull request pays for less:\n"
            f"       {starter.command}{where} --repeat auto --save-baseline baseline.json"
            f" --record {starter.recordings}\n"
            "  3. Check after a change:\n"
            f"       {starter.command}{where} --repeat auto --baseline baseline.json\n"
        )
    else:
        steps = (
            f"  1. Trace good runs: crewtrace run{where} --experiment main -- {starter.command}\n"
            f"  2. Freeze them:     crewtrace baseline save{where} -o baseline.json\n"
            f"  3. After a change:  crewtrace run{where} -- {starter.command}\n"
            f"                      crewtrace check{where} --baseline baseline.json\n"
        )
    print(
        f"\nFound {found if starter.tools else f'no tool in {starter.origin}'}. Next:\n{steps}"
        "  4. Edit rules/starter.yaml, and commit these files and what step 2 wrote.\n"
        f"  5. For CI, check the crew's command in {project.WORKFLOW},\n"
        "     and add the settings that its first lines name.",
        file=sys.stderr,
    )
