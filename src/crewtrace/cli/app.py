"""Defines the Typer application that every command registers with."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_type_hints

import typer
from typer.core import TyperGroup

# In the order that a new user needs them.
TASKS = {
    "Get started": ("demo", "run", "init", "doctor"),
    "Look at runs": ("ui", "runs", "show", "failures", "sql"),
    "Gate a release": ("check", "baseline", "diff", "suggest", "score"),
    "Test a crew": ("test", "add-case", "bisect", "mutate", "coverage"),
    "Receive, move and keep traces": ("serve", "import", "export", "prune", "clickhouse-ddl"),
}


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        order = [name for names in TASKS.values() for name in names]
        return sorted(self.commands, key=order.index)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        widest = max(map(len, self.commands))
        for task, names in TASKS.items():
            room = formatter.width - widest - 4
            rows = [(n.ljust(widest), self.commands[n].get_short_help_str(room)) for n in names]
            with formatter.section(task):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_Commands,
    help="Trace CrewAI crews into DuckDB, and assert on what they did.",
    epilog="Try `crewtrace demo`, or in your project `crewtrace run -- crewai run`.",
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
