"""Traffic for the dashboard: the demo's underwriting crew, of whose runs every third is broken."""

import argparse
import itertools
import time

import crewtrace
from crewtrace.demo import model
from crewtrace.demo.crew import POLICIES, underwriting_crew
from crewtrace.demo.experiments import EDITED_PROMPT, PROMPT
from crewtrace.testing import ScriptedLLM

PROMPTS = [("original", PROMPT), ("original", PROMPT), ("edited", EDITED_PROMPT)]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=720)
parser.add_argument("--pause", type=float, default=5, help="seconds between runs")
options = parser.parse_args()

crewtrace.instrument()
underwriter = ScriptedLLM(model.underwriter, model="gpt-4o", native_tools=False)
actuary = ScriptedLLM(model.actuary, model="gpt-4o-mini")
# Five cases against three prompts, so that each case meets each prompt.
work = zip(itertools.cycle(list(POLICIES)[:5]), itertools.cycle(PROMPTS))
for policy_id, (experiment, prompt) in itertools.islice(work, options.runs):
    with crewtrace.label(case=policy_id, experiment=experiment):
        answer = underwriting_crew(prompt, underwriter, actuary).kickoff({"policy_id": policy_id})
    print(f"{experiment}: {answer}", flush=True)
    time.sleep(options.pause)
