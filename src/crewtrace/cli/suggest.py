"""Defines `crewtrace suggest`."""

from __future__ import annotations

import sys

import typer

from crewtrace.cli import options
from crewtrace.cli.app import app
from crewtrace.text import count, printable


@app.command()
def suggest(
    store: options.Store = None,
    experiment: options.Experiment = None,
    case: options.Case = None,
    crew: options.Crew = None,
    user: options.User = None,
    session: options.Session = None,
    metadata: options.Metadata = None,
    since: options.Since = None,
    until: options.Until = None,
    last: options.Last = None,
    run: options.Run = None,
) -> None:
    """Print a rule file that the stored runs obey.

    Rules that a few runs break follow as comments. Exits 3 if the runs are too few.
    """
    from crewtrace.suggest.pipeline import mine
    from crewtrace.suggest.rule_file import rule_file

    mined = mine(
        store,
        options.selection(experiment, case, crew, since, last, run, until, user, session, metadata),
    )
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
