"""The layers and the three additions that docs/architecture.md shows."""

import re
from pathlib import Path

import pytest

import crewtrace
from crewtrace.guard.split import split
from crewtrace.ingest import dialects
from crewtrace.ingest.content import Definitions
from crewtrace.ingest.rows import trace_rows
from crewtrace.model.span import Span
from crewtrace.rules.assertions import registry
from crewtrace.rules.loader import load
from tests.support.traces import RunBuilder

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "architecture.md"
RULE = "needs_arguments: search"


@pytest.fixture
def shown(monkeypatch):
    defined = {}
    for _, block in re.findall(r"(?ms)^(`{3,})python\n(.*?)^\1$", PAGE.read_text("utf-8")):
        exec(block, defined)
    monkeypatch.setitem(registry.owners(), "needs_arguments", defined["NeedsArguments"])
    return defined


def test_the_layers_are_those_of_the_import_contract():
    contract = re.search(r"(?s)\nlayers = \[(.*?)]", (ROOT / "pyproject.toml").read_text("utf-8"))
    table = PAGE.read_text("utf-8").partition("## Layers")[2].partition("##")[0]
    rows = [re.findall(r"\w+", cell) for cell in re.findall(r"(?m)^\| (`.*?) \|", table)]
    assert rows == [layer.split(" | ") for layer in re.findall(r'"(.*)"', contract[1])]


def test_the_assertion_and_the_format(shown, judge):
    for arguments in ({"query": "rates"}, {}, None):
        run = RunBuilder()
        run.tool("search", arguments=arguments)
        judge.add(run.finish())
    report = judge.report(RULE)
    [rule] = report.rules
    assert (rule.applied, rule.violated, rule.undecided) == (3, 1, 1)
    assert [violation.message for violation in rule.violations] == ["search got nothing"]
    assert shown["render"](report) == f"{rule.name},fail\r\n"


def test_the_guard_enforces_the_assertion(shown, judge, traced):
    from crewai import Agent
    from crewai.tools import tool

    from crewtrace.testing import ScriptedLLM, ToolCall

    @tool("lookup")
    def lookup(query: str) -> str:
        """Look up."""
        return "found"

    @tool("ping")
    def ping() -> str:
        """Ping."""
        return "pong"

    crewtrace.instrument(enforce=judge.rules("needs_arguments: [lookup, ping]"))
    llm = ScriptedLLM([ToolCall("ping", {}), ToolCall("lookup", {"query": "rates"}), "Done."])
    Agent(role="Clerk", goal="Ask", backstory="Exact", llm=llm, tools=[lookup, ping]).kickoff("Go")
    calls = traced.sql("select outcome from tool_calls order by start_time")
    assert [call["outcome"] for call in calls] == ["blocked", "ok"]


def test_its_negation_is_a_condition_that_the_guard_can_wait_for(shown, judge):
    [rule] = load([judge.rules(f"when: {{not: {{{RULE}}}}}\nnever_calls: pay")])
    assert split(rule).bans


def test_the_dialect(shown, monkeypatch):
    monkeypatch.setattr(dialects, "_DIALECTS", [(shown["MARK"], shown["read"])])
    said = {"acme.step": "model", "acme.tokens_in": 7, "acme.tokens_out": 2}
    span = Span("a" * 32, "b" * 16, None, "gpt-4o", 1, 1, 2, 0, None, said, None, "{}")
    _, [run] = trace_rows([span], Definitions())
    assert (run.llm_calls, run.input_tokens, run.output_tokens) == (1, 7, 2)
