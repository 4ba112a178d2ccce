"""Defines the underwriting crew. It is ordinary CrewAI code, and knows nothing of crewtrace."""

from __future__ import annotations

import json
from typing import NamedTuple

from crewai import Agent, Crew, Task
from crewai.llms.base_llm import BaseLLM
from crewai.tools import tool


class Policy(NamedTuple):
    cover: str
    sum_insured: int
    claims: tuple[int, ...]


POLICIES = {
    "P-1001": Policy("home", 420_000, ()),
    "P-1002": Policy("motor", 28_000, (3_100, 5_400)),
    "P-1003": Policy("bakery", 650_000, (48_000,)),
    "P-1004": Policy("marine cargo", 1_200_000, (210_000, 95_000, 160_000)),
    "P-1005": Policy("renters", 35_000, ()),
    "P-1006": Policy("farm", 880_000, (12_500,)),
}
_RATES = {"low": 0.004, "medium": 0.007, "high": 0.015}


@tool("policy_lookup")
def policy_lookup(policy_id: str) -> str:
    """Get a policy's cover and sum insured."""
    policy = POLICIES[policy_id]
    return json.dumps({"cover": policy.cover, "sum_insured": policy.sum_insured})


@tool("claims_history")
def claims_history(policy_id: str) -> str:
    """List the amounts claimed on a policy in the last five years."""
    return json.dumps({"claims": POLICIES[policy_id].claims})


@tool("risk_score")
def risk_score(policy_id: str, sum_insured: int = 0) -> str:
    """Rate a policy's risk as low, medium or high, from its claims and sum insured."""
    if not sum_insured:
        return json.dumps({"risk": "inconclusive"})
    loss_ratio = sum(POLICIES[policy_id].claims) / sum_insured
    risk = "low" if loss_ratio < 0.05 else "medium" if loss_ratio < 0.25 else "high"
    return json.dumps({"risk": risk, "loss_ratio": round(loss_ratio, 2)})


@tool("premium_quote")
def premium_quote(policy_id: str, risk: str) -> str:
    """Price a year's renewal of a policy at a level of risk."""
    return json.dumps({"premium": round(POLICIES[policy_id].sum_insured * _RATES[risk])})


def underwriting_crew(instruction: str, underwriter_llm: BaseLLM, actuary_llm: BaseLLM) -> Crew:
    underwriter = Agent(
        role="Underwriter",
        goal="Rate the risk of each renewal",
        backstory="You have underwritten personal and commercial lines for twenty years.",
        tools=[policy_lookup, claims_history, risk_score],
        llm=underwriter_llm,
        cache=False,  # CrewAI 1.10 caches tools by default, and later versions do not
    )
    actuary = Agent(
        role="Actuary",
        goal="Price each renewal to match its risk",
        backstory="You price by the rate tables, and never by feel.",
        tools=[premium_quote],
        llm=actuary_llm,
    )
    assess = Task(
        name="assess_risk",
        description="Assess the renewal of policy {policy_id}. " + instruction,
        expected_output="One sentence that rates the risk.",
        agent=underwriter,
    )
    price = Task(
        name="price_renewal",
        description="Price the renewal of policy {policy_id} at the assessed risk.",
        expected_output="One sentence with the premium.",
        agent=actuary,
    )
    return Crew(name="underwriting", agents=[underwriter, actuary], tasks=[assess, price])
