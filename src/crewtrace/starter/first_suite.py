"""Drafts a first golden set from stored runs, a case for each as `add-case` would write it."""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from crewtrace.errors import CrewtraceError
from crewtrace.model.run import Run
from crewtrace.rules.loader import DEFAULT_FOLDER
from crewtrace.starter.source_target import target_for
from crewtrace.store import runs
from crewtrace.store.database import reading
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.suites import from_run
from crewtrace.suites.add_case import as_yaml
from crewtrace.text import one_line, printable

MOST_CASES = 10
_LOOKED_AT = 500  # of the newest runs
_MOST_TRIED = 50
_MOST_BYTES_OF_A_CASE = 50_000
_UNKNOWN_TARGET = "your_module:YourCrew"
_OPENING = (
    "# Made from stored runs. Each `expect` is what a run did. Edit it to say what should happen.\n"
    "# A case has the name that its runs have, so that a baseline of those runs pairs with it.\n"
)


@dataclass
class FirstSuite:
    path: Path | None = None
    text: str = ""
    has_target: bool = False
    notes: list[str] = field(default_factory=list)


def draft(store: str | None) -> FirstSuite:
    """Draft a suite for the crew that has most of the newest good runs."""
    suite = FirstSuite()
    with reading(store) as db:
        good = runs.find(db, Selection(statuses=("ok",), last=_LOOKED_AT))[::-1]
        if not good:
            return suite
        [(name, _)] = Counter(run.name for run in good).most_common(1)
        cases = _cases(db, [run for run in good if run.name == name], suite.notes)
    if cases:
        target = target_for(name or "")
        stem = re.sub(r"[^a-z0-9]+", "-", (name or "").lower())[:40].strip("-")
        suite.path, suite.has_target = Path(f"{stem or 'crew'}.suite.yaml"), bool(target)
        keys = {"target": target or _UNKNOWN_TARGET, "rules": f"{DEFAULT_FOLDER}/", "cases": cases}
        suite.text = _OPENING + as_yaml(keys)
        if not target:
            suite.notes.append(
                f"the source does not show what makes {one_line(name or 'the crew')}. "
                f"Name it as the `target` of {suite.path}"
            )
    return suite


def _cases(db: Store, newest_first: list[Run], notes: list[str]) -> dict[str, Any]:
    """Propose a case for the newest run of each session, or else of each stored case."""
    newest: dict[str, Run] = {}
    for run in newest_first:
        newest.setdefault(run.session_id or run.case_id or run.run_id, run)
    cases: dict[str, Any] = {}
    seen, refusal = set(), ""
    for run in list(newest.values())[:_MOST_TRIED]:
        [details] = runs.details(db, Selection().among([run.run_id]))
        try:
            proposal = from_run.propose_from(db, details, mock_tools=False)
        except CrewtraceError as error:
            refusal = refusal or str(error).rstrip(".")
            continue
        asked = json.dumps({**proposal.body, "expect": None}, sort_keys=True)
        if len(asked) > _MOST_BYTES_OF_A_CASE:
            refusal = refusal or "the runs' inputs are too large for a suite file"
        elif asked not in seen:
            seen.add(asked)
            name = _name(run, proposal, cases)
            cases[name] = proposal.body
            notes += [f"in case '{one_line(name)}', {warning}" for warning in proposal.warnings]
        if len(cases) == MOST_CASES:
            break
    if not cases:
        notes.append(f"no suite is written, as {refusal}")
    return cases


def _name(run: Run, proposal: from_run.Proposal, taken: dict[str, Any]) -> str:
    name = run.case_id or ""
    is_usable = 0 < len(name) <= 200 and printable(name) == name and name not in (*taken, "name")
    return name if is_usable and "turns" not in proposal.body else proposal.name
