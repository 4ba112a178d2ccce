"""Runs an agent that asks for tools, and reads back the stored calls."""

import json

import pytest
from crewai import hooks

from tests.support.crews import DONE, TEXT_ONLY_MODEL, agent, crew, task
from tests.support.model_server import in_order

NATIVE_MODEL = "gpt-4o-mini"
both_protocols = pytest.mark.parametrize(
    "model", [NATIVE_MODEL, TEXT_ONLY_MODEL], ids=["native", "react"]
)


def asking(world, replies, *tools, model=NATIVE_MODEL, **options):
    return agent(world.llm(in_order(*replies, DONE), model), *tools, **options)


def run(world, replies, *tools, model=NATIVE_MODEL, cache=False, **options):
    return crew(task(asking(world, replies, *tools, model=model, **options)), cache=cache).kickoff()


def column(traced, name):
    rows = traced.sql(f"select {name} as value from tool_calls order by start_time")
    return [row["value"] for row in rows]


def outcomes(traced):
    rows = traced.sql("select tool, outcome, executions from tool_calls order by start_time")
    return [(row["tool"], row["outcome"], row["executions"]) for row in rows]


def arguments(traced):
    return [json.loads(text) for text in column(traced, "arguments")]


def ancestors(traced, kind):
    """For each span of this kind, the kinds of the spans above it, nearest first."""
    rows = traced.sql("select span_id, parent_span_id, kind from spans order by start_time")
    by_id = {row["span_id"]: row for row in rows}

    def above(row):
        parent = by_id.get(row["parent_span_id"])
        return [parent["kind"], *above(parent)] if parent else []

    return [above(row) for row in rows if row["kind"] == kind]


@pytest.fixture
def tool_hooks():
    yield hooks
    hooks.clear_all_tool_call_hooks()
