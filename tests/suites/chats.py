"""Targets that talk to people: they ask for approval, or hold a conversation."""

import os
import re
from pathlib import Path

from crewai import Agent, Crew, Task
from crewai.flow import Flow, HumanFeedbackPending, human_feedback, listen, start
from crewai.flow.async_feedback.providers import ConsoleProvider
from crewai.flow.persistence import SQLiteFlowPersistence
from crewai.tools import tool

from crewtrace.testing import Reply, ScriptedLLM, ToolCall


def note(event):
    with Path("events.log").open("a") as log:
        print(event, file=log)


@tool("lookup")
def lookup(order: str) -> str:
    """Look an order up."""
    note(f"tool lookup:{order}")
    return f"{order} is late"


@tool("refund")
def refund(order: str) -> str:
    """Pay for an order."""
    note(f"tool refund:{order}")
    return f"{order} is refunded"


def clerk_model(prompt):
    """Acts on the last thing that the customer said, for the last order that was named."""
    note("model clerk")
    said = re.findall(r"(?i)\b(where|refund|thanks|boom)!", prompt.text)[-1].lower()
    orders = re.findall(r"\b[Aa]-\d+", prompt.text)
    bill = {"input_tokens": 100 * len(re.findall(r"\w!", prompt.text)), "output_tokens": 0}
    if said == "boom":
        raise ConnectionError("the model is down")
    if prompt.tool_results or said == "thanks":
        return Reply(text=(prompt.tool_results or ["Goodbye"])[-1], **bill)
    tools = [{"where": "lookup", "refund": "refund"}[said], *os.environ.get("ALSO", "").split()]
    return Reply(tools=[ToolCall(name, {"order": orders[-1]}) for name in tools], **bill)


def clerk(conversational=True):
    return Agent(
        role="Clerk",
        goal="Help",
        backstory="Kind",
        tools=[lookup, refund],
        llm=ScriptedLLM(clerk_model),
        conversational=conversational,
        max_retry_limit=0,
    )


shared_clerk = clerk()


def desk():
    agent = clerk(conversational=False)
    task = Task(description="{history}\n{question}", expected_output="A reply", agent=agent)
    return Crew(agents=[agent], tasks=[task])


def writer():
    llm = ScriptedLLM(lambda prompt: "short" if "shorter" in prompt.text else "a long draft")
    agent = Agent(role="Writer", goal="Write", backstory="Terse", llm=llm, max_retry_limit=0)
    task = Task(
        name="draft", description="Write.", expected_output="Text", agent=agent, human_input=True
    )
    return Crew(agents=[agent], tasks=[task])


class AskLater:
    def request_feedback(self, context, flow):
        raise HumanFeedbackPending(context=context)


def _approval(provider):
    classifier = ScriptedLLM(
        lambda prompt: {"outcome": "approved" if "go ahead" in prompt.text else "rejected"}
    )

    class Approval(Flow):
        @start()
        @human_feedback(
            message="Pay it?", emit=["approved", "rejected"], llm=classifier, provider=provider
        )
        def look(self):
            return lookup.run(order=self.state["order"])

        @listen("approved")
        @human_feedback(message="Any note?", provider=provider)
        def pay(self):
            return refund.run(order=self.state["order"])

        @listen(pay)
        def close(self, review):
            return f"noted: {review.feedback}"

        @listen("rejected")
        def refuse(self):
            return "refused"

    return Approval(persistence=SQLiteFlowPersistence("flows.db"))


def at_the_console():
    return _approval(None)


def with_console_provider():
    return _approval(ConsoleProvider())


def pausing():
    return _approval(AskLater())


class Counter(Flow):
    conversational = True

    def route_turn(self, context):
        return "count"

    @listen("count")
    def tally(self):
        said = [each for each in self.state.messages if each.role == "user"]
        return f"{len(said)} so far, and {self.ask('Your name?') if len(said) == 2 else 'no name'}"


class Approving(Flow):
    conversational = True

    def route_turn(self, context):
        return "ask"

    @listen("ask")
    @human_feedback(message="Pay it?", provider=AskLater())
    def offer(self):
        return "an offer"

    @listen(offer)
    def settle(self, review):
        return f"{review.feedback} after {sum(m.role == 'user' for m in self.state.messages)}"


def approving():
    return Approving(persistence=SQLiteFlowPersistence("flows.db"))


def streaming():
    flow = pausing()
    flow.stream = True
    return flow


class AsyncWriting(Flow):
    @start()
    async def write(self):
        return (await writer().akickoff()).raw
