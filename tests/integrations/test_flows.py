"""Flows, their methods, their router labels and their state."""

import asyncio
import json
from enum import Enum

import pytest
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.flow import Flow, and_, listen, or_, router, start
from crewai.flow.human_feedback import human_feedback
from crewai.flow.persistence import SQLiteFlowPersistence
from pydantic import BaseModel

from crewtrace import conventions as names
from tests.support.crews import crew, task
from tests.support.span_tree import root, roots


class Claim(BaseModel):
    amount: int = 0
    paid: bool = False


class Refunds(Flow[Claim]):
    @start()
    def triage(self):
        return {"amount": self.state.amount}

    @router(triage)
    def route(self):
        return "approved" if self.state.amount < 100 else "rejected"

    @listen("approved")
    async def pay(self):
        self.state.paid = True
        return "paid"

    @listen(or_("rejected", and_("appealed", "pay")))
    def decline(self):
        raise ValueError("too much")


async def sync_inside_a_loop(flow, given):
    return flow.kickoff(given)


def streamed(flow, given):
    flow.stream = True
    list(flow.kickoff(given))


@pytest.mark.parametrize(
    "kick_off",
    [
        lambda flow, given: flow.kickoff(inputs=given),
        lambda flow, given: asyncio.run(flow.akickoff(given)),
        lambda flow, given: asyncio.run(sync_inside_a_loop(flow, given)),
        streamed,
    ],
    ids=["sync", "async", "sync in a loop", "stream"],
)
def test_a_flow_records_its_path_and_final_state(kick_off, traced):
    kick_off(Refunds(), {"amount": 5})

    run = root(traced)
    assert run.outline("flow", "method") == [
        "flow Refunds",
        "  method triage",
        "  method route",
        "  method pay",
    ]
    assert [method.get(names.ROUTE) for method in run.all("method")] == [None, "approved", None]
    assert run.all("method")[0].json(names.OUTPUT) == {"amount": 5}
    assert run.json(names.INPUTS) == {"amount": 5}
    assert run.json(names.FLOW_STATE).items() >= {"amount": 5, "paid": True}.items()
    assert run.get(names.OUTPUT) == "paid"


def test_methods_are_recorded_when_another_library_wraps_them_later(traced, monkeypatch):
    found = Flow._execute_method

    async def theirs(*args, **kwargs):
        return await found(*args, **kwargs)

    with monkeypatch.context() as patched:
        patched.setattr(Flow, "_execute_method", theirs)
        Refunds().kickoff()

    assert [method.subject for method in root(traced).all("method")] == ["triage", "route", "pay"]


def test_a_failed_flow_keeps_its_state(traced):
    with pytest.raises(ValueError, match="too much"):
        Refunds().kickoff({"amount": 500})

    run = root(traced)
    assert (run.status, run.all("method")[-1].status) == ("error", "error")
    assert run.json(names.FLOW_STATE)["amount"] == 500


def test_the_definition_lists_methods_and_labels_that_did_not_come_up(traced):
    Refunds().kickoff()

    (declared,) = json.loads(traced.sql("select definition from runs")[0]["definition"])
    assert sorted(declared.pop("methods")) == ["decline", "pay", "route", "triage"]
    assert declared == {
        "kind": "flow",
        "name": "Refunds",
        "labels": ["appealed", "approved", "rejected"],
    }


def test_a_label_given_as_an_enum_is_stored_as_its_value(traced):
    class Way(str, Enum):
        LEFT = "left"

    class Fork(Flow):
        @start()
        def begin(self): ...

        @router(begin)
        def choose(self):
            return Way.LEFT

    Fork().kickoff()

    assert root(traced).all("method")[-1].get(names.ROUTE) == "left"


def test_flows_crews_and_agents_inside_a_flow_are_one_run(world, traced):
    class Outer(Flow):
        @start()
        async def first(self):
            await Refunds().kickoff_async()
            await world.clerk("Helper").kickoff("May I?")

        @listen(first)
        def second(self):
            return crew(task(world.clerk())).kickoff()

    Outer().kickoff()

    run = root(traced)
    assert run.outline("flow", "crew", "agent") == [
        "flow Outer",
        "  flow Refunds",
        "  agent Helper",
        "  crew support",
        "    agent Clerk",
    ]
    assert [method.subject for method in run.children] == ["first", "second"]
    assert len(run.all("method")) == 5
    assert run.get(names.OUTPUT).endswith("approved")


def test_a_cancelled_flow_ends_its_methods(traced):
    class Waits(Flow):
        @start()
        async def wait(self):
            began.set()
            await asyncio.Event().wait()

    async def cancel_it():
        running = asyncio.create_task(Waits().kickoff_async())
        await began.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    began = asyncio.Event()
    asyncio.run(cancel_it())

    assert root(traced).outline("flow", "method") == ["flow Waits [error]", "  method wait [error]"]


def test_a_pause_is_no_error_and_the_resumed_flow_records_the_label(world, traced, tmp_path):
    class Later:
        def request_feedback(self, context, flow):
            raise HumanFeedbackPending(context=context)

    class Review(Flow):
        @start()
        @human_feedback(
            message="Fine?",
            emit=["yes", "no"],
            default_outcome="yes",
            llm="gpt-4o-mini",
            provider=Later(),
        )
        def draft(self):
            return "a draft"

        @listen("yes")
        def publish(self):
            return "published"

    saved = SQLiteFlowPersistence(str(tmp_path / "flows.db"))
    pending = Review(persistence=saved).kickoff()
    Review.from_pending(pending.context.flow_id, saved).resume("")

    paused, resumed = roots(traced)
    assert [(span.status, span.get(names.PAUSED)) for span in paused.walk()] == [("ok", True)] * 2
    assert [(method.subject, method.get(names.ROUTE)) for method in resumed.children] == [
        ("draft", "yes"),
        ("publish", None),
    ]
    assert resumed.children[-1].get(names.OUTPUT) == "published"
