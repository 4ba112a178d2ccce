"""Scripts how the model plays each agent. It sees the prompt, and nothing else."""

from __future__ import annotations

import json
import re
from typing import Any

from crewtrace.testing import Prompt, Reply, ToolCall

_PATIENCE = 3  # inconclusive scores that it puts up with, and one more for each claim


def underwriter(prompt: Prompt) -> Reply:
    policy = {"policy_id": _found(r"policy (P-\d+)", prompt)}
    results = [json.loads(result) for result in prompt.tool_results]
    known = {key: value for result in results for key, value in result.items()}

    if "look up the policy" in prompt.text.lower() and "sum_insured" not in known:
        return _use("policy_lookup", policy, "I am told to look up the policy first.")
    if "claims" not in known:
        return _use("claims_history", policy, "I need the claims on this policy.")
    if "claims" in results[-1]:
        insured = {"sum_insured": known["sum_insured"]} if "sum_insured" in known else {}
        return _use("risk_score", policy | insured, "Now I can score the risk.")
    if known["risk"] != "inconclusive":
        return Reply(f"The {known['cover']} policy is {known['risk']} risk.", thought="That is it.")
    if sum("risk" in result for result in results) < _PATIENCE + len(known["claims"]):
        return _use("claims_history", policy, "Inconclusive. I will check the claims again.")
    return Reply("The policy is low risk.", thought="Still inconclusive. I will have to guess.")


def actuary(prompt: Prompt) -> Reply | ToolCall:
    policy_id, risk = _found(r"policy (P-\d+)", prompt), _found(r"is (\w+) risk", prompt)
    if not prompt.tool_results:
        return ToolCall("premium_quote", {"policy_id": policy_id, "risk": risk})
    premium = json.loads(prompt.tool_results[-1])["premium"]
    return Reply(f"Renew {policy_id} as {risk} risk at ${premium:,} a year.")


def _found(pattern: str, prompt: Prompt) -> str:
    return str(re.findall(pattern, prompt.text)[0])


def _use(tool: str, arguments: dict[str, Any], thought: str) -> Reply:
    return Reply(tools=[ToolCall(tool, arguments)], thought=thought)
