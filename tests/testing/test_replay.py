import os
from contextlib import nullcontext

import pytest
from crewai import LLM
from crewai.events import crewai_event_bus
from crewai.flow.flow import Flow, start
from crewai.telemetry import Telemetry
from crewai.tools import tool
from openai import OpenAI

import crewtrace
from crewtrace.testing import mocked_tools, recording, replaying
from crewtrace.testing.cassettes import differences
from tests.support.crews import DONE, LOOKUP, agent, crew, task
from tests.support.model_server import by_turn
from tests.support.scenarios import SCENARIOS

SHAPE = """
select experiment, kind, subject, s.status, agent, outcome, s.input_tokens, s.cached_tokens,
    count(*) n, bool_and(s.span_id in (select span_id from llm_calls where replayed)) replayed
from stored_spans s join stored_runs r using (run_id)
where kind != 'other' group by all order by all
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "recorded" / "case.yaml"


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_replay_gives_the_same_trace_with_no_request_and_no_tool(name, world, traced, file):
    program, _, outcome = SCENARIOS[name]

    def perform(experiment, block):
        failing = (
            pytest.raises(Exception, match="scripted") if outcome == "error" else nullcontext()
        )
        with failing, crewtrace.label(experiment=experiment), block(file):
            program(world)
        crewai_event_bus.flush()

    perform("live", recording)
    requests, executions = len(world.server.ledger), len(world.executed)
    perform("again", replaying)
    assert (len(world.server.ledger), len(world.executed)) == (requests, executions)
    shapes = {"live": [], "again": []}
    for row in traced.sql(SHAPE):
        experiment = row.pop("experiment")
        assert row.pop("replayed") == (experiment == "again" and row["kind"] == "llm")
        shapes[experiment].append(row)
    assert shapes["again"] == shapes["live"] != []


def test_a_changed_prompt_fails_with_a_diff_and_never_calls_out(world, traced, file):
    with recording(file):
        crew(task(world.clerk(), "refunds")).kickoff()
    requests = len(world.server.ledger)
    with pytest.raises(crewtrace.CrewtraceError) as miss, replaying(file):
        try:
            crew(task(world.clerk(), "returns")).kickoff()
        except Exception:
            "an application that swallows errors"
    assert "- Current Task: Do refunds\n+ Current Task: Do returns" in str(miss.value)
    assert len(world.server.ledger) == requests
    assert [run["status"] for run in traced.sql("select * from runs order by start_time")] == [
        "ok",
        "error",
    ]


def test_a_recording_is_readable_redacted_stable_and_needs_no_tracing_or_key(
    world, file, monkeypatch
):
    secret = "sk-proj-" + "Ab1" * 12

    def build(llm):
        return crew(
            task(agent(llm, world.tool(body=lambda: f"30 days\nkey {secret}"), inject_date=True))
        )

    texts = []
    for _ in range(2):
        with recording(file):
            build(world.llm(by_turn(LOOKUP, DONE))).kickoff()
        texts.append(file.read_text())
    assert texts[0] == texts[1] and texts[0].startswith("crewtrace_recording: 2\n")
    assert secret not in texts[0] and "key [REDACTED]" in texts[0] and "<today>" in texts[0]

    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    with replaying(file):
        assert "approved" in build(LLM(model="gpt-4o-mini")).kickoff().raw


def test_structured_and_async_tool_results_come_back_as_they_were(file):
    ran = []

    @tool("rates")
    async def rates(day: str) -> dict:
        """The day's rates."""
        ran.append(day)
        return {"z": 1.5, "a": [None, "2025-02-07", "no"]}

    with recording(file):
        live = rates.run(day="monday")
    with replaying(file):
        assert repr(rates.run(day="monday")) == repr(live)
    assert ran == ["monday"]
    with (
        pytest.raises(crewtrace.CrewtraceError, match=r'\+ rates \{"day": "friday"\}'),
        replaying(file),
    ):
        rates.run(day="friday")


def test_a_mock_answers_before_the_recording(world, traced, file):
    for block in (recording, replaying):
        with mocked_tools({"policy_lookup": {"returns": "never"}}), block(file):
            crew(task(world.clerk())).kickoff()
    assert world.executed == []
    assert traced.sql("select distinct result, mocked from tool_calls") == [
        {"result": "never", "mocked": True}
    ]


def test_a_request_that_cannot_be_recorded_is_refused_not_sent(world, file):
    client = OpenAI(base_url=world.server.base_url(by_turn(DONE)), api_key="none", max_retries=0)

    class Direct(Flow):
        @start()
        def ask(self):
            client.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}])

    with recording(file):
        Direct().kickoff()
    with pytest.raises(crewtrace.CrewtraceError, match="tried to reach"), replaying(file):
        Direct().kickoff()
    assert len(world.server.ledger) == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "cannot read"),
        ("rules: {}", "not a recording"),
        ("crewtrace_recording: 3", "newer crewtrace"),
        ("crewtrace_recording: 1\n<<<<<<< HEAD\na: b", "not valid YAML"),
        ("crewtrace_recording: 1\ncrewai: x\nmodel_calls: [{}]", "damaged at model_calls.0.asked"),
    ],
)
def test_a_bad_recording_is_refused(tmp_path, text, words):
    if text:
        (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(crewtrace.CrewtraceError, match=words), replaying(tmp_path / "r.yaml"):
        pass


def test_crewais_own_count_of_tokens_is_replayed(world, file):
    counts = []
    for block in (recording, replaying):
        with block(file):
            counts.append(crew(task(world.clerk())).kickoff().token_usage)
    assert counts[0] == counts[1] and counts[0].total_tokens > 0


def test_a_replay_turns_off_crewais_telemetry_and_fills_an_empty_key(file, monkeypatch):
    with recording(file):
        pass
    monkeypatch.delenv("CREWAI_DISABLE_TELEMETRY")
    monkeypatch.setenv("OPENAI_API_KEY", "")
    with replaying(file):
        assert Telemetry._is_telemetry_disabled() and os.environ["OPENAI_API_KEY"]
    assert "CREWAI_DISABLE_TELEMETRY" not in os.environ and os.environ["OPENAI_API_KEY"] == ""


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        ("word " * 500 + "old", "word " * 500 + "new", ["word old", "word new"]),
        ("a  b", "a\tb", ["- a  b", "+ a\\tb"]),
        ("same", "same" + "\nmore" * 40, ["+ more", "and 11 more lines"]),
    ],
    ids=["far into a line", "spaces", "many lines"],
)
def test_a_diff_shows_the_change(before, after, shown):
    lines = differences.from_nearest(["something else", before], after)
    assert all(line.endswith(end) for line, end in zip(lines[-2:], shown, strict=True))
    assert max(map(len, lines)) < 210
