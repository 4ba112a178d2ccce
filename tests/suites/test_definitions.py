"""Targets that are declared in JSON or YAML."""

import json
from pathlib import Path

import pytest

from tests.support.cli import crewtrace
from tests.support.model_server import ScriptedLLM, say

AGENT = {"role": "Clerk", "goal": "Answer", "backstory": "Neat", "llm": "openai/gpt-4o-mini"}
CREW = """{
  // A comment, and a comma too many.
  "name": "desk", "agents": ["clerk"], "inputs": {"tone": "dry"},
  "tasks": [{"description": "{tone} on {topic}", "expected_output": "x", "agent": "clerk"},],
}"""
FLOW = """
schema: crewai.flow/v1
name: Echo
state: {type: dict, default: {topic: none}}
methods: {start: {start: true, do: {call: expression, expr: state.topic}}}
"""


@pytest.fixture
def echo(monkeypatch):
    with ScriptedLLM(0) as server:
        url = server.base_url(lambda request: say(request["messages"][-1]["content"]))
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        yield


@pytest.mark.parametrize(
    ("target", "text", "cases"),
    [
        ("crew.jsonc", CREW, "c.csv\ncolumns: {says: expect.output.contains}"),
        ("flow.yaml", FLOW, "{a: {inputs: {topic: tides}, expect: {output: tides}}}"),
        ("agent.json", json.dumps(AGENT), "{a: {turns: [hi]}, b: {inputs: {messages: hi}}}"),
    ],
    ids=["crew", "flow", "agent"],
)
def test_a_definition_is_a_target(echo, tmp_path, monkeypatch, target, text, cases):
    monkeypatch.chdir(tmp_path)
    Path("agents").mkdir()
    Path("agents/clerk.jsonc").write_text(json.dumps(AGENT))
    Path("c.csv").write_text("input,says\ntides,dry on tides\n")  # `input` fills {topic}
    Path(target).write_text(text)
    Path("suite.yaml").write_text(f"target: {target}\ncases: {cases}")
    result = crewtrace("test", "suite.yaml")
    assert result.code == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [(None, "cannot read crew.jsonc"), ("{\n,", "crew.jsonc:2"), ("{}", "declares no crew")],
)
def test_a_bad_definition_is_refused_before_anything_runs(tmp_path, monkeypatch, text, words):
    monkeypatch.chdir(tmp_path)
    if text:
        Path("crew.jsonc").write_text(text)
    Path("suite.yaml").write_text("target: crew.jsonc\ncases: {a: {}}")
    result = crewtrace("test", "suite.yaml")
    assert result.code == 2 and "suite.yaml:1:1: " in result.stderr and words in result.stderr
