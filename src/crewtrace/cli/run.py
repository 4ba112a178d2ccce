"""Defines `crewtrace run`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crewtrace.cli import options
from crewtrace.cli.app import app
from crewtrace.errors import CrewtraceError
from crewtrace.text import count, listing, one_line, printable, short_id

if TYPE_CHECKING:
    from crewtrace.integrations.launch import Captured

_UNDECIDED = 3


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="The program and its arguments.")
    ],
    store: options.Store = None,
    experiment: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The version under test. Default: a new name."),
    ] = None,
    case: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The input's name. Default: a digest of the inputs."),
    ] = None,
    check: Annotated[
        list[str] | None,
        typer.Option(metavar="RULES", help="Then judge this command's runs. Repeatable."),
    ] = None,
    enforce: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RULES",
            help="Block tool calls that break these, and stop runs over budget. Repeatable.",
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help="With --enforce: run everything, and say what would be blocked."
        ),
    ] = False,
    fail_open: Annotated[
        bool,
        typer.Option("--fail-open", help="With --enforce: allow what the guard cannot judge."),
    ] = False,
) -> None:
    """Trace a program, with no change to its code.

    Put -- before the program, as in `crewtrace run -- crewai run`.
    """
    from crewtrace.integrations.enforcement import Enforcement
    from crewtrace.integrations.launch import captured, launch

    if not enforce and (dry_run or fail_open):
        raise CrewtraceError("--dry-run and --fail-open are about the guard. Add --enforce RULES.")
    for option, paths in (("--check", check), ("--enforce", enforce)):
        if "--" in (paths or ()):
            raise CrewtraceError(f"{option} needs a rule file or folder, as in `{option} rules/`.")
    enforcement = Enforcement.of(enforce, dry_run, fail_open) if enforce else None
    if enforcement:
        enforcement.guard()  # for its errors; each of the program's processes makes its own
    if check:
        from crewtrace.rules.loader import load

        load(check)  # a mistake in them is told before the program has spent any tokens
    program = launch(
        command,
        store=store,
        experiment=experiment,
        case=case,
        keep_stdout=bool(check),
        enforcement=enforcement,
    )
    codes = set()
    if not program.runs:
        _say(f"nothing was captured: {program.why_nothing_was_captured()}")
        codes.add(_UNDECIDED if check else 0)
    if enforcement and not program.crewai_imported:
        _say("the guard never started, so no rule was enforced.")
        codes.add(_UNDECIDED)
    for place, run_ids in program.runs.items():
        try:
            found = captured(place, run_ids)
            _report(found, is_guarded=bool(enforcement))
            if check:
                codes.add(_judge(check, found))
        except CrewtraceError as error:
            _say(str(error))
            codes.add(2 if check else 0)
    raise typer.Exit(program.exit_code or min(codes - {0}, default=0))


def _judge(rules: list[str], found: Captured) -> int:
    from crewtrace.cli.check import check_and_print
    from crewtrace.store.selection import Selection

    code = 0
    if found.run_ids:  # a selection of no ids would be every run in the store
        code = check_and_print(rules, found.store, Selection(runs=found.run_ids))
    return code or (_UNDECIDED if found.missing else 0)


def _report(found: Captured, is_guarded: bool) -> None:
    from shlex import quote

    from crewtrace.integrations.launch import blocked_calls

    if found.run_ids:
        troubled = "".join(f", {n:,} {status}" for status, n in found.not_ok.items())
        experiments = listing([one_line(name) for name in found.experiments])
        _say(
            f"captured {count(len(found.run_ids), 'run')} ({count(found.llm_calls, 'model call')}, "
            f"{count(found.tool_calls, 'tool call')}{troubled}) as experiment {experiments}"
        )
        if is_guarded and (blocked := blocked_calls(found)):
            _say(f"blocked {count(blocked, 'tool call')}")
        is_default = Path(found.store) == Path(".crewtrace").resolve()
        where = "" if is_default else f" --store {quote(found.store)}"
        _say(f"see the last with: crewtrace show {short_id(found.run_ids[-1])}{where}")
    if found.missing:
        _say(
            f"{count(found.missing, 'run')} could not be written to {found.store}. "
            "Try `crewtrace doctor`."
        )


def _say(message: str) -> None:
    print(f"crewtrace: {printable(message)}", file=sys.stderr)
