"""Defines `crewtrace failures`."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, Annotated

import typer

from crewtrace.cli import browse, options
from crewtrace.cli.app import app, with_options
from crewtrace.errors import CrewtraceError
from crewtrace.store.selection import Selection
from crewtrace.text import count, listing, one_line

if TYPE_CHECKING:
    from crewtrace.model.failures import Failures
    from crewtrace.rules.judge_question import Judge
    from crewtrace.store.protocol import Store


class GroupFormat(str, Enum):
    text = "text"
    json = "json"


@app.command()
@with_options(selection=options.selection)
def failures(
    rules: Annotated[
        list[str] | None,
        typer.Argument(metavar="RULES", help="Rule files or folders. With none, errors alone."),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="KEY", help="List the runs of the group with this key.")
    ] = None,
    top: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="Only the largest N groups. Default: 20, or in JSON all."
        ),
    ] = None,
    store: options.Store = None,
    *,
    selection: Selection,
    form: Annotated[
        GroupFormat,
        typer.Option("--format", case_sensitive=False, help="json is an array of objects."),
    ] = GroupFormat.text,
) -> None:
    """Group errors and broken rules by cause, largest first.

    It takes all runs unless they are narrowed, and exits 0 whatever it finds.
    """
    from crewtrace.report import console, streams
    from crewtrace.report.failures import group_lines, group_object, summary
    from crewtrace.report.table import json_array

    found, notes = _find(rules or [], store, selection.as_written())
    if group is not None:
        if not (chosen := found.group(group.strip().lower())):
            raise CrewtraceError(
                f"there is no group '{one_line(group)}' among {selection.describe()}. "
                "Give a key that `crewtrace failures` prints, with the same rules."
            )
        rows = browse.RowFormat.json if form == GroupFormat.json else browse.RowFormat.table
        browse.print_runs(store, Selection().among(chosen.run_ids), rows)
        return
    if form == GroupFormat.json:
        streams.print_data(json_array(map(group_object, found.groups[:top])))
    elif found.runs:
        out, shown = console.stdout(), found.groups[: top or 20]
        for each in shown:
            lines = group_lines(each, store, out.options.ascii_only, console.margin(out))
            console.print_lines(out, [*lines, []])
        rest = f" These are the largest {len(shown):,}; --top gives more."
        notes.insert(0, summary(found) + rest * (len(shown) < len(found.groups)))
    for note in notes:
        console.stderr().print(note, style="dim")


def _find(paths: list[str], store: str | None, selection: Selection) -> tuple[Failures, list[str]]:
    """Find the groups, with a note on each rule that may have broken in more runs."""
    from crewtrace.evaluation.results import evaluate
    from crewtrace.integrations.judge_client import connect
    from crewtrace.judges.session import with_judges
    from crewtrace.rules import loader
    from crewtrace.rules.plan import Plan
    from crewtrace.triage import groups

    rules = loader.load(paths) if paths else []

    def find(db: Store, judge: Judge) -> tuple[Failures, list[str]]:
        browse.note_if_none_selected(db, selection)
        notes = []
        if banded := [f"'{one_line(rule.name)}'" for rule in rules if rule.has_bands]:
            notes.append(f"Only `crewtrace check --baseline` judges a band: {listing(banded)}.")
        if not (single := [rule.run_by_run() for rule in rules if rule.decides_single_runs]):
            return groups.find(db, selection), notes
        results = evaluate(Plan.of(db, selection, judge), single)
        for each in results.rules:
            name = one_line(each.rule.name)
            notes += [f"'{name}': {one_line(typo, 300)}" for typo in each.typos]
            if each.counts.undecided:
                runs = count(each.counts.undecided, each.rule.settings.per)
                notes.append(
                    f"'{name}' is undecided in {runs}: {one_line(each.doubts[0].message, 300)}"
                )
        return groups.find(db, selection, groups.broken_in(results)), notes

    return with_judges(store, connect, find)
