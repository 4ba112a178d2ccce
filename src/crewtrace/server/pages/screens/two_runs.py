"""Sets two runs side by side."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import NamedTuple

from starlette.exceptions import HTTPException

from crewtrace.compare import changes
from crewtrace.evaluation import profile
from crewtrace.model.stored_span import StoredToolCall
from crewtrace.rules.plan import Plan
from crewtrace.server.pages import listing
from crewtrace.server.pages.visit import View, Visit, named_run
from crewtrace.store import spans
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection

MOST_CALLS = 500
_LONGEST_ARGUMENTS = 400


class CallPair(NamedTuple):
    calls: tuple[StoredToolCall | None, StoredToolCall | None]
    differs: bool


def show(visit: Visit, db: Store) -> View:
    if not {"a", "b"} <= visit.given.keys():
        raise HTTPException(400, "Name two runs, as compare?a=ID&b=ID.")
    both = [named_run(db, visit.given[side]) for side in "ab"]
    sides = listing.judged(db, both)
    calls = [spans.tool_calls(db, [run], _LONGEST_ARGUMENTS) for run in both]
    before, after = (profile.of(Plan.of(db, Selection().among([run.run_id]))) for run in both)
    by_rule = [{each.rule: each for each in side.verdicts} for side in sides]
    values = {
        "sides": sides,
        "rules": {rule: [own.get(rule) for own in by_rule] for rule in by_rule[1] | by_rule[0]},
        "calls": list(_aligned(calls[0][:MOST_CALLS], calls[1][:MOST_CALLS])),
        "most_calls": MOST_CALLS if max(map(len, calls)) > MOST_CALLS else None,
        "changes": changes.between(before, after),
    }
    return View("two_runs.html", values)


def _aligned(old: Sequence[StoredToolCall], new: Sequence[StoredToolCall]) -> Iterator[CallPair]:
    """Pair calls by their tools. A pair differs in its tool, or in how the call ended."""
    matcher = SequenceMatcher(None, [c.tool for c in old], [c.tool for c in new], autojunk=False)
    for tag, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        for a, b in zip_longest(old[old_from:old_to], new[new_from:new_to]):
            yield CallPair((a, b), tag != "equal" or a.outcome != b.outcome)
