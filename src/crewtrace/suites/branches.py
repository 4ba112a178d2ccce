"""Finds the parts of a Flow that no case went through."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from crewtrace.model.case_results import Untaken
from crewtrace.model.run import Run
from crewtrace.store.protocol import Store
from crewtrace.store.runs import definitions
from crewtrace.store.selection import Selection
from crewtrace.store.spans import method_calls

# CrewAI gives these to every conversational Flow, so they are nothing that a suite has missed.
_CHAT_METHODS = {"converse_turn", "end_conversation", "answer_from_history_turn"}
_CHAT_LABELS = {"converse", "end", "answer_from_history"}


def is_conversational(definition: Mapping[str, Any]) -> bool:
    return "converse_turn" in (definition.get("methods") or ())


def untaken(db: Store, runs: Sequence[Run]) -> tuple[Untaken, ...]:
    declared = definitions(db, Selection().among(run.run_id for run in runs))
    flows = {each["name"]: each for each in declared if each.get("kind") == "flow"}
    taken: dict[str | None, set[str | None]] = defaultdict(set)
    for name in (name for name, flow in flows.items() if is_conversational(flow)):
        taken[name] |= _CHAT_METHODS | _CHAT_LABELS
    for call in method_calls(db, runs) if flows else ():
        taken[call.flow] |= {call.method, call.route}
    found = (
        Untaken(
            name,
            tuple(label for label in flow.get("labels") or () if label not in taken[name]),
            tuple(method for method in flow.get("methods") or () if method not in taken[name]),
        )
        for name, flow in sorted(flows.items())
    )
    return tuple(each for each in found if each.labels or each.methods)
