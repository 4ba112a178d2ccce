"""Sums up a run's spans as a row of the store."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

from pydantic_core import from_json

from crewtrace import conventions as names
from crewtrace.ingest import audience, liveness
from crewtrace.ingest.audience import Audience
from crewtrace.ingest.content import Definitions, is_cut, is_withheld, parsed, value_digest
from crewtrace.ingest.dialects.langfuse import with_trace_labels
from crewtrace.ingest.span_fields import SpanFields, count_of, text_of
from crewtrace.ingest.span_rows import SpanRow, error_of
from crewtrace.ingest.tree import Node
from crewtrace.model.span import Attributes
from crewtrace.model.usage import Usage, total_of

_KICKOFFS = ("crew", "flow", "agent")


class RunRow(NamedTuple):
    """A run as the store holds it. The migrations say what each column means."""

    run_id: str
    trace_id: str
    root_span_id: str | None
    name: str | None
    case_id: str | None
    experiment: str | None
    status: str
    error: str | None
    start_ns: int
    end_ns: int
    first_ns: int
    last_ns: int
    spans: int
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    reasoning_tokens: int | None
    cost_usd: float | None
    usage_complete: bool
    cost_complete: bool
    tools_complete: bool
    llm_complete: bool
    llm_calls: int
    tool_calls: int
    steps: int | None
    inputs: str | None
    inputs_cut: bool
    output: str | None
    output_cut: bool
    state: str | None
    state_cut: bool
    git_commit: str | None
    definition_digest: str | None
    unseen: str
    user_id: str | None
    session_id: str | None
    session_digest: int | None
    metadata: str | None
    paused: bool
    first_run_id: str | None
    current_step: str | None
    progress_ns: int | None
    dead_ns: int | None
    stuck: bool
    process: str | None


class RunSpans:
    def __init__(self, run_id: str, nodes: list[Node]) -> None:
        self.id = run_id
        self.nodes = nodes  # parents first
        self.own = any(node.fields.own and names.RUN_ID in node.span.attributes for node in nodes)
        self.tops = self._tops()
        self.root = self.tops[0] if self.tops else None

    def _tops(self) -> list[Node]:
        """Return the spans whose end is the run's end, or none until the top span arrives."""
        marked = [node for node in self.nodes if node.span.attributes.get(names.RUN_ROOT) is True]
        if marked:
            return marked[:1]
        work = [node for node in self.nodes if not node.fields.labels_only]
        loose = [node for node in work if not node.parent or node.parent.run_id != self.id]
        parentless = [node for node in loose if node.span.parent_id is None]
        if parentless or self.own:
            return sorted(parentless, key=lambda node: node.fields.kind not in _KICKOFFS)
        if len(loose) == 1:
            return loose
        if any(node.fields.kind in ("llm", "tool") for node in loose):
            return []  # calls side by side, whose agent is missing
        return [node for node in loose if node.fields.kind in _KICKOFFS]

    def row(self, rows: Mapping[Node, SpanRow], definitions: Definitions) -> RunRow:
        nodes, root = self.nodes, self.root
        calls, tools = self._of_kind("llm"), self._of_kind("tool")
        starts = [node.span.start_ns for node in nodes]
        start_ns = min((top.span.start_ns for top in self.tops), default=min(starts))
        whole = self._is_whole()
        ends = [node.span.end_ns or node.span.start_ns for node in (self.tops if whole else nodes)]
        live = liveness.of(root, nodes, max(start_ns, *ends))
        head = self._head()
        failure = next((node for node in (*self.tops, head) if node and node.failed), None)
        unseen = self._unseen_kinds(calls, tools)

        usages = [node.fields.usage for node in nodes if node.fields.usage]
        billed = [
            node.fields
            for node in nodes
            if not node.fields.refused
            and (node.fields.usage or (node.fields.kind == "llm" and not node.covered))
        ]
        all_refused = bool(calls) and not billed
        total = Usage(0, 0, 0, 0, 0) if all_refused else total_of(usages)
        priced = billed + [
            node.fields for node in nodes if node.fields.hosted or node.fields.kind == "embedding"
        ]
        costs = [fields.cost_usd for fields in priced if fields.cost_usd is not None]
        all_seen = "llm" not in unseen or (not self.own and bool(usages))
        overlap = {names.OVERLAP} if any(node.fields.maybe_repeated for node in nodes) else set()
        all_seen = all_seen and not overlap

        about = head.fields if head else SpanFields()
        if not self.own:
            about = with_trace_labels(about, [node.span.attributes for node in nodes])
        flow = next((node for node in nodes if node.fields.kind == "flow"), None)
        state = text_of(flow.span.attributes, names.FLOW_STATE) if flow else None
        steps = len(self._of_kind("step"))
        top = (root or nodes[0]).span.attributes
        served = self._audience(top)
        return RunRow(
            run_id=self.id,
            trace_id=nodes[0].span.trace_id,
            root_span_id=root.span.span_id if root else None,
            name=about.subject or (head.span.name if head else None),
            case_id=self._label(names.CASE),
            experiment=self._label(names.EXPERIMENT),
            status="incomplete" if not whole else "error" if failure else "ok",
            error=error_of(failure.span) if failure else None,
            start_ns=start_ns,
            end_ns=live.heard_ns,
            first_ns=min(starts),
            last_ns=max(starts),
            spans=len(nodes),
            input_tokens=total.input,
            output_tokens=total.output,
            cached_tokens=total.cached,
            reasoning_tokens=total.reasoning,
            cost_usd=math.fsum(costs) if costs or all_refused else None,
            usage_complete=all_seen and all(map(_has_usage, billed)),
            cost_complete=all_seen and len(costs) == len(priced) and "embedding" not in unseen,
            tools_complete="tool" not in unseen,
            llm_complete="llm" not in unseen,
            llm_calls=len(calls),
            tool_calls=len(tools),
            steps=steps if steps or (self.own and "step" not in unseen) else None,
            inputs=None if about.inputs is None else parsed(about.inputs)[0],
            inputs_cut=_is_partial(head, about.inputs_key, about.inputs),
            output=about.output,
            output_cut=_is_partial(head, about.output_key, about.output),
            state=None if state is None else parsed(state)[0],
            state_cut=_is_partial(flow, names.FLOW_STATE, state),
            git_commit=self._label(names.GIT_COMMIT),
            definition_digest=self._definition(definitions),
            unseen=" ".join(sorted(unseen.intersection(names.KINDS) | overlap)),
            user_id=served.user,
            session_id=served.session,
            session_digest=None if served.session is None else value_digest(served.session),
            metadata=served.metadata,
            paused=top.get(names.PAUSED) is True,
            first_run_id=text_of(top, names.FIRST_RUN_ID),
            current_step=live.current_step,
            progress_ns=live.progress_ns,
            dead_ns=live.dead_ns,
            stuck=live.stuck,
            process=live.process,
        )

    def _audience(self, top: Attributes) -> Audience:
        if self.own:
            return audience.of_own(top)
        return audience.of_foreign(top, (node.span.attributes for node in self.nodes))

    def _head(self) -> Node | None:
        """Find the span with the run's name and result. A top span may be just the HTTP request."""
        if self.root is None or self.root.fields.kind != "other":
            return self.root
        inside: set[Node | None] = set()
        outermost = []
        for node in self.nodes:
            if node.parent in inside:
                inside.add(node)
            elif node.fields.kind in _KICKOFFS:
                inside.add(node)
                outermost.append(node)
        return outermost[0] if len(outermost) == 1 else self.root

    def _of_kind(self, kind: str) -> list[Node]:
        return [node for node in self.nodes if node.fields.kind == kind]

    def _is_whole(self) -> bool:
        if self.root is None or any(top.span.end_ns is None for top in self.tops):
            return False
        ended = sum(node.span.end_ns is not None for node in self.nodes)
        return ended >= (count_of(self.root.span.attributes, names.RUN_SPANS) or 0)

    def _unseen_kinds(self, calls: list[Node], tools: list[Node]) -> set[str]:
        """Return the kinds of span that may have gone unrecorded."""
        stated = self.root.span.attributes.get(names.RUN_BLIND, []) if self.root else []
        unseen = set(map(str, stated if isinstance(stated, list) else [stated]))
        if not self.own:
            # Some instrumentations record no model calls, or no tool calls, at all.
            if not calls:
                unseen.add("llm")
            # A reply that asks for tools is followed by at least one call.
            asking = sum(call.fields.asked_for_tools for call in calls)
            if len(tools) < max(asking, any(node.fields.asked_for_tools for node in self.nodes)):
                unseen.add("tool")
        return unseen

    def _label(self, key: str) -> str | None:
        """Read a label from the top span, or else any span, or else the resource."""
        for node in chain(self.tops, self.nodes):
            if key in node.span.attributes:
                return text_of(node.span.attributes, key)
        origin = (self.root or self.nodes[0]).span.origin
        return text_of(from_json(origin).get("resource", {}), key) if key in origin else None

    def _definition(self, definitions: Definitions) -> str | None:
        """Digest the run's definitions: outermost first, the rest sorted so timing is no factor."""
        found = [
            text
            for node in self.nodes
            if names.DEFINITION in node.span.attributes
            and (text := text_of(node.span.attributes, names.DEFINITION))
            and definitions.add(text)
        ]
        return definitions.add(found[0], *sorted(set(found) - {found[0]})) if found else None


def _has_usage(fields: SpanFields) -> bool:
    usage = fields.usage or Usage()
    return usage.input is not None and usage.output is not None and not fields.usage_short


def _is_partial(node: Node | None, key: str | None, text: str | None) -> bool:
    return node is not None and text is not None and (is_cut(node.span, key) or is_withheld(text))
