"""Defines the Typer application that every command registers with."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

_FIRST = (
    "demo",
    "run",
    "runs",
    "show",
    "ui",
    "init",
    "suggest",
    "baseline",
    "check",
    "diff",
    "test",
)


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        """List commands in the order that a new user needs them, then by name."""
        return [*_FIRST, *sorted(self.commands.keys() - _FIRST)]


app = typer.Typer(
    cls=_Commands,
    help="Trace CrewAI crews into DuckDB, and assert on what they did.",
    epilog="Start with `crewtrace demo`, or in your project `crewtrace run -- crewai run`.",
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"crewtrace {version('crewtrace')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass
