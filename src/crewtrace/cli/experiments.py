"""Defines `crewtrace bisect`, `crewtrace mutate` and `crewtrace coverage`."""

from __future__ import annotations

from typing import Annotated

import typer

from crewtrace.cli import options, suite_options
from crewtrace.cli.app import app, with_options
from crewtrace.cli.report_output import publish_experiment
from crewtrace.cli.suite_options import SuiteOptions, resumable, running
from crewtrace.errors import CrewtraceError
from crewtrace.store.selection import Selection
from crewtrace.text import one_line

_THEN = " That shows how many more are needed."


@app.command()
@with_options(asked=SuiteOptions)
def bisect(
    asked: SuiteOptions,
    baseline: Annotated[
        str, typer.Option(metavar="FILE|EXPERIMENT", help="The old crew, and which cases passed.")
    ],
    experiment: suite_options.NewExperiment = None,
) -> None:
    """Find the edit to a prompt or setting that broke a suite.

    Exits 0 if it is found or nothing broke, 1 if the cause is elsewhere, and 3 if it cannot decide.
    """
    from crewtrace.experiments.bisect import bisect as search

    targets = asked.targets(baseline)
    harness = asked.harness("bisect", experiment)
    gate = asked.gate(harness, baseline)
    with resumable(harness), running(harness, rest=_THEN):
        report = search(harness, gate)
    raise typer.Exit(publish_experiment(report, asked.store, targets))


@app.command()
@with_options(asked=SuiteOptions)
def mutate(
    asked: SuiteOptions,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEXT", help="Only mutants with this in their place or line. Repeatable."
        ),
    ] = None,
    min_score: Annotated[
        str | None, typer.Option(metavar="SHARE", help="Fail unless this share is caught: 80%.")
    ] = None,
    baseline: suite_options.Baseline = None,
    experiment: suite_options.NewExperiment = None,
) -> None:
    """Weaken the crew, and see whether its suite notices.

    Exits 0 when done, 1 if the unchanged crew fails or the score is too low, and 3 if it cannot
    decide.
    """
    from crewtrace.experiments.mutate import mutate as try_mutants

    targets, least = asked.targets(baseline), None if min_score is None else _share(min_score)
    harness = asked.harness("mutate", experiment)
    gate = asked.gate(harness, baseline)
    with resumable(harness), running(harness, rest=_THEN):
        report = try_mutants(harness, gate, only or (), least)
    raise typer.Exit(publish_experiment(report, asked.store, targets))


@app.command()
@with_options(asked=SuiteOptions, selection=options.selection)
def coverage(
    asked: SuiteOptions,
    selection: Selection,
    production: Annotated[
        str | None,
        typer.Option(
            metavar="STORE",
            callback=options.without_password,
            help="Where the production runs are. Default: in the same store.",
        ),
    ] = None,
    add: Annotated[
        int, typer.Option(metavar="N", min=0, max=100, help="Add up to N of the runs as cases.")
    ] = 0,
    mock_tools: suite_options.MockTools = False,
) -> None:
    """List what production runs do and no case of a suite does.

    The options that choose runs choose those of production. Exits 0 whatever it finds, or 3 if
    some cases did not run.
    """
    from crewtrace.experiments import coverage as gaps

    targets = asked.targets()
    traffic = gaps.Production(production or asked.store, selection, asked.whole_suite.cases)
    harness = asked.harness("test", None)  # so --resume takes the runs of the last `test`
    gaps.require_traffic(traffic)
    with resumable(harness), running(harness, rest=" Then they are set beside production."):
        report = gaps.coverage(harness, traffic, add, mock_tools)
    raise typer.Exit(publish_experiment(report, traffic.store, targets))


def _share(typed: str) -> float:
    """Read 80%, 80 or 0.8. A bare 1 is all of them."""
    from crewtrace.rules import quantity

    try:
        share = quantity.percentage(typed.strip().removesuffix("%"))
    except ValueError:
        share = -1
    share *= 100 if share <= 0.01 and "%" not in typed else 1
    if not 0 <= share <= 1:
        raise CrewtraceError(f"--min-score is '{one_line(typed)}'. Give a share, such as 80%.")
    return round(share, 9)
