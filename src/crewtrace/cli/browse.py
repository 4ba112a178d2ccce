"""Defines `runs`, `show` and `sql`, which look at what is stored."""

from __future__ import annotations

import sys
from dataclasses import replace
from enum import Enum
from typing import TYPE_CHECKING, Annotated

import typer

from crewtrace.cli import options
from crewtrace.cli.app import app, with_options
from crewtrace.errors import CrewtraceError
from crewtrace.store.selection import SORTS, STATUSES, Selection
from crewtrace.text import count, listing, one_line, printable

if TYPE_CHECKING:
    from crewtrace.store.protocol import Store


class RowFormat(str, Enum):
    table = "table"
    json = "json"
    csv = "csv"


class TreeFormat(str, Enum):
    tree = "tree"
    json = "json"


Rows = Annotated[
    RowFormat,
    typer.Option("--format", case_sensitive=False, help="json is an array of objects."),
]


@app.command()
@with_options(selection=options.selection)
def runs(
    store: options.Store = None,
    *,
    selection: Selection,
    search: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="Only runs with this text, in any letter case, in their inputs, messages, "
            "arguments, results, errors or ids.",
        ),
    ] = None,
    status: Annotated[
        list[str] | None,
        typer.Option(
            "--status",
            metavar="STATUS",
            help=f"Only runs that are: {', '.join(STATUSES)}. Repeatable.",
        ),
    ] = None,
    sort: Annotated[
        str | None,
        typer.Option(metavar="FIGURE", help=f"List the largest first, by: {', '.join(SORTS)}."),
    ] = None,
    form: Rows = RowFormat.table,
) -> None:
    """List runs, oldest first."""
    selection = replace(
        selection,
        search=options.search_text(search or ""),
        statuses=tuple(options.choice(each, STATUSES, "--status") for each in status or ()),
        sort=None if sort is None else options.choice(sort, SORTS, "--sort"),
    )
    print_runs(store, selection, form)


def print_runs(store: str | None, selection: Selection, form: RowFormat) -> None:
    from crewtrace.report import console
    from crewtrace.report.run_list import run_summary, run_table
    from crewtrace.store.database import reading
    from crewtrace.store.runs import find

    if form != RowFormat.table:
        _print_query(
            f"SELECT * FROM runs ORDER BY {selection.view_order()}", store, selection, form
        )
        return
    with reading(store) as db:
        if not (listed := find(db, selection)):
            note_if_none_selected(db, selection)
    if listed:
        out = console.stdout()
        console.print_lines(out, run_table(listed, console.margin(out)))
        console.stderr().print(run_summary(listed), style="dim")


@app.command()
@with_options(selection=options.selection)
def show(
    run_id: Annotated[
        str | None,
        typer.Argument(metavar="RUN", help="A run's id, its first digits, or `last`, the default."),
    ] = None,
    span: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Mark this span, and print all of it with its messages."),
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Print long values whole.")] = False,
    store: options.Store = None,
    *,
    selection: Selection,
    form: Annotated[
        TreeFormat,
        typer.Option("--format", case_sensitive=False, help="json is an array of spans."),
    ] = TreeFormat.tree,
) -> None:
    """Draw one run as a tree, with times, tokens and outcomes.

    With --session and no RUN, it draws each run of the session in order.
    """
    from crewtrace.report import console, streams
    from crewtrace.report.span_details import span_details
    from crewtrace.report.table import json_array
    from crewtrace.report.tree import Layout, run_header, span_object, tree_lines
    from crewtrace.store.database import reading
    from crewtrace.store.run_tree import load_run

    if selection.sessions and run_id is None and span is None:
        _show_sessions(store, selection, full, form)
        return
    prefix = options.typed_id(run_id, "run") if run_id and run_id.lower() != "last" else None
    with reading(store) as db:
        messages = span is not None or form == TreeFormat.json
        tree = load_run(db, selection, prefix, messages=messages)
    marked = None if span is None else tree.find(options.typed_id(span, "span"))

    out = console.stdout()
    if form == TreeFormat.json:
        streams.print_data(json_array(map(span_object, [marked] if marked else tree.nodes)))
        return
    layout = Layout(min(out.width, 120), full, out.options.ascii_only)
    console.print_lines(out, [*run_header(tree.run, layout), [], *tree_lines(tree, layout, marked)])
    if marked:
        console.print_lines(out, [[], *span_details(marked, layout.width)])


def _show_sessions(store: str | None, selection: Selection, full: bool, form: TreeFormat) -> None:
    from crewtrace.report import console, streams
    from crewtrace.report.session import session_lines
    from crewtrace.report.table import json_array
    from crewtrace.report.tree import Layout, span_object
    from crewtrace.store.database import reading
    from crewtrace.store.run_tree import load_trees
    from crewtrace.store.runs import details, one

    with reading(store) as db:
        found = details(db, selection) or [
            one(db, selection, None)
        ]  # which says that there is none
        trees = load_trees(db, found, messages=form == TreeFormat.json)
    if form == TreeFormat.json:
        streams.print_data(json_array(span_object(node) for tree in trees for node in tree.nodes))
        return
    out = console.stdout()
    layout = Layout(min(out.width, 120), full, out.options.ascii_only)
    for number, name in enumerate(dict.fromkeys(run.session_id for run in found)):
        own = [tree for tree in trees if tree.run.session_id == name]
        console.print_lines(out, [*[[]] * bool(number), *session_lines(own, layout)])


@app.command()
@with_options(selection=options.selection)
def sql(
    query: Annotated[str, typer.Argument(help="DuckDB SQL, or - to read it from standard input.")],
    store: options.Store = None,
    *,
    selection: Selection,
    form: Rows = RowFormat.table,
    parse_json: Annotated[
        bool,
        typer.Option(
            "--parse-json",
            help="Print JSON, with inputs, arguments, metadata and the views' other JSON columns"
            " as values and not as strings.",
        ),
    ] = False,
) -> None:
    """Query the stored runs with DuckDB SQL.

    The views are runs, sessions, spans, llm_calls, embedding_calls, tool_calls and scores. The
    options that select runs narrow them all.
    """
    if query == "-":
        query = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    if parse_json and form == RowFormat.csv:
        raise CrewtraceError("--parse-json prints JSON. Drop it, or drop --format csv")
    form = RowFormat.json if parse_json else form
    _print_query(options.valid_text(query), store, selection, form, parse_json=parse_json)


def _print_query(
    query: str,
    store: str | None,
    selection: Selection,
    form: RowFormat,
    *,
    parse_json: bool = False,
) -> None:
    from crewtrace.report import console, streams
    from crewtrace.report.query_table import query_table
    from crewtrace.report.table import csv_text, json_array
    from crewtrace.store.database import reading
    from crewtrace.store.runs import pinned, total
    from crewtrace.store.user_query import run_query

    # The store is let go before printing: a pager must not keep crews from folding.
    with reading(store) as db:
        found = pinned(db, selection)
        if not total(db, found):
            note_if_none_selected(db, selection)
        result = run_query(db, query, found, as_json=form == RowFormat.json)
    out = console.stdout()
    if form == RowFormat.json:
        streams.print_data(json_array(result.objects(parse_json=parse_json)))
    elif form == RowFormat.csv and result.names:
        text = csv_text(result.names, result.rows)
        streams.print_data(printable(text.replace("\r\n", "\n")) if out.is_terminal else text)
    elif result.names:
        console.print_lines(out, query_table(result, console.margin(out)))
        console.stderr().print(count(len(result.rows), "row"), style="dim")


def note_if_none_selected(db: Store, selection: Selection) -> None:
    from crewtrace.report.console import stderr
    from crewtrace.store.runs import Label, labels, total

    if total(db, selection):
        return
    if not (stored := total(db, Selection())):
        stderr().print("The store has no runs yet. `crewtrace doctor` says why none are captured.")
        return
    note = f"Nothing matches: {selection.describe()}. The store has {count(stored, 'run')}."
    filters: list[tuple[str, Label, tuple[str, ...]]] = [
        ("Experiments", "experiment", selection.experiments),
        ("Cases", "case_id", selection.cases),
        ("Crews", "name", selection.crews),
    ]
    for title, label, wanted in filters:
        if wanted:
            known = [one_line(name) for name in labels(db, label)]
            note += f"\n{title}: {listing(known, 10) or 'none'}"
    stderr().print(note)
