import contextvars
import json
import os
import random
import re
import subprocess
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import crewtrace
from crewtrace import conventions as names
from crewtrace.tracing import labels, spans
from crewtrace.tracing.values import LONGEST_VALUE
from tests.tracing.runs import KEY, everything_in, small_run


def test_a_run_is_stored_as_a_tree_with_conventional_names(traced):
    root = small_run()
    rows = traced.sql(
        "select s.name, p.name parent, s.run_id = s.trace_id same from spans s "
        "left join spans p on p.span_id = s.parent_span_id order by s.start_time"
    )
    assert [tuple(row.values()) for row in rows] == [
        ("invoke_workflow underwriting", None, True),
        ("invoke_agent Analyst", "invoke_workflow underwriting", True),
        ("chat gpt-4o", "invoke_agent Analyst", True),
        ("execute_tool lookup", "invoke_agent Analyst", True),
    ]
    assert traced.sql("select run_id, status, input_tokens from runs") == [
        {"run_id": root.run.id, "status": "ok", "input_tokens": 10}
    ]


def test_labels_nest_and_outrank_the_environment(traced, monkeypatch):
    monkeypatch.setenv("CREWTRACE_EXPERIMENT", " nightly\r")
    with crewtrace.label(case=1001):
        small_run()
        with crewtrace.label(experiment="new-prompt"):
            small_run()
    small_run()
    rows = traced.sql("select case_id, experiment from runs order by start_time")
    assert [tuple(row.values()) for row in rows[:2]] == [
        ("1001", "nightly"),
        ("1001", "new-prompt"),
    ]
    assert re.fullmatch("[0-9a-f]{12}", rows[2]["case_id"])


def test_a_run_records_the_commit_of_its_working_directory(traced, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for words in ("init -q", "commit -q --allow-empty -m first"):
        subprocess.run([*git, *words.split()], check=True)
    labels.git_commit.cache_clear()
    small_run()
    labels.git_commit.cache_clear()
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert traced.sql("select git_commit from stored_runs") == [{"git_commit": head}]


@pytest.mark.parametrize(
    ("mode", "kept"),
    [
        ("", {"the-input", "the-definition", "the-prompt", "the-argument", "the-complaint"}),
        (" Tools ", {"the-argument", "the-complaint"}),
        ('"none"', set()),
        ("tols", set()),
    ],
)
def test_the_content_mode_decides_what_is_written_but_not_the_case(traced, monkeypatch, mode, kept):
    monkeypatch.setenv("CREWTRACE_CONTENT", mode)
    small_run()
    assert set(re.findall("the-[a-z]+", everything_in(traced.store))) == kept
    monkeypatch.delenv("CREWTRACE_CONTENT")
    small_run()
    assert traced.sql("select count(distinct case_id) n from runs") == [{"n": 1}]


def test_no_secret_is_spooled_from_names_values_errors_or_the_applications_spans(traced):
    crewtrace.instrument(redact=r"\d{3}-\d{2}-\d{4}")
    secrets = f"{KEY} 078-05-1120"
    tracer = TracerProvider().get_tracer("app")
    with (
        pytest.raises(ValueError, match=KEY),
        crewtrace.label(case=secrets),
        spans.start("crew", secrets, {names.INPUTS: {secrets: [secrets]}}).entered(),
        tracer.start_as_current_span(secrets, attributes={"db.url": secrets, "tags": [secrets]}),
    ):
        raise ValueError(secrets)
    written = everything_in(traced.store)
    assert "ValueError: [REDACTED] [REDACTED]" in written
    assert KEY not in written
    assert "078-05" not in written


@pytest.mark.parametrize("known_by", ["CREWTRACE_REDACT", "VENDOR_API_KEY"])
def test_a_secret_named_later_is_taken_out_of_text_seen_before(traced, monkeypatch, known_by):
    secret = f"Vendor-{known_by[:3]}-77"

    def run():
        with spans.start("crew", secret, {names.OUTPUT: secret}).entered():
            pass

    run()
    monkeypatch.setenv(known_by, secret)
    run()
    stored = traced.sql("select name, output from spans order by start_time")
    assert [tuple(span.values()) for span in stored] == [
        (f"invoke_workflow {shown}", shown) for shown in (secret, "[REDACTED]")
    ]


def test_a_long_value_is_stored_as_valid_json_and_marked_as_cut(traced):
    spans.start("crew", "c", {names.INPUTS: {"text": "x" * LONGEST_VALUE, "id": 7}}).end()
    [run] = traced.sql("select inputs, inputs_cut from stored_runs")
    assert run["inputs_cut"]
    assert json.loads(run["inputs"])["id"] == 7


def test_sdk_settings_and_an_unsampled_caller_drop_nothing(traced, monkeypatch):
    caller = TracerProvider(sampler=ALWAYS_OFF).get_tracer("app")
    with caller.start_as_current_span("request") as request:
        monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
        monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
        monkeypatch.setenv("OTEL_ATTRIBUTE_COUNT_LIMIT", "1")
        monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "1")
        small_run()
        small_run()
    trace_id = f"{request.get_span_context().trace_id:032x}"
    assert traced.sql("select distinct trace_id from spans") == [{"trace_id": trace_id}]
    assert traced.sql("select status, input_tokens from runs") == (
        [{"status": "ok", "input_tokens": 10}] * 2
    )


def test_the_applications_spans_inside_a_run_are_stored_and_crewais_own_are_not(traced):
    with crewtrace.label(experiment="e"), spans.start("crew", "c").entered():
        provider, exported = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exported))
        with (
            provider.get_tracer("crewai.telemetry").start_as_current_span("Task Created"),
            provider.get_tracer("app").start_as_current_span("query"),
        ):
            spans.start("tool", "t").end()
    provider.get_tracer("app").start_span("afterwards").end()

    rows = traced.sql(
        "select s.name, p.name parent, r.experiment, r.status from spans s left join runs r "
        "using (run_id) left join spans p on p.span_id = s.parent_span_id order by s.start_time"
    )
    assert [tuple(row.values()) for row in rows] == [
        ("invoke_workflow c", None, "e", "ok"),
        ("query", "invoke_workflow c", "e", "ok"),
        ("execute_tool t", "query", "e", "ok"),
    ]
    seen = [(span.name, dict(span.attributes)) for span in exported.get_finished_spans()]
    assert seen == [("query", {}), ("Task Created", {}), ("afterwards", {})]


@pytest.mark.parametrize(
    ("start_ns", "end_ns", "kept"),
    [(1.5e18, 1.6e18, ["ok"]), (-1, 5, []), (10**21, 10**21, []), (5, 10**21, ["incomplete"])],
)
@pytest.mark.faulty
def test_an_applications_impossible_time_is_named_and_damages_nothing(
    traced, warnings, start_ns, end_ns, kept
):
    too_long = trace.Link(trace.SpanContext(1, 2**64, is_remote=True))
    with spans.start("crew", "c").entered():
        tracer = TracerProvider().get_tracer("app")
        tracer.start_span("query", links=[too_long], start_time=start_ns).end(end_ns)
    rows = traced.sql("select status from spans where name = 'query'")
    assert [row["status"] for row in rows] == kept
    assert traced.sql("select * from stored_damage") == []
    assert ("is not a time" in "".join(warnings())) == (kept != ["ok"])


def test_the_application_may_annotate_the_current_span_but_not_its_usage(traced):
    with spans.start("crew", "c").entered():
        trace.get_current_span().set_attributes({"tenant": "acme", names.INPUT_TOKENS: 99})
    [row] = traced.sql("select attributes::varchar a from spans")
    assert "acme" in row["a"]
    assert names.INPUT_TOKENS not in row["a"]


def test_a_model_call_outside_any_run_is_stored_and_names_none(traced):
    spans.start("llm", "gpt-4o", {names.INPUT_TOKENS: 5}).end()
    assert names.RUN_ID not in everything_in(traced.store)
    assert traced.sql("select input_tokens from llm_calls") == [{"input_tokens": 5}]


def test_a_kickoff_in_a_context_that_outlived_its_run_is_a_new_run(traced):
    with spans.start("crew", "first").entered():
        left_over = contextvars.copy_context()
    left_over.run(small_run)
    assert traced.sql("select count(*) n, count(distinct trace_id) traces from runs") == [
        {"n": 2, "traces": 2}
    ]


def test_a_span_still_open_when_its_run_ends_gets_no_invented_end(traced):
    with spans.start("crew", "c").entered():
        tool = spans.start("tool", "slow")
        tool.set({names.TOOL_ARGUMENTS: {"n": 1}})
    query = (
        "select status, arguments is not null has_arguments from stored_spans where kind = 'tool'"
    )
    assert traced.sql(query) == [{"status": "incomplete", "has_arguments": True}]
    tool.end()
    assert traced.sql(query) == [{"status": "ok", "has_arguments": True}]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_process_that_dies_keeps_its_finished_run_and_what_the_next_one_had(traced):
    small_run()
    if (child := os.fork()) == 0:
        try:
            small_run()
            with spans.start("crew", "doomed").entered(), spans.start("agent", "a").entered():
                spans.start("tool", "transfer", {names.TOOL_ARGUMENTS: {"sum": 5}})
                os.kill(os.getpid(), 9)
        finally:
            os._exit(1)
    os.waitpid(child, 0)
    runs = traced.sql("select status, tool_calls from runs order by start_time")
    assert [tuple(run.values()) for run in runs] == [("ok", 1), ("ok", 1), ("incomplete", 1)]
    orphans = "select * from spans where parent_span_id not in (select span_id from spans)"
    assert traced.sql(orphans) == []


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_spans_of_forked_workers_that_seed_alike_all_have_their_own_ids(traced):
    def call_a_tool():
        random.seed(0)
        spans.start("tool", "lookup").end()

    with spans.start("crew", "c").entered():
        for _ in range(2):
            if (child := os.fork()) == 0:
                try:
                    call_a_tool()
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
        call_a_tool()
        call_a_tool()
    assert traced.sql("select count(distinct span_id) as ids from tool_calls") == [{"ids": 4}]


def test_a_step_is_spooled_no_later_than_its_first_call_and_the_end_of_its_agent(traced):
    query = "select kind, status from spans where kind != 'crew' order by start_time"
    with spans.start("crew", "c").entered(), spans.start("task", "t").entered():
        with spans.start("agent", "a").entered(), spans.start("step", "1").entered():
            call = spans.start("llm", "m")
            assert [span["kind"] for span in traced.sql(query)] == ["task", "agent", "step", "llm"]
            call.end()
        assert [span["status"] for span in traced.sql(query)] == ["incomplete", "ok", "ok", "ok"]


def test_a_step_that_outlasts_its_run_is_spooled_as_it_ends(traced):
    with spans.start("crew", "c").entered():
        step = spans.start("step", "1")
    step.end()
    assert traced.sql("select status from spans where kind = 'step'") == [{"status": "ok"}]


def test_the_off_switch_writes_nothing_and_leaves_the_applications_span_current(
    traced, monkeypatch
):
    monkeypatch.setenv("CREWTRACE_DISABLED", "True")
    with spans.start("crew", "c").entered():
        assert trace.get_current_span() is trace.INVALID_SPAN
    assert not Path(traced.store).exists()
