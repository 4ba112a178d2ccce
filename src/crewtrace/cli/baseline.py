"""Defines `crewtrace baseline save`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from crewtrace.cli import options
from crewtrace.cli.app import app, with_options
from crewtrace.store.selection import Selection
from crewtrace.text import count, printable

baseline = typer.Typer(
    help="Freeze good runs: `baseline save -o FILE`.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.add_typer(baseline, name="baseline")


@baseline.command()
@with_options(selection=options.selection)
def save(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write, for git.")
    ],
    rules: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RULES",
            help="Rule files or folders, or one suite. Default: rules/, if it exists.",
        ),
    ] = None,
    every_experiment: Annotated[
        bool, typer.Option("--all", help="Every experiment, not only that of the newest run.")
    ] = False,
    store: options.Store = None,
    *,
    selection: Selection,
) -> None:
    """Save good runs as a file to compare later ones with.

    It holds their measurements, each rule's results and the crew's definition.

    Exits 0 once saved, 2 on bad input, and 3 if there are no runs to save.
    """
    from crewtrace.compare.save import NothingToSave, save_baseline
    from crewtrace.integrations.judge_client import connect
    from crewtrace.suites.loader import rules_if_any

    loaded = rules_if_any(rules or [])
    try:
        saved = save_baseline(
            loaded, store, selection, output, connect, every_experiment=every_experiment
        )
    except NothingToSave as reason:
        _note(f"No runs to save: {reason}.")
        raise typer.Exit(3) from None
    _note(f"Selected {saved.selection}.")
    for warning in saved.warnings:
        _note(f"warning: {warning}.")
    contents = f"{count(saved.runs, 'run')} of {count(saved.cases, 'case')}"
    typer.echo(printable(f"Saved {contents}, with {count(len(loaded), 'rule')}, to {output}"))
    for sentence in saved.precision:
        _note(sentence)


def _note(text: str) -> None:
    typer.echo(printable(text), err=True)
