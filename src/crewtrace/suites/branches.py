"""Finds the parts of a Flow that no case went through."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from crewtrace.model.case_results import Untaken
from crewtrace.model.run import Run
from crewtrace.store.protocol import Store
from crewtrace.store.runs import definitions
from crewtrace.store.selection import Selection
from crewtrace.store.spans import method_calls


def untaken(db: Store, runs: Sequence[Run]) -> tuple[Untaken, ...]:
    declared = definitions(db, Selection().among(run.run_id for run in runs))
    flows = {each["name"]: each for each in declared if each.get("kind") == "flow"}
    taken: dict[str | None, set[str | None]] = defaultdict(set)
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
