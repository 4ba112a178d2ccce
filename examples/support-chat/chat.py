"""One turn of a support chat. A refund waits for a supervisor, and the model is a stand-in."""

import os
import re
from pathlib import Path

# The example sends nothing anywhere.
os.environ.setdefault("CREWAI_DISABLE_TELEMETRY", "true")
os.environ.setdefault("CREWAI_TRACING_ENABLED", "false")
os.environ.setdefault("CREWAI_DISABLE_VERSION_CHECK", "true")

from crewai import Agent
from crewai.flow import Flow, HumanFeedbackPending, human_feedback, listen, router, start
from crewai.tools import tool

from crewtrace.testing import ScriptedLLM, ToolCall


@tool("order_lookup")
def order_lookup(order: str) -> str:
    """What an order was, and what it cost."""
    return f"{order}: a kettle, $40, reported damaged"


@tool("issue_refund")
def issue_refund(order: str) -> str:
    """Pay an order's price back."""
    with Path("refunds.log").open("a") as log:
        print(order, file=log)
    return "paid"


def stand_in(prompt):
    order = re.search(r"A-\d+", prompt.text)[0]
    is_paying = "Refund order" in prompt.text
    if not prompt.tool_results:
        return ToolCall("issue_refund" if is_paying else "order_lookup", {"order": order})
    if not is_paying:
        return f"I found {prompt.tool_results[-1]}."
    if prompt.tool_results[-1] == "paid":
        return "Your refund is on its way."
    return "I cannot refund that order again."


def clerk(tool):
    llm = ScriptedLLM(stand_in, model="gpt-4o-mini")
    return Agent(role="Clerk", goal="Help customers", backstory="Patient", llm=llm, tools=[tool])


class AskLater:
    """Pauses the Flow, so that no worker waits for the supervisor."""

    def request_feedback(self, context, flow):
        raise HumanFeedbackPending(context=context)


class Support(Flow):
    @start()
    def look_up(self):
        self.state["found"] = clerk(order_lookup).kickoff(self.state["message"]).raw

    @router(look_up)
    def decide(self):
        return "refund" if "refund" in self.state["message"] else "inform"

    @listen("inform")
    def answer(self):
        return self.state["found"]

    @listen("refund")
    @human_feedback(message="Approve this refund?", provider=AskLater())
    def propose(self):
        return self.state["found"]

    @listen(propose)
    def pay(self, approval):
        if approval.feedback != "yes":
            return "I am sorry, we cannot refund that."
        return clerk(issue_refund).kickoff(f"Refund order: {approval.output}").raw
