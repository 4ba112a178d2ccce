"""Defines `crewtrace test` and `crewtrace add-case`."""

from __future__ import annotations

import signal
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crewtrace.cli import options, report_output
from crewtrace.cli.app import app
from crewtrace.errors import CrewtraceError
from crewtrace.text import count, listing, one_line, printable, short_id

if TYPE_CHECKING:
    from crewtrace.evaluation.repeats import Look
    from crewtrace.model.case_results import SuiteReport
    from crewtrace.model.overview import Overview
    from crewtrace.suites.job import Recordings
    from crewtrace.suites.runner import Runner
    from crewtrace.suites.suite import Suite
    from crewtrace.suites.suite_check import SuiteProgress

_UNDECIDED, _INTERRUPTED = 3, 130

SuiteFile = Annotated[Path, typer.Argument(metavar="SUITE", help="A golden set's YAML file.")]


@app.command()
def test(
    path: SuiteFile,
    patterns: Annotated[
        list[str] | None,
        typer.Option(
            "-k",
            metavar="NAME",
            help="Only cases with this in their name, and those they require. Repeatable.",
        ),
    ] = None,
    repeat: Annotated[
        str,
        typer.Option(
            metavar="N|auto", help="Run each case N times, or until the verdict is settled."
        ),
    ] = "1",
    max_repeat: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=1000, help="The most runs of a case for auto. Default: 12."
        ),
    ] = None,
    jobs: Annotated[
        int, typer.Option("--jobs", "-j", metavar="N", min=1, max=64, help="Run N at once.")
    ] = 1,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Stop and fail a run after 90s, 5m, ...")
    ] = None,
    max_cost: Annotated[
        str | None, typer.Option(metavar="USD", help="Stop once the suite's models cost this.")
    ] = None,
    max_tokens: Annotated[
        str | None, typer.Option(metavar="N", help="Stop once they have used these.")
    ] = None,
    record: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save model replies and tool results.")
    ] = None,
    replay: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Answer from those, and never call out.")
    ] = None,
    reuse: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Ask the model only what those do not answer."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Keep the cases that finished last time.")
    ] = False,
    baseline: Annotated[
        str | None, typer.Option(metavar="FILE|EXPERIMENT", help="What to compare the runs with.")
    ] = None,
    unpaired: options.Unpaired = False,
    save_baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save these runs as a baseline.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail rules that apply to no run.")
    ] = False,
    format: report_output.Format = None,
    output: report_output.Output = None,
    store: options.Store = None,
    experiment: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The version under test. Default: a new name."),
    ] = None,
) -> None:
    """Run a golden set's cases, then check them.

    Exits 0 if they pass, 1 if one fails, 2 on bad input, and 3 if it cannot decide.
    """
    from crewtrace.judges.spend import paid_by
    from crewtrace.rules import quantity
    from crewtrace.suites import auto_repeat, baselines, loader, runner, spend_limit, suite_check
    from crewtrace.suites.suite import chooses

    baseline = baseline and options.valid_text(baseline)
    targets = report_output.targets(format, output, baseline)
    first_runs, most_runs = auto_repeat.parse(repeat, max_repeat)
    suite = _chosen(loader.load(path), patterns)
    for warning in suite.warnings:
        _note(f"warning: {warning}")
    recordings = _recordings(suite, record, replay, reuse)
    asked = runner.RunnerOptions(
        store=store,
        experiment=experiment and options.valid_text(experiment),
        repeat=first_runs,
        jobs=jobs,
        timeout_s=spend_limit.limit("--timeout", timeout, quantity.SECONDS),
        recordings=recordings,
        resume=resume,
        is_auto=bool(most_runs),
        strict=strict,
    )
    cap = spend_limit.Cap(
        spend_limit.limit("--max-cost", max_cost, quantity.DOLLARS),
        spend_limit.limit("--max-tokens", max_tokens, quantity.COUNT),
    )
    budget = spend_limit.SpendLimit(cap)
    running = runner.Runner(suite, asked, budget)
    baselines.require_usable(baseline, store, running.progress.experiment)
    if save_baseline and patterns:
        raise CrewtraceError("a baseline holds every case. Leave out -k, or --save-baseline.")

    def is_wanted(name: str) -> bool:
        return name in suite.cases or any(chooses(each, name) for each in patterns or ())

    # Runs that are about to become the baseline have nothing else to be compared with.
    judged = suite_check.without_baseline(suite) if save_baseline and not baseline else suite
    progress = running.progress

    def check(look: Look | None) -> tuple[SuiteReport, Overview]:
        return suite_check.check_suite(
            judged,
            progress,
            store,
            baseline=baseline,
            strict=strict,
            is_wanted=is_wanted if patterns else None,
            unpaired=unpaired,
            look=look,
        )

    imprecise = partial(baselines.imprecise_cases, suite, progress, store)
    auto = most_runs and auto_repeat.AutoRepeat(
        most_runs, progress, recordings, check, imprecise if save_baseline else None
    )
    with _resumable(progress), paid_by(budget), suite_check.judges_kept(recordings):
        _run(running, suite, resume, auto.next_round if auto else tuple)
        report, overview = check(auto.look if auto else None)
        report_output.publish(report, overview, store, targets)
        if save_baseline:
            is_saved, notes = baselines.save(suite, progress, store, save_baseline)
            _note("\n".join(notes))
            raise typer.Exit(report.exit_code or (0 if is_saved else _UNDECIDED))
    raise typer.Exit(report.exit_code)


@app.command("add-case")
def add_case(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's id, its first digits, or `last`.")
    ],
    path: SuiteFile,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Default: after the run's id.")
    ] = None,
    mock_tools: Annotated[
        bool, typer.Option("--mock-tools", help="Mock its tool results, and run no real tool.")
    ] = False,
    store: options.Store = None,
) -> None:
    """Add a stored run, or its conversation, to a golden set."""
    from crewtrace.suites import from_run
    from crewtrace.suites.add_case import add_case as add_to_suite
    from crewtrace.suites.suite import tidy_name

    prefix = None if run.lower() == "last" else options.typed_id(run, "run")
    proposal = from_run.propose(store, prefix, mock_tools=mock_tools)
    name = tidy_name(options.valid_text(name or "")) or proposal.name
    comment = f"From run {short_id(proposal.run_id)}. `expect` is what it did, not what it should."
    typer.echo(printable(add_to_suite(path, name, proposal.body, comment)), nl=False)
    for warning in proposal.warnings:
        _note(f"warning: {warning}.")
    _note(f"Added to {path}. Edit its `expect` to say what should happen.")


def _chosen(suite: Suite, patterns: list[str] | None) -> Suite:
    from crewtrace.suites.suite import chooses

    if not patterns:
        return suite
    part = suite.matching(patterns)
    if extra := [one_line(n) for n in part.cases if not any(chooses(p, n) for p in patterns)]:
        _note(f"Also running what the chosen cases require: {listing(extra)}.")
    return part


def _recordings(
    suite: Suite, record: Path | None, replay: Path | None, reuse: Path | None
) -> Recordings | None:
    from crewtrace.suites.job import Recordings

    flags = {"--record": record, "--replay": replay, "--reuse": reuse}
    if len(given := [flag for flag, folder in flags.items() if folder]) > 1:
        raise CrewtraceError(f"give either {given[0]} or {given[1]}, not both.")
    if (read := replay or reuse) and not read.expanduser().is_dir():
        raise CrewtraceError(f"there is no folder {read}. Make it with --record {read}.")
    if record:
        try:
            record.expanduser().mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CrewtraceError(f"cannot record in {record}: {error.strerror}.") from None
    if not (folder := record or read):
        return None
    recordings = Recordings(
        folder.expanduser().resolve(), "record" if record else "replay" if replay else "reuse"
    )
    if reuse:
        recordings.require_reusable(suite.cases)
    return recordings


def _run(
    running: Runner, suite: Suite, resume: bool, next_round: Callable[[], Collection[str]]
) -> None:
    from crewtrace.judges.spend import summary
    from crewtrace.suites.progress import progress_bar

    progress = running.progress
    if resume:
        kept = count(running.kept, "finished run")
        _note(f"Keeping {kept}. Edits to the crew's own code since then are not noticed.")
    cases = count(len(suite.cases), "case")
    _note(f"Running {cases} of {suite.path} as experiment {one_line(progress.experiment)}.")
    with progress_bar(suite, progress) as on_job_end:
        running.run(on_job_end, next_round)
    if running.user_bills:
        _note(f"The simulated user {summary(running.user_bills)}.")


@contextmanager
def _resumable(progress: SuiteProgress) -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        kept = count(len(progress.ended_jobs), "finished run")
        _note(f"Interrupted, with {kept} kept. Add --resume to go on from here.")
        raise typer.Exit(_INTERRUPTED) from None
    finally:
        signal.signal(signal.SIGTERM, before)


def _note(text: str) -> None:
    typer.echo(printable(text), err=True)
