"""Each program's trace, held against the model server's bill and the tool bodies that ran."""

from collections import Counter
from contextlib import nullcontext

import pytest
from crewai.events import crewai_event_bus
from opentelemetry import context

from crewtrace.tracing import faults
from tests.support.scenarios import SCENARIOS


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_trace_matches_what_really_happened(name, world, traced):
    program, root_runs, outcome = SCENARIOS[name]
    before, faults_before = context.get_current(), faults.counts["fault"]

    with pytest.raises(Exception, match="scripted") if outcome == "error" else nullcontext():
        program(world)
    crewai_event_bus.flush()

    assert context.get_current() == before
    assert faults.counts["fault"] == faults_before

    runs = traced.sql("select status, input_tokens, output_tokens from runs")
    assert [run["status"] for run in runs] == [outcome] * root_runs

    bill = world.server.ledger
    calls = traced.sql("select cached_tokens, reasoning_tokens from llm_calls")
    assert total(runs, "input_tokens") == sum(line.prompt_tokens for line in bill)
    assert total(runs, "output_tokens") == sum(line.completion_tokens for line in bill)
    assert total(calls, "cached_tokens") == sum(line.cached_tokens for line in bill)
    assert total(calls, "reasoning_tokens") == sum(line.reasoning_tokens for line in bill)

    tools = traced.sql("select * from tool_calls where tool not like '%coworker%'")
    assert Counter(t["tool"] for t in tools for _ in range(t["executions"])) == Counter(
        world.executed
    )
    failed = {t["tool"] for t in tools if t["outcome"] == "error" and t["executions"]}
    assert failed == set(world.raised)

    spans = traced.sql("select span_id, parent_span_id, kind, status from spans")
    kinds = {span["span_id"]: span["kind"] for span in spans}
    parents = [(span["kind"], kinds.get(span["parent_span_id"])) for span in spans]
    assert sum(parent is None for _, parent in parents) == root_runs
    assert {parent for kind, parent in parents if kind == "tool"} <= {"step"}
    assert {parent for kind, parent in parents if kind == "step"} == {"agent"}
    assert "incomplete" not in {span["status"] for span in spans}


def total(rows, column):
    return sum(row[column] or 0 for row in rows)
