"""Defines `crewtrace doctor`."""

from __future__ import annotations

import typer

from crewtrace.cli import options
from crewtrace.cli.app import app
from crewtrace.text import printable


@app.command()
def doctor(store: options.Store = None) -> None:
    """Say why nothing is being captured. Exits 1 if it finds a problem."""
    from crewtrace.integrations.diagnosis import diagnose

    healthy = True
    for finding in diagnose(store):
        healthy &= not finding.is_problem
        verdict = "PROBLEM" if finding.is_problem else "ok"
        print(f"{verdict:<8} {finding.topic:<9} {printable(finding.text)}", flush=True)
    raise typer.Exit(0 if healthy else 1)
