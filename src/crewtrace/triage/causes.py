"""Names the causes of what went wrong in one run."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from crewtrace.model.failures import CauseKind, Example
from crewtrace.store.failures import BrokenRule, FailedCall, RunOutcome
from crewtrace.triage import patterns


class Cause(NamedTuple):
    kind: CauseKind
    subject: str
    identity: str

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(self).encode()).hexdigest()[:12]


@dataclass(slots=True)
class Sighting:
    """One cause in one run, however often it struck there."""

    run: RunOutcome
    example: Example
    is_fatal: bool = False
    rules: set[str] = field(default_factory=set)


def of_run(
    run: RunOutcome, calls: Sequence[FailedCall], broken: Sequence[BrokenRule]
) -> dict[Cause, Sighting]:
    """Find a run's causes. An error that rose, or broke a rule, counts where it began."""
    found: dict[Cause, Sighting] = {}
    by_span: dict[str | None, Sighting] = {}

    def add(kind: CauseKind, subject: str, span_id: str | None, message: str) -> Sighting:
        if (cause := _cause(kind, subject, "" if kind == "rule" else message)) not in found:
            found[cause] = Sighting(run, Example(run.run_id, span_id, message))
        return found[cause]

    def origin(message: str) -> Sighting | None:
        errors = (each for cause, each in reversed(found.items()) if cause.kind != "rule")
        return next((e for e in errors if patterns.repeats(message, e.example.message)), None)

    for call in sorted(calls, key=lambda call: call.delegation):
        kind: CauseKind = "tool" if call.kind == "tool" else "model"
        risen = origin(call.error or "") if call.delegation else None
        by_span[call.span_id] = risen or add(
            kind, call.subject or "", call.span_id, call.error or ""
        )
    if run.has_failed:
        # Some tools mark the spans above a failed call, and give them no message.
        risen = origin(run.error) if run.error else next(reversed(found.values()), None)
        (risen or add("run", "", run.root_span_id, run.error or "")).is_fatal = True
    for each in broken:
        message, own = each.message or "", by_span.get(each.span_id)
        if not (own and patterns.repeats(message, own.example.message)):
            own = origin(message)
        (own or add("rule", each.rule, each.span_id, message)).rules.add(each.rule)
    return found


@lru_cache(maxsize=4096)
def _cause(kind: CauseKind, subject: str, message: str) -> Cause:
    return Cause(kind, subject, patterns.identity(patterns.pattern(message)))
