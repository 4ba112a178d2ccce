"""One outermost kickoff is one run, however it is started and however it ends."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from crewai import Crew, Task
from crewai.project import CrewBase
from crewai.project import agent as agent_method
from crewai.project import crew as crew_method
from crewai.project import task as task_method
from opentelemetry import context
from pydantic import BaseModel

import crewtrace
from crewtrace import conventions as names
from crewtrace.integrations.crewai import call_spans, definition
from crewtrace.integrations.crewai.crews import method_names
from crewtrace.tracing import faults
from tests.support.crews import DONE, LOOKUP, agent, crew, task
from tests.support.model_server import by_turn, call, say, say_json
from tests.support.span_tree import root, roots

SHAPE = ("crew", "task", "agent")


def writer(world, role="Writer"):
    return agent(world.llm(by_turn(say("approved"))), role=role)


async def drain(stream):
    async for _ in await stream:
        pass


@pytest.mark.parametrize(
    ("stream", "kick_off"),
    [
        (False, lambda c, given: c.kickoff(given)),
        (False, lambda c, given: asyncio.run(c.kickoff_async(inputs=given))),
        (False, lambda c, given: asyncio.run(c.akickoff(given))),
        (False, lambda c, given: asyncio.run(c.akickoff_for_each([given]))),
        (True, lambda c, given: list(c.kickoff(inputs=given))),
        (True, lambda c, given: asyncio.run(drain(c.kickoff_async(given)))),
        (True, lambda c, given: asyncio.run(drain(c.akickoff(given)))),
    ],
    ids=["sync", "async", "native", "each", "stream", "async stream", "native stream"],
)
def test_every_way_to_kick_off_gives_one_run(stream, kick_off, world, traced):
    kick_off(crew(task(writer(world, " {who} writer\n")), stream=stream), {"who": "Senior"})

    run = root(traced)
    assert run.outline(*SHAPE) == ["crew support", "  task decide", "    agent Senior writer"]
    assert run.json(names.INPUTS) == {"who": "Senior"}
    assert run.get(names.OUTPUT) == "approved"


def test_a_stream_keeps_the_label_of_its_kickoff(world, traced):
    with crewtrace.label(case="P-1"):
        stream = crew(task(writer(world)), stream=True).kickoff()
    list(stream)

    assert traced.sql("select case_id from runs") == [{"case_id": "P-1"}]


def test_a_structured_output_is_stored_as_json(world, traced):
    class Verdict(BaseModel):
        approved: bool

    clerk = agent(world.llm(by_turn(say_json(approved=True))))
    crew(task(clerk, output_pydantic=Verdict)).kickoff()

    run = root(traced)
    for span in (run, run.one("task"), run.one("agent")):
        assert span.json(names.OUTPUT) == {"approved": True}


def test_a_crew_kicked_off_by_a_tool_is_part_of_the_outer_run(world, traced):
    inner = crew(task(writer(world), "advise"), name="legal")
    ask = world.tool("ask_legal", lambda: str(inner.kickoff()))
    crew(task(agent(world.llm(by_turn(call("ask_legal", query="?"), DONE)), ask))).kickoff()

    run = root(traced)
    assert run.outline("crew", "tool") == ["crew support", "  tool ask_legal", "    crew legal"]
    assert len({span.run_id for span in run.walk()}) == 1


def test_runs_that_overlap_never_mix(world, traced):
    all_inside = threading.Barrier(4, timeout=30)

    def overlapping(n):
        meet = world.tool(body=lambda: str(all_inside.wait()))
        clerk = agent(world.llm(by_turn(LOOKUP, DONE)), meet, role=f"Clerk {n}")
        crew(task(clerk, f"task {n}", async_execution=True), name=str(n)).kickoff()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(overlapping, range(4)))

    assert sorted(run.outline(*SHAPE, "tool") for run in roots(traced)) == [
        [f"crew {n}", f"  task task {n}", f"    agent Clerk {n}", "      tool policy_lookup"]
        for n in range(4)
    ]


def test_ctrl_c_ends_every_open_span_with_an_error(world, traced):
    def interrupt():
        raise KeyboardInterrupt

    before = context.get_current()
    with pytest.raises(KeyboardInterrupt):
        crew(task(agent(world.llm(by_turn(LOOKUP, DONE)), world.tool(body=interrupt)))).kickoff()

    assert context.get_current() == before
    run = root(traced)
    assert {span.kind: span.status for span in run.walk()} == {
        **dict.fromkeys((*SHAPE, "step", "tool"), "error"),
        "llm": "ok",
    }
    assert run.get(names.ERROR_TYPE) == "KeyboardInterrupt"


@pytest.mark.parametrize("method", ["akickoff", "kickoff_async"])
def test_a_cancelled_run_is_an_error_and_leaves_nothing_open(method, world, traced):
    asked, answer = threading.Event(), threading.Event()

    def slow(_request):
        asked.set()
        answer.wait(30)
        return DONE

    async def cancel_it():
        running = asyncio.create_task(getattr(crew(task(agent(world.llm(slow)))), method)())
        await asyncio.to_thread(asked.wait, 30)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        answer.set()

    asyncio.run(cancel_it())

    run = root(traced)
    assert {run.one(kind).status for kind in (*SHAPE, "step")} == {"error"}
    assert run.one("llm").status != "incomplete"
    assert traced.sql("select status from runs") == [{"status": "error"}]


def test_a_replay_is_a_run_with_the_stored_inputs(world, traced):
    support = crew(task(writer(world), "draft"), task(writer(world, "Editor"), "edit"))
    support.kickoff({"topic": "refunds"})
    support.replay(str(support.tasks[1].id))

    _, replay = roots(traced)
    assert replay.outline("crew", "task") == ["crew support", "  task edit"]
    assert replay.json(names.INPUTS) == {"topic": "refunds"}


def test_a_crewbase_crew_and_its_copies_are_named_after_the_class(world, traced):
    @CrewBase
    class Claims:
        agents_config = tasks_config = None

        @agent_method
        def adjuster(self):
            return writer(world)

        @task_method
        def assess(self):
            return Task(description="Assess", expected_output="Text", agent=self.adjuster())

        @crew_method
        def crew(self):
            return Crew(agents=self.agents, tasks=self.tasks)

    Claims().crew().kickoff_for_each([{}])
    Claims().crew().kickoff()

    outlines = [run.outline("crew", "task") for run in roots(traced)]
    assert outlines == [["crew Claims", "  task assess"]] * 2
    assert method_names.get(Claims().crew().copy().agents[0]) == "adjuster"


@pytest.mark.faulty
def test_a_fault_in_capture_leaves_the_result_alone(world, traced, monkeypatch):
    def broken(*_):
        raise ZeroDivisionError

    monkeypatch.setattr(definition, "of_crew", broken)
    monkeypatch.setattr(call_spans, "output_of", broken)

    assert crew(task(writer(world))).kickoff().raw == "approved"
    assert root(traced).outline(*SHAPE) == ["crew support", "  task decide", "    agent Writer"]
    assert faults.counts["fault"] > 0
