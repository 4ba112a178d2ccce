"""An agent reads a claim, and a router sends it down one of four branches."""

import os
from typing import Literal

from crewai import Agent, Crew, Task
from crewai.flow.flow import Flow, listen, router, start
from crewai.tools import tool
from pydantic import BaseModel

from crewtrace.testing import ScriptedLLM
from triage import stand_in

MOST_PAID_AT_ONCE = 1_000
POLICIES = {"P-1": "active", "P-2": "active", "P-3": "lapsed"}


@tool("policy_lookup")
def policy_lookup(policy_id: str) -> str:
    """Whether a policy is active, lapsed or unknown."""
    return POLICIES.get(policy_id, "unknown")


class Assessment(BaseModel):
    policy_status: str = ""
    amount: int = 0
    is_suspicious: bool = False


class Claim(BaseModel):
    policy_id: str = ""
    letter: str = ""
    assessment: Assessment = Assessment()
    paid: int = 0


class ClaimTriage(Flow[Claim]):
    suppress_flow_events: bool = True  # CrewAI's panels would fill the screen

    @start()
    def assess(self) -> None:
        assessor = Agent(
            role="Assessor",
            goal="Get the facts of a claim right",
            backstory="You check the policy before you believe a letter.",
            tools=[policy_lookup],
            llm=os.environ.get("EXAMPLE_MODEL") or ScriptedLLM(stand_in.assessor),
        )
        task = Task(
            name="read_claim",
            description="Look up policy {policy_id}, and assess this letter.\n"
            "A claim with no receipt is suspicious.\n"
            "Letter: {letter}",
            expected_output="The policy's status, the amount claimed, and if it is suspicious.",
            agent=assessor,
            output_pydantic=Assessment,
        )
        crew = Crew(name="assessors", agents=[assessor], tasks=[task])
        inputs = {"policy_id": self.state.policy_id, "letter": self.state.letter}
        self.state.assessment = crew.kickoff(inputs=inputs).pydantic

    @router(assess)
    def route(self) -> Literal["uncovered", "suspicious", "large", "routine"]:
        found = self.state.assessment
        if found.policy_status != "active":
            return "uncovered"
        if found.is_suspicious:
            return "suspicious"
        return "large" if found.amount > MOST_PAID_AT_ONCE else "routine"

    @listen("uncovered")
    def decline(self) -> str:
        return f"Declined: the policy is {self.state.assessment.policy_status}."

    @listen("suspicious")
    def investigate(self) -> str:
        return "Sent to the fraud team."

    @listen("large")
    def refer(self) -> str:
        return "Sent to an adjuster."

    @listen("routine")
    def pay(self) -> str:
        self.state.paid = self.state.assessment.amount
        return f"Paid ${self.state.paid:,}."
