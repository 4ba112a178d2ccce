"""Finds tokens that may be stated twice by spans which the tree shows side by side."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict

from crewtrace.ingest.duplicate_calls import CLOCK_SLACK_NS, end_of
from crewtrace.ingest.span_fields import SpanFields
from crewtrace.ingest.tree import Node
from crewtrace.model.span import Span
from crewtrace.model.usage import Usage, total_of

_MOST_COMPARED = 32  # calls with one usage, as a mock server gives them all
_WORKERS = ("agent", "crew", "flow")


def settle_totals(nodes: list[Node]) -> None:
    """Keep of an agent's total only what the calls made beside it, in its time, cannot hold.

    Microsoft Agent Framework leaves a streaming agent's calls outside its span. Where the spans do
    not show whether the calls are the agent's, the run is marked as in doubt.
    """
    totals = [n for n in nodes if n.fields.usage and n.fields.kind != "llm" and not n.fields.own]
    calls = [node for node in nodes if node.fields.kind == "llm" and node.fields.usage]
    if len(nodes) == 1 and totals and _lost_its_calls(fields := nodes[0].fields, nodes[0].span):
        fields.usage, fields.cost_usd, fields.maybe_repeated = None, None, True
    if not (totals and calls):
        return
    worker: dict[Node | None, Node | None] = {None: None}  # the nearest one around each span
    children: dict[Node | None, list[Node]] = defaultdict(list)
    for node in nodes:
        worker[node] = node if node.fields.kind in _WORKERS else worker[node.parent]
        children[node.parent].append(node)
    calls.sort(key=lambda node: node.span.start_ns)
    starts = [call.span.start_ns for call in calls]
    of_all = _sum(calls)
    place = {node: number for number, node in enumerate(nodes)}
    for total in totals:
        first = bisect_left(starts, total.span.start_ns - CLOCK_SLACK_NS)
        during = calls[first : bisect_right(starts, end_of(total))]
        # A call inside another agent is that agent's.
        around = _around(total)
        free = [call for call in during if _is_within(call, total) and worker[call] in around]
        siblings = [call for call in free if call.parent is total.parent]
        if _adds_up(siblings, total):
            for node in children[total.parent] if total.fields.kind == "agent" else ():
                is_later = place[node] > place[total]  # parents must stay first
                if node.fields.kind in ("llm", "tool") and is_later and _is_within(node, total):
                    node.parent = total
        elif not (
            _adds_up(free, total) or _sum([total])[:2] == of_all[:2] or _shares_a_reply(free, total)
        ):
            if free:
                total.fields.usage = remainder(total.fields.usage, _sum(free))
                total.fields.cost_usd, total.fields.maybe_repeated = None, True
            continue
        total.fields.usage = total.fields.cost_usd = None


def _lost_its_calls(fields: SpanFields, span: Span) -> bool:
    """Tell a streaming agent that had no span around it, so that each call began its own trace."""
    return fields.provider == "microsoft.agent_framework" and span.parent_id is None


def doubt_twin_calls(nodes: list[Node]) -> None:
    """Leave out the tokens of a call that looks like another, with nothing to tell them apart."""
    alike: dict[object, list[Node]] = defaultdict(list)
    for call in nodes:
        fields = call.fields
        if fields.kind == "llm" and fields.usage and not fields.own:
            earlier = alike[fields.usage[:2]]
            if any(_may_be_one(other, call) for other in earlier[-_MOST_COMPARED:]):
                fields.usage, fields.cost_usd, fields.maybe_repeated = None, None, True
            else:
                earlier.append(call)


def _may_be_one(outer: Node, inner: Node) -> bool:
    if not _is_within(inner, outer) or inner.span.start_ns >= end_of(outer):
        return False
    if outer.fields.response_id and inner.fields.response_id:
        return outer.fields.response_id == inner.fields.response_id
    # An export may leave out which instrumentation made a span, and then only the names differ.
    is_unscoped = '"scope":' not in outer.span.origin + inner.span.origin
    return is_unscoped and outer.span.name != inner.span.name and outer.parent is inner.parent


def remainder(total: Usage | None, counted: Usage) -> Usage | None:
    """Give what is left of a total, or None if nothing is."""
    pairs = zip(total or Usage(), counted, strict=True)
    rest = Usage(*(None if n is None else max(0, n - (part or 0)) for n, part in pairs))
    return rest if rest.input or rest.output else None


def _around(node: Node) -> list[Node | None]:
    found: list[Node | None] = [None]
    while (above := node.parent) and len(found) < _MOST_COMPARED:
        found.append(node := above)
    return found


def _is_within(inner: Node, outer: Node) -> bool:
    is_after_start = inner.span.start_ns >= outer.span.start_ns - CLOCK_SLACK_NS
    return is_after_start and end_of(inner) <= end_of(outer) + CLOCK_SLACK_NS


def _sum(calls: list[Node]) -> Usage:
    return total_of([call.fields.usage for call in calls if call.fields.usage])


def _adds_up(calls: list[Node], total: Node) -> bool:
    return bool(calls) and _sum(calls)[:2] == _sum([total])[:2]


def _shares_a_reply(calls: list[Node], total: Node) -> bool:
    reply = total.fields.response_id
    return reply is not None and any(call.fields.response_id == reply for call in calls)
