"""Keeps what one run has done so far, as the rows that the store would make of it."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

from crewtrace import conventions as names
from crewtrace.evaluation.live.runner import RUN_ID
from crewtrace.ingest.content import Definitions
from crewtrace.ingest.deduplicate import count_once
from crewtrace.ingest.run_rows import RunRow
from crewtrace.ingest.span_rows import SpanPlace, SpanRow, span_row
from crewtrace.ingest.tree import parents_first
from crewtrace.model.span import STATUS_ERROR, Span
from crewtrace.rules.plan import Row
from crewtrace.tracing.spans import LiveSpan
from crewtrace.tracing.values import whole

Lineage = tuple[tuple[str, str], ...]
ToolNames = tuple[str, ...]  # a tool's own name, and its alias if it has one

_PLACES = ("crew", "flow", "method", "task", "agent")
_CONTENT = names.MESSAGE_CONTENT | names.TOOL_CONTENT | {names.DEFINITION}


class HistorySpan:
    """One span. Of its content, only the attributes in `kept` are held."""

    def __init__(
        self, span: LiveSpan, lineage: Lineage, known_as: ToolNames, kept: Collection[str]
    ) -> None:
        self.kind: str = span.kind
        self.subject, self.lineage = str(span.subject), lineage
        self.known_as, self.kept, self.is_root = known_as, kept, span.is_root
        self.is_undecided = span.kind == "tool"  # still waiting for the guard's word
        self.id, self.start_ns = span.record.span_id, span.record.start_ns
        self._end_ns: int | None = None
        self.clock = span.record.clock
        self._open: LiveSpan | None = span
        self._failed = False
        self._attributes: dict[str, Any] = {names.KIND: self.kind, names.SUBJECT: self.subject}
        self._cut: set[str] = set()
        self._row: Row | None = None

    @property
    def end_ns(self) -> int | None:
        """The end time, read from the span while it is held: another thread may be ending it."""
        span = self._open
        return span.record.end_ns if span else self._end_ns

    @property
    def is_open(self) -> bool:
        return self._open is not None

    @property
    def elapsed_ns(self) -> int:
        return (self.end_ns or self.clock.now_ns()) - self.start_ns

    @property
    def was_blocked(self) -> bool:
        return self._attributes.get(names.TOOL_OUTCOME) == "blocked"

    @property
    def is_hosted(self) -> bool:
        return self._attributes.get(names.TOOL_HOSTED) is True

    @property
    def is_billed(self) -> bool:
        return self.kind in ("llm", "embedding") or self.is_hosted

    def set(self, attributes: Mapping[str, Any]) -> None:
        for key, value in attributes.items():
            if value is None:
                continue
            if key in self.kept:
                self._attributes[key], is_cut = whole(key, value)
                self._cut = self._cut | {key} if is_cut else self._cut - {key}
            elif key not in _CONTENT and isinstance(value, str | int | float | list):
                self._attributes[key] = value

    def end(self, failed: bool) -> None:
        self._end_ns, self._failed = self.end_ns, failed
        self.is_undecided = False
        self._open = None  # and with it the prompts that it holds

    def content(self, key: str) -> tuple[str | None, bool]:
        return self._attributes.get(key), key in self._cut

    def row(self) -> Row:
        if self._row:
            return self._row
        is_final = self._open is None
        span = Span(
            trace_id=RUN_ID,
            span_id=self.id,
            parent_id=None,
            name=self.subject,
            span_kind=0,
            start_ns=self.start_ns,
            end_ns=self.end_ns,
            status_code=STATUS_ERROR if self._failed else 0,
            status_message=None,
            attributes={**self._attributes, names.CUT: list(self._cut)},
            extras=None,
            origin="{}",
        )
        [node] = nodes = parents_first([span])
        node.run_id = RUN_ID
        count_once(nodes)
        place = SpanPlace(lineage_json=json.dumps(self.lineage))
        row = span_row(node, place, False, Definitions())._asdict()
        self._row = row if is_final else None
        return row


class StoredSpan(HistorySpan):
    """A span of another run, as the store has it."""

    def __init__(self, row: SpanRow, run: RunRow) -> None:
        self.kind, self.subject = row.kind, row.subject or ""
        places = ((kind, name or "") for kind, name in json.loads(row.lineage))
        self.lineage = (("crew", run.name or ""), *places)
        self.known_as = (self.subject, row.alias) if row.alias else (self.subject,)
        self.kept, self.is_undecided, self._open = (), False, None
        self.id, self.start_ns = row.span_id, row.start_ns
        self.is_root = row.span_id == run.root_span_id
        self.update(row, run)

    def update(self, row: SpanRow, run: RunRow) -> None:
        self._row = row._asdict() | {"run_id": RUN_ID}
        self._attributes = {names.TOOL_OUTCOME: row.outcome, names.TOOL_HOSTED: row.hosted}
        self._end_ns, self._last_seen_ns = row.end_ns, max(run.end_ns, row.start_ns)
        self._has_usage = row.input_tokens is not None  # other tools may put it on any span

    @property
    def is_open(self) -> bool:
        return self._end_ns is None

    @property
    def elapsed_ns(self) -> int:
        """Its time so far. It may have been killed, so the clock does not run on."""
        return (self._end_ns or self._last_seen_ns) - self.start_ns

    @property
    def is_billed(self) -> bool:
        return super().is_billed or self._has_usage


class SpanLog:
    """Spans as they began and ended. Threads add with no lock, so readers keep a place in each."""

    def __init__(self) -> None:
        self.begun: list[HistorySpan] = []
        self.ended: list[HistorySpan] = []


class History(SpanLog):
    """A run's own spans so far."""

    def __init__(self, kept: Callable[[LiveSpan, ToolNames], Collection[str]]) -> None:
        super().__init__()
        self._kept = kept
        self._entries: dict[str, HistorySpan] = {}
        self.root: HistorySpan | None = None

    def begin(self, span: LiveSpan, alias: str | None) -> HistorySpan:
        above = self.of(span.parent) if span.parent else None
        # A rule's `crew` also goes by the run's name, which may be that of a lone agent.
        lineage = above.lineage if above else (("crew", str(span.subject)),) * span.is_root
        if span.kind in _PLACES:
            lineage = (*lineage, (span.kind, str(span.subject)))
        known_as = (str(span.subject), alias) if alias else (str(span.subject),)
        entry = HistorySpan(span, lineage, known_as, self._kept(span, known_as))
        self._entries[entry.id] = entry
        self.root = entry if span.is_root else self.root
        self.begun.append(entry)
        return entry

    def end(self, entry: HistorySpan, failed: bool) -> None:
        if entry.is_open:
            entry.end(failed)
            self.ended.append(entry)

    def of(self, span: LiveSpan) -> HistorySpan | None:
        return self._entries.get(span.record.span_id)
