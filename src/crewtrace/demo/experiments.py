"""Runs every case of the crew under one version of its prompt."""

from __future__ import annotations

from pathlib import Path

import crewtrace
from crewtrace.demo import model
from crewtrace.demo.crew import POLICIES, underwriting_crew
from crewtrace.testing import ScriptedLLM

PROMPT = "Look up the policy, read its claims, then score the risk."
EDITED_PROMPT = "Be quick: read its claims, then score the risk."
_PRICED_AS = "gpt-4o"


def run_experiment(store: Path, experiment: str, prompt: str) -> None:
    # One agent reasons in text and the other calls tools natively, so the traces show both.
    underwriter = ScriptedLLM(model.underwriter, model=_PRICED_AS, native_tools=False)
    actuary = ScriptedLLM(model.actuary, model=_PRICED_AS)
    crewtrace.instrument(store=store)
    try:
        for policy_id in POLICIES:
            with crewtrace.label(case=policy_id, experiment=experiment):
                underwriting_crew(prompt, underwriter, actuary).kickoff({"policy_id": policy_id})
    finally:
        crewtrace.uninstrument()
