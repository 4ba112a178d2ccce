"""Builders for small real crews whose model is the scripted server."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from crewai import LLM, Agent, Crew, Task
from crewai.events import crewai_event_bus
from crewai.tools import BaseTool

from tests.support.model_server import Script, ScriptedLLM, by_turn, call, say

DONE = say("Thought: I know the answer\nFinal Answer: approved")
LOOKUP = call("policy_lookup", query="refunds")
TEXT_ONLY_MODEL = "o1-mini"  # CrewAI offers this model no native tools, so it speaks ReAct


@dataclass
class World:
    """Builds a crew's parts and notes every tool body that really runs."""

    server: ScriptedLLM
    executed: list[str] = field(default_factory=list)
    raised: list[str] = field(default_factory=list)

    def llm(self, script: Script, model: str = "gpt-4o-mini", **options: Any) -> Any:
        options.setdefault("api_key", "none")
        return LLM(model=model, base_url=self.server.base_url(script), **options)

    def execute(self, name: str, body: Callable[[], str] = lambda: "30 days") -> str:
        self.executed.append(name)
        try:
            return body()
        except Exception:
            self.raised.append(name)
            raise

    def tool(self, name: str = "policy_lookup", body: Callable[[], str] = lambda: "30 days") -> Any:
        execute = self.execute

        class Lookup(BaseTool):
            def _run(self, query: str) -> str:
                return execute(name, body)

        return Lookup(name=name, description="Look something up.")

    def clerk(self, role: str = "Clerk", **options: Any) -> Any:
        """An agent that looks the policy up once and then answers."""
        return agent(self.llm(by_turn(LOOKUP, DONE)), self.tool(), role=role, **options)


def agent(llm: Any, *tools: Any, role: str = "Clerk", **options: Any) -> Any:
    return Agent(role=role, goal="Help", backstory="Careful", llm=llm, tools=[*tools], **options)


def task(owner: Any, name: str = "decide", kind: Any = Task, **options: Any) -> Any:
    return kind(name=name, description=f"Do {name}", expected_output="Text", agent=owner, **options)


def crew(*tasks: Any, name: str = "support", **options: Any) -> Any:
    agents = list({id(t.agent): t.agent for t in tasks}.values())
    return Crew(name=name, agents=agents, tasks=list(tasks), **options)


def backend_down() -> str:
    raise RuntimeError("backend down")


def serve_world():
    with ScriptedLLM(0) as server:
        yield World(server)
        crewai_event_bus.flush()
