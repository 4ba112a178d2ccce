"""Defines the Typer application that every command registers with."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_type_hints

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
    "bisect",
    "mutate",
    "coverage",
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


Command = Callable[..., None]


def with_options(**groups: Callable[..., object]) -> Callable[[Command], Command]:
    """Give a command groups of options. It gets what each group's function makes of them."""

    def decorate(command: Command) -> Command:
        members = {name: _parameters(make) for name, make in groups.items()}
        flat = [each for own in _parameters(command) for each in members.get(own.name, [own])]

        @wraps(command)
        def wrapper(**given: Any) -> None:
            for name, make in groups.items():
                given[name] = make(**{each.name: given.pop(each.name) for each in members[name]})
            command(**given)

        vars(wrapper)["__signature__"] = Signature(flat)
        wrapper.__annotations__ = {each.name: each.annotation for each in flat}
        return wrapper

    return decorate


def _parameters(function: Callable[..., object]) -> list[Parameter]:
    hints = get_type_hints(function, include_extras=True)
    return [
        each.replace(kind=Parameter.KEYWORD_ONLY, annotation=hints[name])
        for name, each in signature(function).parameters.items()
    ]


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
