"""Chooses which copy of a span to keep, and counts what a merge changed. Both engines use it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import starmap
from typing import NamedTuple

from crewtrace import conventions as names
from crewtrace.ingest.run_rows import RunRow
from crewtrace.model.heartbeat import Heartbeat
from crewtrace.model.span import Span, fuller


@dataclass
class Added:
    """Counts of what a merge changed."""

    spans: int = 0  # new, or fuller than the stored copy
    runs: int = 0  # new
    offered: int = 0  # distinct spans that it was given
    scores: int = 0  # new or changed

    def __iadd__(self, other: Added) -> Added:
        self.spans += other.spans
        self.runs += other.runs
        self.offered += other.offered
        self.scores += other.scores
        return self


class SessionStart(NamedTuple):
    session_digest: int
    first_ns: int


def session_starts(runs: Iterable[RunRow]) -> list[SessionStart]:
    firsts: dict[int, int] = {}
    for run in runs:
        if (digest := run.session_digest) is not None:
            firsts[digest] = min(run.start_ns, firsts.get(digest, run.start_ns))
    return list(starmap(SessionStart, firsts.items()))


def cut_short(session_digests: Iterable[int]) -> list[SessionStart]:
    """Give rows that show these sessions to have lost runs, by starting before any that is left."""
    return [SessionStart(digest, 0) for digest in session_digests]


def by_trace(spans: Iterable[Span]) -> dict[str, dict[str, Span]]:
    traces: dict[str, dict[str, Span]] = defaultdict(dict)
    for span in spans:
        keep(traces[span.trace_id], span)
    return traces


def keep(spans: dict[str, Span], span: Span) -> bool:
    """Keep `span` if it is new or fuller than the kept copy, and say whether it was."""
    kept = spans.get(span.span_id)
    best = span if kept is None else _joined(kept, span)
    spans[span.span_id] = best
    return best is not kept


def _joined(kept: Span, other: Span) -> Span:
    """Give the fuller copy with the later heartbeat, or `kept` itself if it is that already."""
    if kept.end_ns is not None or other.end_ns is not None:
        return fuller(kept, other)
    beats = [beat for each in (kept, other) if (beat := Heartbeat.of(each.attributes))]
    if not beats:
        return fuller(kept, other)
    latest = {names.HEARTBEAT: list(max(beats))}
    best = fuller(*(replace(each, attributes=each.attributes | latest) for each in (kept, other)))
    return kept if best == kept else best
