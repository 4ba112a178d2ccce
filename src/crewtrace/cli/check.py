"""`crewtrace check`."""

from __future__ import annotations

from enum import Enum
from typing import Annotated

import typer

from crewtrace.cli import options
from crewtrace.cli.app import app
from crewtrace.store.selection import Selection
from crewtrace.text import count, one_line


class Format(str, Enum):
    text = "text"
    json = "json"


@app.command()
def check(
    rules: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RULES]...", help="Rule files or folders. Default: rules/"),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="EXPERIMENT", help="What to compare the runs with.")
    ] = None,
    format: Annotated[Format, typer.Option(case_sensitive=False)] = Format.text,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail rules that apply to no run.")
    ] = False,
    every_experiment: Annotated[
        bool, typer.Option("--all", help="Every experiment, not only that of the newest run.")
    ] = False,
    store: options.Store = None,
    experiment: options.Experiment = None,
    case: options.Case = None,
    crew: options.Crew = None,
    since: options.Since = None,
    last: options.Last = None,
    run: options.Run = None,
) -> None:
    """Judge stored runs against rules.

    Exits 0 if they pass, 1 if a rule fails, 2 on bad input, and 3 if it cannot decide.
    """
    selection = options.selection(experiment, case, crew, since, last, run)
    baseline = baseline and options.valid_text(baseline)
    raise typer.Exit(
        check_and_print(rules or [], store, selection, baseline, format, strict, every_experiment)
    )


def check_and_print(
    rules: list[str],
    store: str | None,
    selection: Selection,
    baseline: str | None = None,
    format: Format = Format.text,
    strict: bool = False,
    every_experiment: bool = False,
) -> int:
    from crewtrace import gate
    from crewtrace.report import as_json, console, terminal
    from crewtrace.rules import loader

    report = gate.judge(
        loader.load(rules),
        store,
        selection,
        every_experiment=every_experiment,
        baseline=baseline,
        strict=strict,
    )
    if report.runs:
        against = f", against experiment {one_line(baseline)}" if baseline else ""
        others = f" Left out: {count(report.left_out, 'other run')}." if report.left_out else ""
        console.stderr().print(f"Checked {report.selection}{against}.{others}", style="dim")
    out = console.stdout()
    if format is Format.json:
        console.print_data(out, as_json.render(report))
    else:
        for line in terminal.lines(report, store, min(out.width, 100) if out.is_terminal else 80):
            out.print(line)
    return report.exit_code
