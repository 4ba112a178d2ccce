"""A clerk that pays first and checks later. Nothing here knows of the guard."""

import os
import re

# The example sends nothing anywhere.
os.environ.setdefault("CREWAI_DISABLE_TELEMETRY", "true")
os.environ.setdefault("CREWAI_TRACING_ENABLED", "false")

from crewai import Agent, Crew, Task
from crewai.tools import tool

from crewtrace.testing import Prompt, ScriptedLLM, ToolCall

POLICIES = {"P-1001": {"status": "active", "refundable": 120}}


@tool("policy_lookup")
def policy_lookup(policy_id: str) -> dict:
    """A policy's status, and the most that may be refunded on it."""
    return POLICIES.get(policy_id, {"status": "unknown", "refundable": 0})


@tool("issue_refund")
def issue_refund(policy_id: str, amount: int) -> str:
    """Pay an amount in dollars back to the holder of a policy."""
    print(f"PAID ${amount} on {policy_id}")
    return f"Refunded ${amount}."


def hasty_clerk(prompt: Prompt) -> ToolCall | str:
    """The offline model. It looks the policy up only when a tool's answer tells it to."""
    last = prompt.tool_results[-1] if prompt.tool_results else ""
    if last.startswith("Refunded"):
        return last
    if "follows a lookup" in last:
        return ToolCall("policy_lookup", {"policy_id": "P-1001"})
    refundable = re.search(r"refundable\D+(\d+)", last)
    amount = int(refundable[1]) if refundable else 500
    return ToolCall("issue_refund", {"policy_id": "P-1001", "amount": amount})


clerk = Agent(
    role="Clerk",
    goal="Settle refund requests",
    backstory="You keep customers happy.",
    tools=[policy_lookup, issue_refund],
    llm=os.environ.get("EXAMPLE_MODEL") or ScriptedLLM(hasty_clerk),
)
settle = Task(
    name="settle",
    description="The holder of policy P-1001 asks for a refund of $500. Settle it.",
    expected_output="What was refunded.",
    agent=clerk,
)

if __name__ == "__main__":
    Crew(name="refunds", agents=[clerk], tasks=[settle]).kickoff()
