"""Works out, for a run whose top span is open, where it is and when it was last heard from."""

from __future__ import annotations

from typing import NamedTuple

from crewtrace import conventions as names
from crewtrace.ingest.span_fields import text_of
from crewtrace.ingest.tree import Node
from crewtrace.model.heartbeat import Heartbeat
from crewtrace.model.span import LATEST_NS
from crewtrace.text import one_line

_PLACES = ("method", "task", "agent", "step")
_LONGEST_NAME = 60


class Liveness(NamedTuple):
    """The migrations say what each field means. `heard_ns` is the run's `end_ns`."""

    heard_ns: int
    current_step: str | None = None
    progress_ns: int | None = None
    dead_ns: int | None = None
    stuck: bool = False
    process: str | None = None


def of(root: Node | None, nodes: list[Node], progress_ns: int) -> Liveness:
    """`nodes` has parents first, and `progress_ns` is when one last started or ended."""
    if root is None or root.span.end_ns is not None:
        return Liveness(progress_ns)
    step = _current_step(root, nodes)
    if (beat := Heartbeat.of(root.span.attributes)) is None:
        return Liveness(progress_ns, step)
    heard_ns = max(beat.heard_ns, progress_ns)
    return Liveness(
        heard_ns,
        step,
        progress_ns,
        dead_ns=min(beat.dead_ns + heard_ns - beat.heard_ns, LATEST_NS),
        stuck=heard_ns - progress_ns >= beat.stuck_after_ns,
        process=text_of(root.span.attributes, names.PROCESS),
    )


def _current_step(root: Node, nodes: list[Node]) -> str:
    """Name the newest open span, and the nearest method, task, agent and step around it."""
    newest = next(node for node in reversed(nodes) if node.span.end_ns is None)
    path = {newest.fields.kind: newest}
    node = newest
    while node is not root and node.parent:
        node = node.parent
        if node.fields.kind in _PLACES:
            path.setdefault(node.fields.kind, node)
    return " > ".join(map(_name, reversed(path.values())))


def _name(node: Node) -> str:
    fields = node.fields
    name = one_line(str(fields.step or fields.subject or node.span.name), _LONGEST_NAME)
    return name if fields.kind == "other" else f"{fields.kind} {name}"
