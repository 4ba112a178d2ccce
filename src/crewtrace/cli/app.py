"""The Typer application that every command registers with."""

import typer

app = typer.Typer(
    help="Trace CrewAI crews into DuckDB, and assert on what they did.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _options() -> None:
    pass
