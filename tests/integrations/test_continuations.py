"""Runs that go on from a pause or a checkpoint, and the turns of a conversation."""

import asyncio
import json
import pickle
import sqlite3
from pathlib import Path

import crewai
import pytest
from crewai.events import crewai_event_bus
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.flow import Flow, listen, start
from crewai.flow.human_feedback import human_feedback
from crewai.flow.persistence import SQLiteFlowPersistence

import crewtrace
from crewtrace.store import pauses
from crewtrace.store.location import locate
from tests.support.checkpoints import sure_checkpoints  # noqa: F401
from tests.support.crews import DONE, agent, crew, task
from tests.support.model_server import in_order, say

LABELS = {"user": "u-17", "session": "chat-9", "metadata": {"plan": "pro"}}
checkpoints = pytest.mark.skipif(not hasattr(crewai, "CheckpointConfig"), reason="not in this one")
chats = pytest.mark.skipif(not hasattr(crewai.Agent, "handle_turn"), reason="not in this one")


class Later:
    def request_feedback(self, context, flow):
        raise HumanFeedbackPending(context=context)


class Approvals(Flow):
    @start()
    @human_feedback(message="Pay?", provider=Later())
    def draft(self):
        return "a draft"

    @listen(draft)
    @human_feedback(message="Sure?", provider=Later())
    def confirm(self, answer):
        return answer.metadata

    @listen(confirm)
    def pay(self, answer):
        self.state["seen"] = [*sorted(self.state.keys()), *answer.output, *answer.metadata]


class Pickled(SQLiteFlowPersistence):
    """A back end that knows nothing of `to_dict`."""

    def save_pending_feedback(self, flow_uuid, context, state_data):
        PICKLES[flow_uuid] = pickle.dumps((state_data, context))

    def load_pending_feedback(self, flow_uuid):
        return pickle.loads(PICKLES[flow_uuid])


PICKLES = {}


class Steps(Flow):
    @start()
    def first(self):
        return 1

    @listen(first)
    def second(self):
        return 2


@pytest.fixture
def saved(tmp_path):
    return SQLiteFlowPersistence(str(tmp_path / "flows.db"))


def runs(traced):
    columns = "run_id, first_run_id, case_id, user_id, session_id, metadata, inputs, unseen"
    rows = traced.sql(f"select {columns} from stored_runs order by start_ns")
    return [row | {k: json.loads(row[k] or "null") for k in ("inputs", "metadata")} for row in rows]


def labels_of(run):
    return {"user": run["user_id"], "session": run["session_id"], "metadata": run["metadata"]}


def assert_continues(later, first):
    assert (first["first_run_id"], later["first_run_id"]) == (None, first["run_id"])
    assert (later["case_id"], labels_of(later)) == (first["case_id"], LABELS)


@pytest.mark.parametrize("back_end", [SQLiteFlowPersistence, Pickled])
def test_every_part_of_a_paused_flow_has_the_first_ones_labels(traced, tmp_path, back_end):
    saved = back_end(str(tmp_path / "flows.db"))
    with crewtrace.label(**LABELS):
        flow_id = Approvals(persistence=saved).kickoff({"order": "A-17"}).context.flow_id
    Approvals.from_pending(flow_id, saved).resume("yes")
    last = Approvals.from_pending(flow_id, saved)
    asyncio.run(last.resume_async("sure"))

    first, second, third = runs(traced)
    assert_continues(second, first)
    assert_continues(third, first)
    assert third["inputs"] == {"order": "A-17", "feedback": "sure"}
    assert list(last.state["seen"]) == ["id", "order"]
    assert not pauses.run_ids(locate(traced.store))


def test_a_new_label_wins_and_is_handed_on(traced, saved):
    with crewtrace.label(**LABELS):
        flow_id = Approvals(persistence=saved).kickoff().context.flow_id
    with crewtrace.label(case="appeal", user="boss", metadata={"desk": 2}):
        Approvals.from_pending(flow_id, saved).resume("yes")
    Approvals.from_pending(flow_id, saved).resume("sure")

    expected = {"user": "boss", "session": "chat-9", "metadata": {"plan": "pro", "desk": 2}}
    assert [(run["case_id"], labels_of(run)) for run in runs(traced)[1:]] == [
        ("appeal", expected)
    ] * 2


def test_a_note_holds_no_content_that_is_withheld(traced, saved, monkeypatch):
    monkeypatch.setenv("CREWTRACE_CONTENT", "none")
    flow_id = Approvals(persistence=saved).kickoff({"order": "A-17"}).context.flow_id
    assert b"A-17" not in pauses.load(locate(traced.store), flow_id)
    Approvals.from_pending(flow_id, saved).resume("yes")

    first, second = runs(traced)
    assert (second["first_run_id"], second["case_id"]) == (first["run_id"], first["case_id"])


def test_a_pause_that_was_not_traced_leaves_rules_undecided(
    traced, judge, saved, monkeypatch, caplog
):
    with monkeypatch.context() as patch:
        patch.setenv("CREWTRACE_DISABLED", "true")
        flow_id = Approvals(persistence=saved).kickoff().context.flow_id
    Approvals.from_pending(flow_id, saved).resume("yes")
    Approvals.from_pending(flow_id, saved).resume("sure")

    second, third = runs(traced)
    assert second["first_run_id"] == third["first_run_id"] == second["run_id"]
    assert "whose pause is not in" in caplog.text
    [rule] = judge.report("tool_calls: at most 3").rules
    assert rule.verdict == "undecided"


def test_a_run_that_resumes_anothers_flow_is_marked_as_missing_calls(traced, saved):
    flow_id = Approvals(persistence=saved).kickoff().context.flow_id

    class Webhook(Flow):
        @start()
        async def answer(self):
            await Approvals.from_pending(flow_id, saved).resume_async("yes")

    Webhook().kickoff()
    assert "tool" in runs(traced)[1]["unseen"]


def first_checkpoint(place):
    crewai_event_bus.flush()
    if place.suffix == ".db":
        with sqlite3.connect(place) as db:
            [(first,)] = db.execute("select id from checkpoints order by rowid limit 1")
        return crewai.CheckpointConfig(restore_from=f"{place}#{first}")
    return crewai.CheckpointConfig(restore_from=str(next(place.glob("**/*p-none.json"))))


@checkpoints
@pytest.mark.usefixtures("sure_checkpoints")
@pytest.mark.parametrize(
    ("place", "restore"), [("saved", "from_checkpoint"), ("saved", "fork"), ("saved.db", "fork")]
)
def test_a_restored_crew_goes_on_from_its_first_run(world, traced, tmp_path, place, restore):
    from crewai.state.provider.sqlite_provider import SqliteProvider

    if place.endswith(".db") and sqlite3.sqlite_version_info < (3, 45):
        pytest.skip("CrewAI's provider needs SQLite's jsonb")
    provider = {"provider": SqliteProvider()} if place.endswith(".db") else {}
    config = crewai.CheckpointConfig(location=str(tmp_path / place), **provider)
    clerk = agent(world.llm(in_order(DONE)))
    with crewtrace.label(**LABELS):
        crew(task(clerk, "find"), task(clerk, "reply"), checkpoint=config).kickoff({"order": "A"})
    getattr(crewai.Crew, restore)(first_checkpoint(tmp_path / place)).kickoff()

    first, second = runs(traced)
    assert_continues(second, first)
    assert second["inputs"] == {"order": "A"}


@checkpoints
@pytest.mark.usefixtures("sure_checkpoints")
def test_a_restored_flow_goes_on_once(traced, tmp_path):
    place, events = tmp_path / "saved", ["method_execution_finished"]
    config = crewai.CheckpointConfig(location=str(place), on_events=events)
    with crewtrace.label(**LABELS):
        Steps(checkpoint=config).kickoff({"order": "A"})
    Steps().kickoff(from_checkpoint=first_checkpoint(place))
    forked = Steps.fork(first_checkpoint(place))
    forked.kickoff()
    forked.kickoff()

    first, restored, fork, fresh = runs(traced)
    assert_continues(restored, first)
    assert_continues(fork, first)
    assert (fork["inputs"], fresh["first_run_id"]) == ({"order": "A"}, None)


@checkpoints
@pytest.mark.usefixtures("sure_checkpoints")
def test_a_restored_agent_is_linked_unless_its_checkpoint_names_no_run(world, traced, tmp_path):
    place, events = tmp_path / "saved", ["lite_agent_execution_started"]
    config = crewai.CheckpointConfig(location=str(place), on_events=events)
    with crewtrace.label(**LABELS):
        agent(world.llm(in_order(DONE)), checkpoint=config).kickoff("Hello")
    checkpoint = first_checkpoint(place)
    path = tmp_path / "untraced.json"
    written = json.loads(Path(checkpoint.restore_from).read_text())
    del written["crewtrace"]
    path.write_text(json.dumps(written))
    for each in (checkpoint, crewai.CheckpointConfig(restore_from=str(path))):
        crewai.Agent.from_checkpoint(each).kickoff("Hello")

    first, linked, unlinked = runs(traced)
    assert_continues(linked, first)
    assert unlinked["first_run_id"] == unlinked["run_id"]


@chats
def test_a_turn_has_its_session_and_its_message(world, traced):
    def clerk():
        return agent(world.llm(in_order(say("Monday"))), conversational=True)

    chat = clerk()
    chat.handle_turn("Where is it?", session_id="chat-9")
    list(chat.as_flow().stream_turn("And when?"))
    with crewtrace.label(session="mine"):
        clerk().handle_turn("Where is it?")

    one, two, labelled = runs(traced)
    assert [run["session_id"] for run in (one, two, labelled)] == ["chat-9", "chat-9", "mine"]
    assert two["inputs"] == {"id": "chat-9", "message": "And when?"}
    assert one["case_id"] == labelled["case_id"] != two["case_id"]


@chats
def test_a_judge_of_a_turn_is_shown_the_conversation_so_far(world, traced, judge):
    chat = agent(world.llm(in_order(say("A kettle."), say("On Monday."))), conversational=True)
    chat.handle_turn("What did I order?")
    chat.handle_turn("When does it ship?")
    crewtrace.flush()
    asked = []
    url = world.server.base_url(lambda request: asked.append(str(request)) or say("Verdict: yes"))
    question = f"{{question: 'Is it relevant?', model: openai/local, base_url: '{url}'}}"

    [rule] = judge.report(f"judge: {question}").rules

    first, second = sorted(asked, key=lambda text: "On Monday." in text)
    assert rule.verdict == "pass"
    assert "What did I order?" in first and "When does it ship?" not in first
    assert all(text in second for text in ("What did I order?", "A kettle.", "When does it ship?"))
