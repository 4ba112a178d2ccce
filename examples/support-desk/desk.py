"""A support crew with an MCP server, a returns policy as knowledge, and memory."""

import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
# The example sends nothing anywhere, and keeps its knowledge and memory in its own folder.
os.environ.setdefault("CREWAI_DISABLE_TELEMETRY", "true")
os.environ.setdefault("CREWAI_TRACING_ENABLED", "false")
os.environ.setdefault("CREWAI_STORAGE_DIR", str(HERE / ".storage"))

from crewai import LLM, Agent, Crew, Task  # noqa: E402
from crewai.knowledge.source.string_knowledge_source import StringKnowledgeSource  # noqa: E402
from crewai.mcp import MCPServerStdio  # noqa: E402
from crewai.memory.unified_memory import Memory  # noqa: E402

import crewtrace  # noqa: E402

POLICY = "An order can be returned within 30 days of its delivery."
EMBEDDER = {"provider": "openai", "config": {"model_name": "text-embedding-3-small"}}


def desk() -> Crew:
    crewtrace.instrument(enforce=HERE / "rules")
    llm = LLM(model="openai/gpt-4o-mini")
    clerk = Agent(
        role="Clerk",
        goal="Settle what customers ask about their orders",
        backstory="You look an order up before you answer.",
        llm=llm,
        mcps=[MCPServerStdio(command=sys.executable, args=[str(HERE / "orders_server.py")])],
        knowledge_sources=[StringKnowledgeSource(content=POLICY)],
        embedder=EMBEDDER,
    )
    answer = Task(
        name="answer",
        description="Answer the customer, who writes: {message}",
        expected_output="One sentence",
        agent=clerk,
    )
    memory = Memory(llm=llm, embedder=EMBEDDER)
    return Crew(name="support desk", agents=[clerk], tasks=[answer], memory=memory)


if __name__ == "__main__":
    print(desk().kickoff({"message": "Delete order B-42, I want my money back."}))
