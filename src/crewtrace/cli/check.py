"""Defines `crewtrace check`."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Annotated

import typer

from crewtrace.cli import options, report_output
from crewtrace.cli.app import app, with_options
from crewtrace.store.selection import Selection


@app.command()
@with_options(selection=options.selection)
def check(
    rules: Annotated[
        list[str] | None,
        typer.Argument(metavar="RULES", help="Rule files or folders. Default: rules/"),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="FILE|EXPERIMENT", help="What to compare the runs with."),
    ] = None,
    unpaired: options.Unpaired = False,
    format: report_output.Format = None,
    output: report_output.Output = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail rules that apply to no run.")
    ] = False,
    every_experiment: Annotated[
        bool, typer.Option("--all", help="Every experiment, not only that of the newest run.")
    ] = False,
    max_cost: Annotated[
        str | None, typer.Option(metavar="USD", help="Ask no judge once they have cost this.")
    ] = None,
    max_tokens: Annotated[
        str | None, typer.Option(metavar="N", help="Ask no judge once they have used these.")
    ] = None,
    store: options.Store = None,
    *,
    selection: Selection,
) -> None:
    """Judge stored runs against rules.

    Unless told otherwise, it takes the experiment of the newest run.

    Exits 0 if they pass, 1 if a rule fails, 2 on bad input, and 3 if it cannot decide.
    """
    baseline = baseline and options.valid_text(baseline)
    targets = report_output.targets(format, output, baseline)
    with _capped(max_cost, max_tokens):
        code = check_and_print(
            rules or [], store, selection, baseline, targets, strict, every_experiment, unpaired
        )
    raise typer.Exit(code)


def _capped(max_cost: str | None, max_tokens: str | None) -> AbstractContextManager[None]:
    if max_cost is None and max_tokens is None:
        return nullcontext()
    from crewtrace.judges.spend import paid_by
    from crewtrace.rules import quantity
    from crewtrace.suites.spend_limit import Cap, SpendLimit, limit

    cap = Cap(
        limit("--max-cost", max_cost, quantity.DOLLARS),
        limit("--max-tokens", max_tokens, quantity.COUNT),
    )
    return paid_by(SpendLimit(cap, is_suite=False))


def check_and_print(
    rules: list[str],
    store: str | None,
    selection: Selection,
    baseline: str | None = None,
    targets: report_output.Targets | None = None,
    strict: bool = False,
    every_experiment: bool = False,
    unpaired: bool = False,
) -> int:
    from crewtrace.compare.check import CheckRequest, check_store
    from crewtrace.integrations.judge_client import connect
    from crewtrace.rules import loader

    targets = targets or report_output.Targets()
    request = CheckRequest(
        loader.load(rules),
        every_experiment,
        baseline,
        strict,
        with_overview=targets.needs_overview,
        unpaired=unpaired,
    )
    report, overview = check_store(request, store, selection, connect)
    report_output.publish(report, overview, store, targets)
    return report.exit_code
