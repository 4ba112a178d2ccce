"""The parts of a Flow that no case went through."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence

from crewtrace.model.case_results import Untaken
from crewtrace.store.protocol import Store
from crewtrace.store.sql_text import is_among


def untaken(db: Store, run_ids: Sequence[str]) -> tuple[Untaken, ...]:
    runs = f"stored_runs WHERE {is_among(run_ids)}"
    flows = {
        definition["name"]: definition
        for (text,) in db.rows(
            "SELECT definition FROM stored_definitions "
            f"WHERE digest IN (SELECT definition_digest FROM {runs})"
        )
        for definition in json.loads(text)
        if definition.get("kind") == "flow"
    }
    taken: dict[str, set[str]] = defaultdict(set)
    for lineage, method, route in db.rows(
        "SELECT DISTINCT lineage, subject, route FROM stored_spans WHERE kind = 'method' "
        f"AND start_ns >= (SELECT min(first_ns) FROM {runs}) AND {is_among(run_ids)}"
    ):
        for flow in [name for kind, name in json.loads(lineage) if kind == "flow"][-1:]:
            taken[flow] |= {method, route}
    found = (
        Untaken(
            name,
            tuple(label for label in flow.get("labels") or () if label not in taken[name]),
            tuple(method for method in flow.get("methods") or () if method not in taken[name]),
        )
        for name, flow in sorted(flows.items())
    )
    return tuple(each for each in found if each.labels or each.methods)
