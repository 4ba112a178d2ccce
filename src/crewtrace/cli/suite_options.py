"""Defines the options of every command that runs a suite, and sets such a command up."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crewtrace.cli import options, report_output
from crewtrace.errors import CrewtraceError
from crewtrace.text import count, listing, one_line, printable

if TYPE_CHECKING:
    from crewtrace.suites.gate import Gate
    from crewtrace.suites.harness import Harness
    from crewtrace.suites.job import Recordings
    from crewtrace.suites.suite import Suite

_INTERRUPTED = 130

SuiteFile = Annotated[Path, typer.Argument(metavar="SUITE", help="A golden set's YAML file.")]
Baseline = Annotated[
    str | None, typer.Option(metavar="FILE|EXPERIMENT", help="What to compare the runs with.")
]
NewExperiment = Annotated[
    str | None, typer.Option(metavar="NAME", help="The version under test. Default: a new name.")
]
MockTools = Annotated[
    bool, typer.Option("--mock-tools", help="Mock a new case's tool results, and run no real tool.")
]


@dataclass
class SuiteOptions:
    path: SuiteFile
    patterns: Annotated[
        list[str] | None,
        typer.Option(
            "-k",
            metavar="NAME",
            help="Only cases with this in their name, and those they require. Repeatable.",
        ),
    ] = None
    repeat: Annotated[
        str,
        typer.Option(
            metavar="N|auto", help="Run each case N times, or until the verdict is settled."
        ),
    ] = "1"
    max_repeat: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=1000, help="The most runs of a case for auto. Default: 12."
        ),
    ] = None
    jobs: Annotated[
        int, typer.Option("--jobs", "-j", metavar="N", min=1, max=64, help="Run N at once.")
    ] = 1
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Stop and fail a run after 90s, 5m, ...")
    ] = None
    max_cost: Annotated[
        str | None, typer.Option(metavar="USD", help="Stop once the suite's models cost this.")
    ] = None
    max_tokens: Annotated[
        str | None, typer.Option(metavar="N", help="Stop once they have used these.")
    ] = None
    reuse: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Ask the model only what these recordings do not answer."),
    ] = None
    resume: Annotated[
        bool, typer.Option("--resume", help="Keep the cases that finished last time.")
    ] = False
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Show CrewAI's own panels for each run.")
    ] = False
    format: report_output.Format = None
    output: report_output.Output = None
    store: options.Store = None

    def __post_init__(self) -> None:
        from crewtrace.suites import auto_repeat

        self._repeats = auto_repeat.parse(self.repeat, self.max_repeat)

    @cached_property
    def whole_suite(self) -> Suite:
        from crewtrace.suites import loader

        suite = loader.load(self.path)
        for warning in suite.warnings:
            note(f"warning: {warning}")
        return suite

    @cached_property
    def suite(self) -> Suite:
        from crewtrace.suites.suite import chooses

        if not (patterns := self.patterns):
            return self.whole_suite
        part = self.whole_suite.matching(patterns)
        if extra := [one_line(n) for n in part.cases if not any(chooses(p, n) for p in patterns)]:
            note(f"Also running what the chosen cases require: {listing(extra)}.")
        return part

    def targets(self, baseline: str | None = None) -> report_output.Targets:
        return report_output.targets(self.format, self.output, baseline)

    def harness(
        self,
        command: str,
        experiment: str | None,
        *,
        record: Path | None = None,
        replay: Path | None = None,
        strict: bool = False,
    ) -> Harness:
        from crewtrace.rules import quantity
        from crewtrace.suites import spend_limit
        from crewtrace.suites.harness import Harness, RunOptions

        first_runs, most_runs = self._repeats
        asked = RunOptions(
            store=self.store,
            experiment=experiment and options.valid_text(experiment),
            repeat=first_runs,
            most_repeats=most_runs,
            jobs=self.jobs,
            timeout_s=spend_limit.limit("--timeout", self.timeout, quantity.SECONDS),
            recordings=_recordings(self.suite, record, replay, self.reuse),
            resume=self.resume,
            strict=strict,
            verbose=self.verbose,
        )
        cap = spend_limit.Cap(
            spend_limit.limit("--max-cost", self.max_cost, quantity.DOLLARS),
            spend_limit.limit("--max-tokens", self.max_tokens, quantity.COUNT),
        )
        return Harness(self.suite, asked, spend_limit.SpendLimit(cap), note, command)

    def gate(self, harness: Harness, baseline: str | None, *, unpaired: bool = False) -> Gate:
        from crewtrace.suites import baselines
        from crewtrace.suites.gate import Gate
        from crewtrace.suites.suite import chooses

        def is_wanted(name: str) -> bool:
            return name in self.suite.cases or any(chooses(p, name) for p in self.patterns or ())

        baseline = baseline and options.valid_text(baseline)
        baselines.require_usable(baseline, self.store, harness.experiment)
        wanted = is_wanted if self.patterns else None
        return Gate(self.suite, self.store, baseline, harness.options.strict, wanted, unpaired)


@contextmanager
def resumable(harness: Harness) -> Iterator[None]:
    """Do a command's work with its judges under its cap, and say how to go on after Ctrl-C."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with harness.judging():
            yield
    except KeyboardInterrupt:
        kept = count(harness.finished, "finished run")
        note(f"Interrupted, with {kept} kept. Add --resume to go on from here.")
        raise typer.Exit(_INTERRUPTED) from None
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def running(harness: Harness, variants: int = 1, rest: str = "") -> Iterator[None]:
    """Say what is about to run, and run the block under a progress bar."""
    from crewtrace.judges.spend import summary

    suite, asked = harness.suite, harness.options
    runs = len(suite.cases) * asked.repeat * variants
    cases = f"{count(len(suite.cases), 'case')} of {suite.path}"
    cases += f" on {count(variants, 'variant')}," if variants > 1 else ""
    total = f": {'at least ' * bool(asked.most_repeats)}{count(runs, 'run')}"
    total = total if rest or variants > 1 else ""
    note(f"Running {cases} as experiment {one_line(harness.experiment)}{total}.{rest}")
    with harness.running():
        harness.progress.expect(runs)
        yield
    if harness.user_bills:
        note(f"The simulated user {summary(harness.user_bills)}.")


def note(text: str) -> None:
    typer.echo(printable(text), err=True)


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
