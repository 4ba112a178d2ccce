"""What another tool's span gets wrong, and the spans around it put right."""

from __future__ import annotations

from crewtrace.ingest.dialects.values import decoded, member
from crewtrace.ingest.facts import Facts
from crewtrace.ingest.tree import Node

_STRUCTURE = frozenset({"crew", "flow", "method", "task", "agent"})
_AGENTS_SDK = '.openai_agents"'  # the end of the scope's name, in OpenInference and Traceloop


def mend(nodes: list[Node]) -> None:
    """`nodes` are parents first."""
    if any(node.facts.own for node in nodes):
        _drop_second_descriptions(nodes)
    if any(node.facts.delegation and not node.facts.own for node in nodes):
        _name_coworkers(nodes)
    if any(_AGENTS_SDK in origin for origin in {node.span.origin for node in nodes}):
        _fail_with_the_last_agent(nodes)


def _drop_second_descriptions(nodes: list[Node]) -> None:
    """Inside a run of ours, a CrewAI instrumentor wraps each crew, task and agent once more."""
    in_a_run: set[Node | None] = set()
    for node in nodes:
        if node.facts.own or node.parent in in_a_run:
            in_a_run.add(node)
    wrappers: set[Node | None] = set()
    for node in reversed(nodes):
        if node.facts.kind not in _STRUCTURE:
            continue
        if node.facts.own:
            wrappers.add(node.parent)
        elif node in wrappers and node in in_a_run:
            node.facts = Facts()
            wrappers.add(node.parent)


def _name_coworkers(nodes: list[Node]) -> None:
    """Some record no span for the agent that is delegated to, whose calls are not the manager's."""
    working: dict[Node | None, str] = {}
    for node in nodes:
        facts, coworker = node.facts, working.get(node.parent)
        if coworker is not None and facts.kind == "other":
            working[node] = coworker
        elif coworker is not None and facts.kind not in _STRUCTURE:
            facts.coworker = coworker
        if facts.delegation and not facts.own:
            arguments = decoded(facts.arguments)
            named = member(arguments, "coworker", "co_worker") if type(arguments) is dict else None
            working[node] = named.strip() if isinstance(named, str) else ""


def _fail_with_the_last_agent(nodes: list[Node]) -> None:
    """The span around a run of OpenAI's Agents SDK is `ok` even when the run raised."""
    top_of: dict[Node | None, Node] = {}
    last: dict[Node, Node] = {}
    for node in nodes:
        if top := top_of.get(node.parent):
            top_of[node] = top
            if node.facts.kind == "agent":
                last[top] = max(last.get(top, node), node, key=lambda it: it.span.end_ns or 0)
        elif _AGENTS_SDK in node.span.origin:
            top_of[node] = node
    for top, agent in last.items():
        if agent.failed:
            top.facts.outcome = "error"
