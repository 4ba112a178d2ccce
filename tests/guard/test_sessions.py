"""The guard across a session's turns and a run's pauses, wherever the earlier spans now are."""

import asyncio
import contextvars
import multiprocessing
import random
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from datetime import timedelta

import crewai
import pytest
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.flow import Flow, listen, start
from crewai.flow.human_feedback import human_feedback
from crewai.flow.persistence import SQLiteFlowPersistence

import crewtrace
from crewtrace import conventions as names
from crewtrace.integrations.crewai.tools.call import LiveToolCall
from crewtrace.store import background_read
from crewtrace.store.database import backend, reading
from crewtrace.store.location import locate
from crewtrace.store.retention import Retention
from crewtrace.tracing import context, spans
from tests.guard.test_agreement import KEYS, SEEDS, Trial, play, random_rule
from tests.guard.test_decisions import attempt
from tests.support.checkpoints import sure_checkpoints  # noqa: F401
from tests.support.clickhouse_server import clickhouse, embedded_store, emptied  # noqa: F401
from tests.support.crews import crew, task
from tests.support.model_server import call

ONCE = "{per: session, calls: {tool: charge, times: at most 1}}"
LOOKUP_FIRST = "{per: session, each_call: refund, preceded_by: {tool: lookup, same: order}}"
NO_REPEAT = "{per: session, identical_calls: at most 1}"
NOT_AFTER = "{per: session, each_call: charge, never_after: charge}"
BROKEN, UNCHECKED = "It breaks the rule", "It could not be checked against the rule"


@contextmanager
def turn(message="", session="chat-9", **labels):
    with (
        crewtrace.label(session=session, **labels),
        spans.start("crew", "desk", {names.INPUTS: {"message": message}}).entered() as root,
    ):
        yield root


@contextmanager
def held_by_another_process(store):
    program = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    command = [sys.executable, "-c", program, str(locate(store).database)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        try:
            yield
        finally:
            holder.communicate(b"\n")


@pytest.mark.parametrize("is_folded", [False, True])
def test_a_turn_is_judged_with_the_earlier_turns_of_its_own_session(guarded, is_folded):
    given = "{per: session, each_call: lookup, args: {order: {from: inputs.message}}}"
    guarded.enforce(ONCE, LOOKUP_FIRST, given, "{each_call: close, preceded_by: lookup}")
    with turn("A-17"):
        assert attempt("lookup", order="A-17") is attempt("charge") is None
    if is_folded:
        crewtrace.flush()
    with turn("thanks"):
        assert attempt("lookup", order="A-17") is attempt("refund", order="A-17") is None
        assert BROKEN in attempt("lookup", order="B-2")
        assert BROKEN in attempt("refund", order="B-2")
        assert "as often as the rule allows" in attempt("charge")
    with turn():
        assert BROKEN in attempt("close")  # this rule is about one run
    with turn(session="chat-99"):
        assert BROKEN in attempt("refund", order="A-17")
        assert attempt("charge") is None


def test_a_limit_counts_only_the_calls_that_check_counts(guarded):
    guarded.enforce("{per: session, calls: {tool: charge, args: {live: true}, times: at most 1}}")
    with turn():
        LiveToolCall("charge", {"live": True}).finish(None, RuntimeError("declined"))
    with turn():
        assert attempt("charge", live=True) is attempt("charge", live=False) is None
        assert BROKEN in attempt("charge", live=True)
    assert [rule.verdict for rule in guarded.check()] == ["pass"]


def test_a_real_crew_is_stopped_before_it_spends_more_of_a_spent_session(guarded):
    guarded.enforce("{per: session, tokens: at most 5}")
    with crewtrace.label(session="chat-9"):
        guarded.run([])
        with pytest.raises(crewtrace.BudgetExceeded, match="counting earlier runs"):
            guarded.run([])
    assert len(guarded.requests) == 1
    with crewtrace.label(session="chat-10"):
        assert "approved" in guarded.run([]).raw


def test_time_adds_up_over_turns_but_not_between_them(guarded):
    guarded.enforce("{per: session, duration: at most 60s}")
    for seconds, is_stopped in ((40, False), (30, True)):
        with turn() as root:
            root.record.start_ns -= seconds * 10**9
        with turn():
            assert bool(attempt("lookup")) == is_stopped


@pytest.mark.parametrize("rule", [ONCE, NO_REPEAT, NOT_AFTER])
def test_a_call_that_another_turn_is_making_now_is_seen(guarded, rule):
    guarded.enforce(rule)

    def other_worker():
        with crewtrace.label(session="chat-9"):
            root = spans.start("crew", "desk")
        context.attach(root.context())
        return root, LiveToolCall("charge", {"order": "A"})

    with turn():
        assert attempt("lookup") is None
        root, charging = contextvars.Context().run(other_worker)
        assert attempt("charge", order="A")
        charging.finish(charging.execute(lambda **_: "paid", (), {"order": "A"}), None)
        root.end()
        crewtrace.flush()
        assert BROKEN in attempt("charge", order="A")


def test_two_workers_that_charge_at_the_same_moment_never_both_do(guarded):
    guarded.enforce(ONCE)
    forks = multiprocessing.get_context("fork")
    together, charged = forks.Barrier(2, timeout=60), forks.Array("i", 10)

    def serve():
        for session in range(len(charged)):
            with turn(session=f"chat-{session}"):
                together.wait()
                if attempt("charge") is None:
                    with charged.get_lock():
                        charged[session] += 1

    workers = [forks.Process(target=serve) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert max(charged) <= 1
    for session, times in enumerate(charged):  # where both were blocked, a retry goes through
        with turn(session=f"chat-{session}"):
            assert (attempt("charge") is None) == (times == 0)


def test_turns_in_embedded_clickhouse(guarded, embedded_store):  # noqa: F811
    crewtrace.instrument(store := emptied(embedded_store))
    guarded.enforce(ONCE)
    with turn():
        assert attempt("charge") is None
    with reading(store):  # which folds
        pass
    with turn():
        assert BROKEN in attempt("charge")
    with reading(store):
        crewtrace.uninstrument()


def test_a_database_that_another_process_has_locked_is_still_read(guarded):
    guarded.enforce(ONCE)
    with turn():
        attempt("charge")
    crewtrace.flush()
    with held_by_another_process(guarded.traced.store):
        with turn():
            assert BROKEN in attempt("charge")
        with turn(session="new"):
            assert attempt("charge") is None


def test_the_wait_for_a_database_is_bounded(guarded, monkeypatch, caplog):
    monkeypatch.setattr(background_read, "FILE_WAIT_S", 0.1)
    guarded.enforce(ONCE)
    with backend(locate(guarded.traced.store)).writing(), turn():
        began = time.monotonic()
        assert "as the store could not be read" in attempt("charge")
        assert time.monotonic() - began < 2
    assert "the guard cannot read earlier runs" in caplog.text


def lose_by_pruning(store, monkeypatch):
    crewtrace.flush()
    backend(locate(store)).prune(Retention(older_than=timedelta(0)))
    return "first runs are no longer in the store"


def lose_by_damage(store, monkeypatch):
    crewtrace.flush()
    locate(store).database.write_text("not a database")
    return "the store could not be read"


def lose_by_a_full_spool(store, monkeypatch):
    def refuse(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("crewtrace.store.spool.SpoolWriter.append", refuse)
    crewtrace.flush()
    return "spans cannot be written"


def lose_by_turning_capture_off(store, monkeypatch):
    monkeypatch.setenv("CREWTRACE_DISABLED", "true")
    return "capture is off"


@pytest.mark.parametrize("fail_open", [False, True])
@pytest.mark.parametrize(
    "lose", [lose_by_pruning, lose_by_damage, lose_by_a_full_spool, lose_by_turning_capture_off]
)
def test_turns_that_it_cannot_know_leave_it_to_the_setting(
    guarded, monkeypatch, caplog, lose, fail_open
):
    budget = "{per: session, llm_calls: at most 9, crew: desk}"
    guarded.enforce(ONCE, LOOKUP_FIRST, fail_open=fail_open)
    with turn():
        attempt("greet")
    reason = lose(guarded.traced.store, monkeypatch)
    with turn():
        for told in (attempt("charge"), attempt("refund", order="A")):
            assert told is None if fail_open else UNCHECKED in told and reason in told
        # What the turn shows by itself needs no other.
        assert attempt("lookup", order="A") is attempt("refund", order="A") is None
    with turn(session=None):
        assert attempt("charge") is None
    guarded.enforce(budget, fail_open=fail_open)
    with turn() as root:
        assert bool(root.run.stop_before("llm", root)) != fail_open
    assert reason in caplog.text


def test_withheld_content_blocks_no_first_turn_and_leaves_later_ones_unchecked(
    guarded, monkeypatch
):
    monkeypatch.setenv("CREWTRACE_CONTENT", "none")
    guarded.enforce(LOOKUP_FIRST)
    with turn():
        assert attempt("lookup", order="A") is attempt("refund", order="A") is None
    with turn():
        told = attempt("refund", order="A")
    assert UNCHECKED in told and "was not recorded" in told


def test_a_repeat_is_not_hidden_by_the_redaction_of_the_first_call(guarded):
    guarded.enforce(NO_REPEAT)
    with turn():
        attempt("charge", order="A", password="hunter2-hunter2")
    with turn():
        assert UNCHECKED in attempt("charge", order="A", password="hunter2-hunter2")
        assert attempt("charge", order="B", password="hunter2-hunter2") is None


def test_metadata_scopes_a_rule_as_in_check(guarded):
    guarded.enforce(
        "{metadata: {plan: [free, trial], seats: 3}, never_calls: export}",
        "{per: session, metadata: {flagged: true}, never_calls: refund}",
    )
    with turn(metadata={"plan": "free", "seats": 3, "flagged": True}):
        assert BROKEN in attempt("export")
    with turn(metadata={"plan": "pro", "seats": 3}):
        assert attempt("export") is None
        assert BROKEN in attempt("refund")
    with turn(session="other"):
        assert attempt("export") is attempt("refund") is None
    assert [len(rule.violations) for rule in guarded.check()] == [1, 1]


class Later:
    def request_feedback(self, context, flow):
        raise HumanFeedbackPending(context=context)


def approval(world):
    lookup, refund = world.tool("policy_lookup"), world.tool("refund")

    class Refund(Flow):
        @start()
        @human_feedback(message="Pay?", provider=Later())
        def look(self):
            return lookup.run(query="A")

        @listen(look)
        def pay(self, _answer):
            return refund.run(query="A")

    return Refund


AFTER_A_PAUSE = (
    "{each_call: refund, preceded_by: {tool: policy_lookup, same: query}}",
    "identical_calls: at most 1",
)


def test_an_approval_that_is_sent_twice_pays_once(guarded, tmp_path):
    guarded.enforce(*AFTER_A_PAUSE)
    flow, saved = approval(guarded.world), SQLiteFlowPersistence(str(tmp_path / "flows.db"))
    flow_id = flow(persistence=saved).kickoff().context.flow_id
    one, two = flow.from_pending(flow_id, saved), flow.from_pending(flow_id, saved)
    asyncio.run(one.resume_async("yes"))
    with pytest.raises(crewtrace.ToolBlocked):
        two.resume("yes")
    assert guarded.world.executed == ["policy_lookup", "refund"]


@pytest.mark.usefixtures("sure_checkpoints")
def test_a_restored_crew_does_not_repeat_a_call_from_before(guarded, tmp_path):
    guarded.enforce("identical_calls: at most 1")
    config = crewai.CheckpointConfig(location=str(tmp_path / "saved"))
    finder = guarded.agent([], role="Finder")
    payer = guarded.agent([call("refund", query="A")], "refund")
    crew(task(finder, "find"), task(payer, "pay"), checkpoint=config).kickoff()
    [first] = (tmp_path / "saved").glob("**/*p-none.json")
    restored = crewai.Crew.from_checkpoint(crewai.CheckpointConfig(restore_from=str(first)))
    restored.tasks[1].agent = guarded.agent([call("refund", query="A")], "refund")
    restored.tasks[1].tools = []
    restored.kickoff()
    assert guarded.calls() == ["refund ok", "refund blocked"]


def test_machines_that_share_a_clickhouse_server(guarded, clickhouse, tmp_path):  # noqa: F811
    store = clickhouse.new_store()
    crewtrace.instrument(store)
    guarded.enforce(ONCE, *AFTER_A_PAUSE)
    flow, saved = approval(guarded.world), SQLiteFlowPersistence(str(tmp_path / "flows.db"))
    with turn():
        assert attempt("charge") is None
    with crewtrace.label(user="u-17"):
        flow_id = flow(persistence=saved).kickoff({"order": "A"}).context.flow_id

    location, deadline = locate(store), time.monotonic() + 60
    while list(location.spool.glob("*.v*")) and time.monotonic() < deadline:
        time.sleep(0.05)  # each is sent as it ends
    shutil.rmtree(location.spool / "pauses")

    with turn():
        assert BROKEN in attempt("charge")
    flow.from_pending(flow_id, saved).resume("yes")
    assert guarded.world.executed == ["policy_lookup", "refund"]
    with reading(store) as db:
        resumed = db.rows("select user_id from runs where first_run_id is not null")
    assert resumed == [("u-17",)]
    crewtrace.uninstrument()


@pytest.mark.parametrize("seed", SEEDS)
def test_it_marks_the_calls_that_check_flags_in_random_sessions(guarded, monkeypatch, seed):
    rng, turns = random.Random(f"sessions {seed}"), defaultdict(int)

    def play_a_turn(rng):
        with crewtrace.label(session=(session := rng.choice("abcdef"))):
            play(rng)
        turns[session] += 1
        if sum(turns.values()) == 8:
            crewtrace.flush()

    monkeypatch.setattr("tests.guard.test_agreement.play", play_a_turn)
    rules = [random_rule(rng, key) | {"per": "session"} for key in (*KEYS, *KEYS[2:])]
    trial = Trial(guarded, rng, 16, rules, dry_run=True)
    for name, rule in trial.rules.items():
        assert trial.marked[name] == trial.flagged[name], rule
    assert sum(map(bool, trial.marked.values())) > 2 and max(turns.values()) > 2


def test_a_crew_scope_is_about_each_turns_own_crew_in_both(guarded):
    guarded.enforce("{per: session, crew: desk, never_calls: refund}")
    with crewtrace.label(session="chat-9"), spans.start("crew", "billing").entered():
        assert attempt("refund") is None
    with turn():
        attempt("greet")
    assert [rule.verdict for rule in guarded.check()] == ["pass"]
