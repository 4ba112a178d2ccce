"""Defines `crewtrace test` and `crewtrace add-case`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crewtrace.cli import options, report_output, suite_options
from crewtrace.cli.app import app, with_options
from crewtrace.cli.suite_options import SuiteOptions, note, resumable, running
from crewtrace.errors import CrewtraceError
from crewtrace.text import count, one_line, printable

if TYPE_CHECKING:
    from crewtrace.model.variant import Variant
    from crewtrace.suites.suite import Suite

_UNDECIDED = 3


@app.command()
@with_options(asked=SuiteOptions)
def test(
    asked: SuiteOptions,
    record: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save model replies and tool results.")
    ] = None,
    replay: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Answer from those, and never call out.")
    ] = None,
    baseline: suite_options.Baseline = None,
    unpaired: options.Unpaired = False,
    save_baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save these runs as a baseline.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail rules that apply to no run.")
    ] = False,
    experiment: suite_options.NewExperiment = None,
    models: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B,C", help="Run the suite on each model, and compare them."),
    ] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="ROLE", help="Give those models to this agent alone.")
    ] = None,
    variants: Annotated[
        bool, typer.Option("--variants", help="Compare the crew with the suite's `variants`.")
    ] = False,
) -> None:
    """Run a golden set's cases, then check them.

    Exits 0 if they pass, 1 if one fails, 2 on bad input, and 3 if it cannot decide. Of several
    models or variants, one that passes is enough.
    """
    from crewtrace.suites import baselines, suite_check
    from crewtrace.suites.gate import run_and_check
    from crewtrace.suites.runner import Runner

    targets = asked.targets(baseline)
    compared = _variants(asked.suite, models, agent, variants)
    flags = {"--record": record, "--replay": replay, "--save-baseline": save_baseline}
    if compared and (flag := next(filter(flags.get, flags), None)):
        raise CrewtraceError(f"{flag} is for one crew. Leave it out when comparing several.")
    harness = asked.harness("test", experiment, record=record, replay=replay, strict=strict)
    suite, store = asked.suite, asked.store
    gate = asked.gate(harness, baseline, unpaired=unpaired)
    if compared:
        from crewtrace.experiments.comparison import compare

        with resumable(harness), running(harness, len(compared)):
            found = compare(harness, gate, compared)
        raise typer.Exit(report_output.publish_experiment(found, store, targets))
    if save_baseline and asked.patterns:
        raise CrewtraceError("a baseline holds every case. Leave out -k, or --save-baseline.")
    if save_baseline and not baseline:
        # Runs that are about to become the baseline have nothing else to be compared with.
        gate = replace(gate, suite=suite_check.without_baseline(suite))
    runner = Runner(harness)
    imprecise = partial(baselines.imprecise_cases, suite, runner.progress, store)
    with resumable(harness):
        with running(harness):
            report, overview = run_and_check(
                runner,
                gate.check,
                harness.options.most_repeats,
                imprecise if save_baseline else None,
            )
        report_output.publish(report, overview, store, targets)
        if save_baseline:
            is_saved, notes = baselines.save(suite, runner.progress, store, save_baseline)
            note("\n".join(notes))
            raise typer.Exit(report.exit_code or (0 if is_saved else _UNDECIDED))
    raise typer.Exit(report.exit_code)


@app.command("add-case")
def add_case(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's id, its first digits, or `last`.")
    ],
    path: suite_options.SuiteFile,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Default: after the run's id.")
    ] = None,
    mock_tools: suite_options.MockTools = False,
    store: options.Store = None,
) -> None:
    """Add a stored run, or its conversation, to a golden set."""
    from crewtrace.suites import from_run
    from crewtrace.suites.add_case import add_proposal
    from crewtrace.suites.suite import tidy_name

    prefix = None if run.lower() == "last" else options.typed_id(run, "run")
    proposal = from_run.propose(store, prefix, mock_tools=mock_tools)
    name = tidy_name(options.valid_text(name or "")) or proposal.name
    typer.echo(printable(add_proposal(path, name, proposal)), nl=False)
    for warning in proposal.warnings:
        note(f"warning: {warning}.")
    note(f"Added to {path}. Edit its `expect` to say what should happen.")


def _variants(
    suite: Suite, models: list[str] | None, agent: str | None, is_listed_wanted: bool
) -> list[Variant]:
    from crewtrace.model.variant import Variant
    from crewtrace.suites.variant_keys import MOST_VARIANTS, UNCHANGED, of_setting

    named = [
        name for each in models or () for name in options.valid_text(each).replace(",", " ").split()
    ]
    if not named and (models or agent is not None):
        raise CrewtraceError("name the models to try, as in --models gpt-4o-mini,gpt-4o.")
    if is_listed_wanted and not suite.variants:
        raise CrewtraceError(f"{suite.path} has no `variants:`. docs/experiments.md shows some.")
    if suite.variants and not (is_listed_wanted or named):
        note(f"The suite lists {count(len(suite.variants), 'variant')}, which --variants runs.")
    role = options.valid_text(agent or "").strip() or None
    found = [Variant(UNCHANGED), *suite.variants] if is_listed_wanted else []
    found += [Variant(name, tuple(of_setting("model", name, role))) for name in named]
    names = [each.name for each in found]
    if twice := [name for name in names if names.count(name) > 1]:
        raise CrewtraceError(f"{one_line(twice[0])} is named twice. --repeat runs it more often.")
    if len(named) > MOST_VARIANTS:
        raise CrewtraceError(f"--models takes at most {MOST_VARIANTS} models.")
    return found
