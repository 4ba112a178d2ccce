"""Notes what a file's spans look like, to explain why they make no run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from crewtrace import conventions as names
from crewtrace.ingest.dialects import fields_of
from crewtrace.ingest.rows import MAKE_A_RUN
from crewtrace.model.span import Span
from crewtrace.text import count, listing, one_line

_MOST_NOTED = 1000  # traces, names and attributes


class SpanSummary:
    def __init__(self) -> None:
        self.trace_ids: set[str] = set()  # some of them; none once a span shows that there is a run
        self._has_run = False
        self._spans = self._trace_rows = self._own = 0
        self._names: Counter[str] = Counter()
        self._attributes: Counter[str] = Counter()

    def add(self, spans: Iterable[Span]) -> None:
        for span in () if self._has_run else spans:
            if names.SCORED_ID in span.attributes:
                continue
            fields = fields_of(span)
            if names.RUN_ID in span.attributes if fields.own else fields.kind in MAKE_A_RUN:
                self._has_run, self.trace_ids = True, set()
                return
            self._spans += 1
            self._trace_rows += fields.labels_only
            self._own += fields.own
            if max(len(self.trace_ids), len(self._names), len(self._attributes)) < _MOST_NOTED:
                self.trace_ids.add(span.trace_id)
                self._names[span.name] += 1
                self._attributes.update(span.attributes.keys())

    def why_no_run(self) -> str:
        if self._trace_rows == self._spans:
            return (
                f"no run was found, since it lists {count(self._spans, 'Langfuse trace')} without"
                " observations. Import the observations too, and they will get these labels"
            )
        if self._own == self._spans:
            return "no run was found, since crewtrace recorded these spans outside any kickoff"
        seen = f"Their attributes: {_most_common(self._attributes, 12)}"
        return (
            f"no run was found in its {count(self._spans, 'span')}, since none is known to be an"
            " agent, a model call or a tool call.\n"
            f"  Their names: {_most_common(self._names, 5)}\n"
            f"  {seen if self._attributes else 'They have no attributes'}\n"
            f"  Such a span has an attribute like {names.OPERATION} (invoke_agent, chat or"
            " execute_tool), openinference.span.kind or langfuse.observation.type"
        )


def _most_common(counted: Counter[str], most: int) -> str:
    return listing([one_line(name, 60) for name, _ in counted.most_common()], most)
