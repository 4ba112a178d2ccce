"""Chooses which copy of a span to keep, and counts what a merge changed. Both engines use it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple

from crewtrace.ingest.run_rows import RunRow
from crewtrace.model.span import Span, fuller


@dataclass
class Added:
    """Counts of what a merge changed."""

    spans: int = 0  # new, or fuller than the stored copy
    runs: int = 0  # new
    offered: int = 0  # distinct spans that it was given

    def __iadd__(self, other: Added) -> Added:
        self.spans += other.spans
        self.runs += other.runs
        self.offered += other.offered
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
    if kept is not None and fuller(kept, span) is kept:
        return False
    spans[span.span_id] = span
    return True
