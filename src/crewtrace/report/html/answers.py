"""Reads the answers of the runs that a report sets side by side."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from crewtrace.model.run import RunDetails
from crewtrace.report.fields import cut_note
from crewtrace.report.html.contents import LONGEST_MARKED_TEXT, LONGEST_TEXT, Reader
from crewtrace.store import runs
from crewtrace.store.database import NoStore, reading
from crewtrace.store.selection import Selection
from crewtrace.text import count, one_line, short_id

MOST_CASES = 500
_MOST_CHARACTERS = 1_500_000  # of all the answers together


class Answer(NamedTuple):
    text: str
    note: str


def answers(run_ids: Collection[str], store: str | None) -> dict[str, Answer]:
    """Read the answers of those of the runs that the store has."""
    if not run_ids:
        return {}
    try:
        with reading(store) as db:
            found = runs.details(db, Selection().among(run_ids), LONGEST_MARKED_TEXT + 1)
    except NoStore:
        return {}
    longest = min(LONGEST_TEXT, _MOST_CHARACTERS // len(run_ids))
    return {run.run_id: _answer(run, longest) for run in found}


def _answer(run: RunDetails, longest: int) -> Answer:
    source = f"Run {short_id(run.run_id)}"
    if not run.output:
        why = f"failed: {one_line(run.error, 300)}" if run.error else "recorded no answer."
        return Answer("", f"{source} {why}")
    source += cut_note(run.output, run.output_cut)
    if len(run.output) > LONGEST_MARKED_TEXT:  # its end was not read
        return Answer(run.output[:longest], f"{source}: the first {count(longest, 'character')}.")
    passage = Reader().passage("", run.output, longest)
    cut = f", with {count(passage.left_out, 'character')} left out at […]"
    return Answer(passage.text, f"{source}{cut if passage.left_out else ''}.")
