"""Takes drawn runs through `crewtrace test`, with a real crew whose model reports those tokens."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.gate.crews import Runs
from benchmarks.gate.in_memory import BAND

CREW = """
import json
from pathlib import Path
from crewai import Agent, Crew, Task
from crewtrace.testing import Reply, ScriptedLLM

def model(prompt):
    tokens = json.loads(Path("tokens.json").read_text())
    own = tokens[prompt.text.split("<<")[1].split(">>")[0]]
    own.append(own.pop(0))
    Path("tokens.json").write_text(json.dumps(tokens))
    return Reply("done", input_tokens=own[-1], output_tokens=0)

def crew():
    agent = Agent(role="Clerk", goal="Answer", backstory="Brief", llm=ScriptedLLM(model))
    task = Task(description="Answer <<{case}>>", expected_output="x", agent=agent)
    return Crew(agents=[agent], tasks=[task])
"""
_QUIET = {"CREWAI_DISABLE_TELEMETRY": "true", "CREWAI_TRACING_ENABLED": "false"}


def gate(before: Runs, after: Runs, repeats: tuple[int | str, int | str]) -> tuple[str, int]:
    """Save a baseline and test against it. Give the verdict, and the runs that the test took."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        suite = {
            "target": "noisy:crew",
            "rules": "rules.yaml",
            "cases": {case: {"inputs": {"case": case}} for case in before},
        }
        (folder / "noisy.py").write_text(CREW)
        (folder / "noisy.suite.yaml").write_text(json.dumps(suite))
        (folder / "rules.yaml").write_text(f"rules:\n  tokens hold:\n    tokens: {BAND}\n")
        _test(folder, before, repeats[0], "--save-baseline")
        report = _test(folder, after, repeats[1], "--baseline")
    return report["verdict"], report["runs"]


def _test(folder: Path, tokens: Runs, repeat: int | str, flag: str) -> dict:
    (folder / "tokens.json").write_text(json.dumps(tokens))
    command = [sys.executable, "-m", "crewtrace", "test", "noisy.suite.yaml", "--format", "json"]
    command += ["--store", "store", "--repeat", str(repeat), flag, "baseline.json"]
    done = subprocess.run(command, cwd=folder, env=os.environ | _QUIET, capture_output=True)
    if done.returncode not in (0, 1, 3):
        sys.exit(done.stderr.decode())
    return json.loads(done.stdout)
