"""A real crew, with OpenInference's real OpenAI instrumentor switched on."""

import io

import pytest
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from tests.support.cli import crewtrace
from tests.support.scenarios import SCENARIOS
from tests.support.tracing import tracing

TOTALS = """
    SELECT sum(llm_calls)::INT calls, sum(input_tokens)::INT given, sum(output_tokens)::INT made,
        sum(cached_tokens)::INT cached, bool_and(usage_complete) complete, count(*) runs
    FROM runs"""


@pytest.fixture
def app():
    """The application's provider, and its log."""
    provider, log = TracerProvider(), io.StringIO()
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=log)))
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    yield provider, log
    OpenAIInstrumentor().uninstrument()


def bill(world, runs):
    ledger = world.server.ledger
    return {
        "calls": len(ledger),
        "given": sum(served.prompt_tokens for served in ledger),
        "made": sum(served.completion_tokens for served in ledger),
        "cached": sum(served.cached_tokens for served in ledger),
        "complete": True,
        "runs": runs,
    }


def imported(store, log, query):
    (file := store.with_suffix(".log")).write_text(log.getvalue())
    assert crewtrace("import", "--store", store, file).code == 0
    return crewtrace("sql", "--store", store, "--format", "json", query).json()


@pytest.mark.parametrize("name", ["sequential", "streaming", "nested_crew", "async_tasks"])
def test_tokens_equal_the_bill_in_the_store_and_in_the_applications_log(world, app, tmp_path, name):
    provider, log = app
    program, runs, _ = SCENARIOS[name]
    with tracing(tmp_path / "store", tracer_provider=provider) as traced:
        program(world)
        assert traced.sql(TOTALS) == [bill(world, runs)]
        theirs = traced.sql("SELECT kind FROM spans WHERE name = 'ChatCompletion'")
    assert theirs == [{"kind": "other"}] * len(world.server.ledger)
    assert imported(tmp_path / "copy", log, TOTALS) == [bill(world, runs)]


def test_the_instrumentor_alone_gives_the_bill_and_leaves_tool_calls_unknown(world, app, tmp_path):
    provider, log = app
    with provider.get_tracer("app").start_as_current_span("request"):
        SCENARIOS["sequential"][0](world)
    assert imported(tmp_path / "store", log, TOTALS) == [bill(world, 1)]
    (rules := tmp_path / "rules.yaml").write_text(
        "rules: {no lookup: {never_calls: policy_lookup}}"
    )
    assert crewtrace("check", rules, "--store", tmp_path / "store").code == 3
