"""Defines `crewtrace score`, which records people's scores."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from crewtrace.cli.app import app
from crewtrace.cli.options import Store
from crewtrace.errors import CrewtraceError
from crewtrace.text import count, one_line, short_id


@app.command()
def score(
    run: Annotated[
        str | None,
        typer.Argument(metavar="RUN", help="The id of a run or its trace, or the beginning."),
    ] = None,
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="What is scored, such as accuracy.")
    ] = None,
    value: Annotated[
        str | None, typer.Argument(metavar="VALUE", help="A number, yes or no.")
    ] = None,
    task: Annotated[
        str | None, typer.Option(metavar="NAME", help="Score this task, not the whole run.")
    ] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="ROLE", help="Score this agent, not the whole run.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="WHO", help="Who gave the score.")] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Shown in failures.")] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--import", metavar="FILE", help="CSV or JSON Lines with run, name and value."
        ),
    ] = None,
    store: Store = None,
) -> None:
    """Record a person's score for a run, or import many. `score` rules read them."""
    from crewtrace.judges import human_scores

    typed = {"run": run, "name": name, "value": value}
    typed |= {"task": task, "agent": agent, "by": by, "reason": reason}
    fields = {key: text for key, text in typed.items() if text is not None}
    if (run is not None) if file else (value is None):
        raise CrewtraceError("Give either RUN NAME VALUE, or --import FILE.")
    if file:
        saved, unchanged, blank = human_scores.import_file(store, file, fields)
        notes = [f"Imported {count(saved, 'score')}"]
        notes += [f"{unchanged:,} already stored"] if unchanged else []
        notes += [f"{count(blank, 'row')} with no value left out"] if blank else []
        print("; ".join(notes) + ".")
    else:
        given = human_scores.record(store, fields)
        part = f"{given.kind} {one_line(given.subject)} of " if given.subject else ""
        print(f"Scored {part}run {short_id(given.run_id)}: {one_line(given.name)} {given.value:g}.")
