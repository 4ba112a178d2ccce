"""Commands that move traces in."""

from __future__ import annotations

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crewtrace.cli.app import app
from crewtrace.cli.options import Store
from crewtrace.text import count, printable

if TYPE_CHECKING:
    from crewtrace.store.merge import Added

_PROGRESS_EVERY_S = 2.0


@app.command("import")
def import_(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="OTLP/JSON or JSON Lines, gzipped or not."),
    ],
    store: Store = None,
) -> None:
    """Store traces from files. Importing a file twice changes nothing."""
    from crewtrace.store.importing import import_files

    last_note = time.monotonic()

    def progress(added: Added) -> None:
        nonlocal last_note
        if time.monotonic() - last_note >= _PROGRESS_EVERY_S:
            last_note = time.monotonic()
            print(f"{count(added.offered, 'span')} read so far", file=sys.stderr)

    imported = import_files(store, files, progress)
    added = imported.added
    repeated = added.offered - added.spans
    print(
        f"Imported {count(added.spans, 'span')} and {count(added.runs, 'run')}"
        + (f"; {count(repeated, 'span')} already stored." if repeated else ".")
    )
    for problem in imported.problems:
        print(f"error: {printable(problem)}", file=sys.stderr)
    if imported.problems:
        if added.offered:
            print("The rest is stored. Mend these and import again.", file=sys.stderr)
        raise typer.Exit(2)
