"""Defines `demo`, which runs the example crew, breaks it, and shows the check catching it."""

from __future__ import annotations

import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from crewtrace.cli.app import app
from crewtrace.store.selection import Selection
from crewtrace.text import printable

_TOTALS = "select experiment, sum(cost_usd) from runs group by 1"


@app.command()
def demo(
    store: Annotated[
        str, typer.Option(metavar="FOLDER", help="A new folder, or the store of an earlier demo.")
    ] = ".crewtrace-demo",
) -> None:
    """Break an example crew offline, and see it caught."""
    from crewtrace.demo.workspace import isolated, renew_store
    from crewtrace.report import console
    from crewtrace.rules.packs import pack_path

    folder = Path(store).expanduser()
    renew_store(folder)
    rules = folder / "underwriting.yaml"
    shutil.copyfile(pack_path("underwriting"), rules)

    console.stderr().print(
        "Loading CrewAI. The model is scripted: no key, no network.", style="dim"
    )
    with isolated(folder):
        as_told = _tell(folder, rules)
    if not as_told:
        console.stderr().print("The demo's checks did not come out as they should.", style="red")
        raise typer.Exit(1)

    _heading("4. The check passed the baseline's prompt and stopped the edit. Look closer:")
    where = f"--store {shlex.quote(str(folder))}"
    for command in (
        f"runs {where}",
        f"show last {where}",
        f'sql "{_TOTALS}" {where}',
        f"check {shlex.quote(str(rules))} --baseline baseline {where}",
        f"ui --rules {shlex.quote(str(rules))} {where}",
    ):
        console.stdout().print(printable(f"  crewtrace {command}"))


def _tell(store: Path, rules: Path) -> bool:
    """Run the demo, and return whether the unchanged prompt passed and the edit failed."""
    from crewtrace.cli.browse import RowFormat, print_runs
    from crewtrace.cli.check import check_and_print
    from crewtrace.demo.experiments import EDITED_PROMPT, PROMPT, run_experiment
    from crewtrace.report.console import stdout

    def checked(experiment: str, prompt: str) -> int:
        run_experiment(store, experiment, prompt)
        selection = Selection(experiments=(experiment,))
        return check_and_print([str(rules)], str(store), selection, baseline="baseline")

    _heading("1. An underwriting crew prices six renewals. These runs are the baseline.")
    run_experiment(store, "baseline", PROMPT)
    print_runs(str(store), Selection(), RowFormat.table)

    _heading("2. It runs again with the baseline's prompt, and is checked.")
    unchanged = checked("unchanged", PROMPT)

    _heading("3. Someone shortens the prompt. The crew still answers every case.")
    stdout().print(f"  - {PROMPT}", style="red")
    stdout().print(f"  + {EDITED_PROMPT}\n", style="green")
    return (unchanged, checked("edited", EDITED_PROMPT)) == (0, 1)


def _heading(text: str) -> None:
    from crewtrace.report.console import stdout

    stdout().print(f"\n{text}\n", style="bold")
