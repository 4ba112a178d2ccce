"""Users, sessions and metadata: from `label` and from other tools, to the commands."""

import json

import pytest

import crewtrace as api
from crewtrace.ingest import audience
from crewtrace.ingest.content_filter import withheld
from crewtrace.model.span import Span
from tests.support.cli import crewtrace
from tests.support.clickhouse_server import embedded_store, emptied  # noqa: F401
from tests.support.judging import calling
from tests.support.traces import save


@pytest.fixture(params=["duckdb", "clickhouse"])
def command(request, tmp_path):
    is_local = request.param == "duckdb"
    store = tmp_path / "store" if is_local else emptied(request.getfixturevalue("embedded_store"))
    save(
        store,
        calling("lookup", user="u-1", session="s-1", metadata={"plan": "pro", "seats": 3}),
        calling("refund", user="u-1", session="s-1", metadata={"plan": "pro"}),
        calling(user="o'hara", session="s-2", metadata={"plan": "free"}),
        calling(),
    )
    return lambda *arguments: crewtrace(*arguments, "--store", store)


def test_runs_are_selected_by_user_session_and_metadata(command):
    def selected(*flags):
        return len(command("runs", "--format", "json", *flags).json())

    assert selected("--user", "o'hara") == 1
    assert selected("--session", "s-1", "--session", "s-2") == 3
    assert selected("--metadata", "plan=pro", "--metadata", "seats=3") == 1
    assert selected("--metadata", "plan=pro", "--metadata", "plan=free") == 3
    assert "is not KEY=VALUE" in command("runs", "--metadata", "plan").stderr


def test_the_sessions_view_adds_up_the_turns(command):
    query = "SELECT session_id, user_id, runs, input_tokens FROM sessions ORDER BY 1"
    rows = [tuple(row.values()) for row in command("sql", query, "--format", "json").json()]
    assert rows == [("s-1", "u-1", 2, 400), ("s-2", "o'hara", 1, 100)]
    assert len(command("sql", query, "--format", "json", "--user", "u-1").json()) == 1


def test_show_draws_a_session_turn_by_turn(command):
    drawn = command("show", "--session", "s-1").stdout
    assert drawn.startswith("Session s-1\n") and "2 runs, 2 tool calls, 480 tokens" in drawn
    assert drawn.index("tool lookup") < drawn.index("tool refund")
    assert "tool lookup" not in command("show", "last", "--session", "s-1").stdout
    assert "There is no run" in command("show", "--session", "s-9").stderr


def test_labels_nest_and_list_their_runs(traced):
    from crewai import Agent

    from crewtrace.testing import ScriptedLLM

    def ask():
        Agent(role="Clerk", goal="g", backstory="b", llm=ScriptedLLM("fine")).kickoff("hello")

    with api.label(user=17, session="chat-9", metadata={"plan": "pro"}) as outer:
        with api.label(metadata={"api_key": "hunter2hunter2"}) as inner:
            ask()
        ask()
    ask()
    rows = crewtrace("runs", "--store", traced.store, "--format", "json").json()
    assert (
        outer.run_ids == [row["run_id"] for row in rows[:2]] and inner.run_ids == outer.run_ids[:1]
    )
    assert [(row["user_id"], row["session_id"]) for row in rows] == [
        *[("17", "chat-9")] * 2,
        (None, None),
    ]
    assert json.loads(rows[0]["metadata"]) == {"api_key": "[REDACTED]", "plan": "pro"}


@pytest.mark.parametrize(
    "attributes",
    [
        {"user.id": "u", "session.id": "s", "metadata": '{"plan": "pro"}'},
        {"enduser.id": "u", "gen_ai.conversation.id": "s", "crewtrace.metadata": '{"plan":"pro"}'},
        {
            "langfuse.user.id": "u",
            "langfuse.session.id": "s",
            "langfuse.trace.metadata.plan": "pro",
        },
        {
            f"traceloop.association.properties.{k}": v
            for k, v in (("user_id", "u"), ("session_id", "s"), ("plan", "pro"))
        },
        {
            f"ai.telemetry.metadata.{k}": v
            for k, v in (("userId", "u"), ("sessionId", "s"), ("plan", "pro"))
        },
        {"mlflow.trace.user": '"u"', "mlflow.trace.session": '"s"', "metadata": '{"plan":"pro"}'},
    ],
)
def test_other_tools_labels_are_read_from_any_span(attributes):
    for found in (audience.of_foreign(attributes, []), audience.of_foreign({}, [{}, attributes])):
        assert (found.user, found.session, json.loads(found.metadata)["plan"]) == ("u", "s", "pro")


def test_ids_that_hold_a_short_secret_stay_apart_and_can_be_typed(traced):
    from crewai import Agent

    from crewtrace.testing import ScriptedLLM

    api.instrument(redact=[r"\w+@example\.com"])
    for user in ("ann@example.com", "bob@example.com"):
        with api.label(user=user):
            Agent(role="Clerk", goal="g", backstory="b", llm=ScriptedLLM("fine")).kickoff("hello")
    stored = [row["user_id"] for row in traced.sql("SELECT user_id FROM runs ORDER BY start_time")]
    assert len(set(stored)) == 2 and "example" not in str(stored)
    for typed in ("ann@example.com", stored[0]):
        found = crewtrace("runs", "--store", traced.store, "--user", typed, "--format", "json")
        assert [row["user_id"] for row in found.json()] == stored[:1]


def test_other_tools_users_and_sessions_are_kept_when_content_is_not():
    attributes = {"langfuse.user.id": "u", "metadata": '{"session_id": "s", "note": "private"}'}
    span = Span("1" * 32, "1" * 16, None, "chat", 1, 0, 1, 0, None, attributes, None, "{}")
    kept = withheld(span, keep_tools=False).attributes
    assert audience.of_foreign(kept, ()) == ("u", "s", None)


def test_a_narrow_list_of_runs_drops_empty_columns_first(judge, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    judge.add(calling(case=None, experiment=None, user="u-17", session="chat-9"))
    titles = crewtrace("runs", "--store", judge.store).stdout.splitlines()[0].split()
    assert {"USER", "SESSION", "COST"} <= {*titles} and not {"EXPERIMENT", "CASE"} & {*titles}
