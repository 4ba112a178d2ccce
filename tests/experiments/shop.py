"""A Flow with two unnamed crews whose tasks are made from its inputs, and which share one LLM."""

import asyncio
import os

from crewai import LLM, Agent, Crew, Task
from crewai.flow.flow import Flow, listen, router, start
from crewai.tools import tool

RULES = os.environ.get("RULES", "Be polite. Look up the policy first.")
TEMPERATURE = float(os.environ.get("TEMPERATURE", "0"))


@tool("policy")
def policy(item: str) -> str:
    """Gives the refund policy for an item."""
    if item == "piano":
        raise TimeoutError("no answer from shelf 12")
    return "30 days"


def model():
    address = os.environ["MODEL_URL"]
    return LLM(model="gpt-4o", base_url=address, api_key="unused", temperature=TEMPERATURE)


def desk(item="{item}", llm=None):
    clerk = Agent(role="Clerk", goal="Help", backstory="Calm.", tools=[policy], llm=llm or model())
    task = Task(description=f"Refund the {item}. {RULES}", expected_output="A reply.", agent=clerk)
    return Crew(agents=[clerk], tasks=[task])


class Shop(Flow):
    @start()
    def arrive(self):
        self.state["reply"] = None

    @router(arrive)
    def sort(self):
        return "complaint" if self.state["item"] == "noise" else "refund"

    @listen("refund")
    async def answer(self):
        llm = model()
        await desk(self.state["item"], llm).kickoff_async()
        signer = Agent(role="Signer", goal="Sign", backstory="Brief.", llm=llm)
        task = Task(description="Sign the letter.", expected_output="A name.", agent=signer)
        return (await asyncio.to_thread(Crew(agents=[signer], tasks=[task]).kickoff)).raw

    @listen("complaint")
    def apologise(self):
        return "Sorry"
