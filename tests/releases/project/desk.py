"""What the release's files were made from. The Flow's prompts owe nothing to CrewAI's version."""

import os
import sys

from crewai import LLM, Agent, Crew, Task
from crewai.flow.flow import Flow, start
from crewai.tools import tool

import crewtrace
from crewtrace.testing import ScriptedLLM, ToolCall


@tool("policy_lookup")
def policy_lookup(policy: str, region: str = "EU") -> dict:
    """Look a policy up."""
    return {"policy": policy, "days": 30, "note": "ask with DB_PASS=Invented0Pass9"}


class Desk(Flow):
    @start()
    def answer(self):
        found = policy_lookup.run(policy=self.state["policy"])
        return ScriptedLLM("Within 30 days.", model="gpt-4o-mini").call(f"Explain {found}")


def kick_off(llm, policy):
    clerk = Agent(role="Clerk", goal="Help", backstory="Exact", llm=llm, tools=[policy_lookup])
    decide = Task(name="decide", description="See {policy}", expected_output="Text", agent=clerk)
    with crewtrace.label(case=policy, experiment="main"):
        Crew(name="support", agents=[clerk], tasks=[decide]).kickoff({"policy": policy})


if __name__ == "__main__":
    crewtrace.instrument()
    script = [ToolCall("policy_lookup", {"policy": "P-1"}), "Café: 30 days"]
    kick_off(ScriptedLLM(script, model="gpt-4o-mini"), "P-1")
    kick_off(LLM(model="gpt-4o-mini", base_url=sys.argv[1], api_key="invented"), "P-2")
    if "unfolded" in sys.argv:
        os._exit(0)
