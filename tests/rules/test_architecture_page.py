"""The three additions that docs/architecture.md shows."""

import re
from pathlib import Path

import pytest

from crewtrace import conventions as names
from crewtrace.ingest import dialects
from crewtrace.ingest.content import Definitions
from crewtrace.ingest.rows import trace_rows
from crewtrace.model.span import Span
from crewtrace.rules.assertions import registry
from tests.support.judging import calling
from tests.support.traces import RunBuilder

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"


@pytest.fixture
def shown():
    defined = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        exec(block, defined)
    return defined


def test_the_assertion_and_the_format(shown, judge, monkeypatch):
    monkeypatch.setitem(registry.owners(), "never_refused", shown["NeverRefused"])
    judge.add(calling("lookup"))
    assert judge.verdicts("never_refused: true") == ["pass"]
    run = RunBuilder()
    run.llm(model="gpt-4o", attributes={names.REFUSED: True}, input_tokens=0, output_tokens=0)
    judge.add(run.finish())
    report = judge.report("never_refused: true")
    [rule] = report.rules
    assert [violation.message for violation in rule.violations] == ["gpt-4o refused a call"]
    assert shown["render"](report) == f"{rule.name},fail\r\n"


def test_the_dialect(shown, monkeypatch):
    monkeypatch.setattr(dialects, "_DIALECTS", [(shown["MARK"], shown["read"])])
    said = {"acme.step": "model", "acme.tokens_in": 7, "acme.tokens_out": 2}
    span = Span("a" * 32, "b" * 16, None, "gpt-4o", 1, 1, 2, 0, None, said, None, "{}")
    _, [run] = trace_rows([span], Definitions())
    assert (run.llm_calls, run.input_tokens, run.output_tokens) == (1, 7, 2)
