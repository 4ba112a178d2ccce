"""Defines `crewtrace suggest`."""

from __future__ import annotations

import sys

import typer

from crewtrace.cli import options
from crewtrace.cli.app import app, with_options
from crewtrace.store.selection import Selection
from crewtrace.text import count, printable


@app.command()
@with_options(selection=options.selection)
def suggest(
    store: options.Store = None,
    *,
    selection: Selection,
) -> None:
    """Print a rule file that the stored runs obey.

    Rules that a few runs break follow as comments. Exits 3 if the runs are too few.
    """
    from crewtrace.suggest.pipeline import mine
    from crewtrace.suggest.rule_file import rule_file

    mined = mine(store, selection)
    for note in mined.notes:
        print(f"note: {note}.", file=sys.stderr)
    if not mined.rules:
        print(f"No rules to suggest: {printable(mined.shortfall)}.", file=sys.stderr)
        raise typer.Exit(3)
    # A rule file is UTF-8, whatever the locale that it is redirected under.
    sys.stdout.buffer.write(rule_file(mined).encode())
    sys.stdout.flush()
    rules, runs = count(len(mined.rules), "rule"), count(mined.runs, "run")
    near = f", and {len(mined.near_misses)} more that nearly held" if mined.near_misses else ""
    print(f"Suggested {rules} from {runs}{near}.", file=sys.stderr)
