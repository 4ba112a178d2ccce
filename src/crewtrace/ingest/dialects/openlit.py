"""OpenLIT: the GenAI conventions, with CrewAI's inner workings called workflows and agents."""

from __future__ import annotations

from crewtrace import conventions as names
from crewtrace.ingest.dialects import genai
from crewtrace.ingest.facts import Facts
from crewtrace.model.span import Span

# A span that failed has no attributes but its error's, so the scope's name is the mark.
SCOPE_MARK = '"scope":"openlit.'
MARK = "gen_ai.sdk.version"


def read(span: Span) -> Facts | None:
    attributes = span.attributes
    if span.name == "invoke_workflow AgentExecutor":  # an agent's loop, which is a Flow
        return Facts()
    kind = genai.kind_of(span) or ("llm" if span.name.startswith("chat ") else None)
    if kind is None:
        return None
    if attributes.get(names.PROVIDER) == "crewai":
        if kind == "agent" and "gen_ai.agent.id" not in attributes:
            return Facts()  # a Flow's method, whose span ends before its work starts
        if kind == "crew" and "gen_ai.execution.mode" not in attributes:
            kind = "flow"
    facts = genai.read_as(kind, span)
    if facts.provider == "crewai":
        facts.provider = None
    return facts
