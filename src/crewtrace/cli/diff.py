"""Defines `crewtrace diff`."""

from __future__ import annotations

import json
from enum import Enum
from typing import Annotated

import typer

from crewtrace.cli import options, report_output
from crewtrace.cli.app import app
from crewtrace.errors import CrewtraceError
from crewtrace.text import one_line

_SIDE = "A baseline file or a stored experiment."


class Format(str, Enum):
    text = "text"
    json = "json"


@app.command()
def diff(
    baseline: Annotated[str, typer.Argument(help=_SIDE)],
    candidate: Annotated[str, typer.Argument(help=_SIDE)],
    rules: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="Rules that say which cases broke, or a suite. Default: rules/, if it exists.",
        ),
    ] = None,
    format: Annotated[Format, typer.Option(case_sensitive=False)] = Format.text,
    store: options.Store = None,
    case: options.Case = None,
    crew: options.Crew = None,
) -> None:
    """Say what changed between two baselines or experiments.

    It compares cases, prompts, tools, models and tokens, and judges nothing.
    """
    from crewtrace.compare import sources
    from crewtrace.compare.diff import between
    from crewtrace.integrations.judge_client import connect
    from crewtrace.report import as_json, console, streams
    from crewtrace.report.difference import lines
    from crewtrace.suites.loader import rules_if_any

    loaded = rules_if_any(rules or [])
    selection = options.selection(case=case, crew=crew)
    sides = []
    for name in map(options.valid_text, (baseline, candidate)):
        sides.append(sources.load(name, store, loaded, selection, connect))
        if not sides[-1].cases:
            raise CrewtraceError(f"{one_line(name)} has no {selection.describe()}.")
    if not sides[0].rules.keys() & sides[1].rules.keys():
        advice = "To see which cases broke or were fixed, name rules or a suite with --rules."
        typer.echo(f"No rule has results on both sides. {advice}", err=True)
    found = between(*sides)
    out = console.stdout()
    if format is Format.json:
        document = {"schema": as_json.SCHEMA, **vars(found)}
        streams.print_data(json.dumps(document, default=vars) + "\n")
    else:
        for line in lines(found, report_output.text_width(out)):
            out.print(line)
