"""What the user's code does in threads of its own stays in the run that it does it for."""

import asyncio
import contextvars
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from crewai.llms.base_llm import BaseLLM
from opentelemetry.sdk.trace import TracerProvider

import crewtrace
from tests.support.crews import DONE, LOOKUP, agent, crew, task
from tests.support.model_server import by_turn, say
from tests.support.span_tree import root, roots


def in_a_pool(job):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(job).result()


def in_a_thread(job):
    thread = threading.Thread(target=job)
    thread.start()
    thread.join()


def in_a_timer(job):
    timer = threading.Timer(0, job)
    timer.start()
    timer.join()


def in_an_executor(job):
    async def wait():
        await asyncio.get_running_loop().run_in_executor(None, job)

    in_a_thread(lambda: asyncio.run(wait()))


def kick_off_with_tool(world, body):
    clerk = agent(world.llm(by_turn(LOOKUP, DONE)), world.tool(body=lambda: str(body())))
    return crew(task(clerk)).kickoff()


@pytest.mark.parametrize("elsewhere", [in_a_pool, in_a_thread, in_a_timer, in_an_executor])
def test_a_tools_threads_add_to_its_runs_bill(elsewhere, world, traced):
    def job():
        world.llm(by_turn(say("short"))).call("Sum it up")
        world.clerk("Helper").kickoff("Help")

    kick_off_with_tool(world, lambda: elsewhere(job))
    billed = sum(served.prompt_tokens for served in world.server.ledger)
    assert traced.sql("select input_tokens, llm_calls, tool_calls from runs") == [
        {"input_tokens": billed, "llm_calls": 5, "tool_calls": 2}
    ]
    assert [node.kind for node in root(traced).all("tool")[0].children] == ["llm", "agent"]


@pytest.mark.parametrize("elsewhere", [in_a_pool, in_a_thread])
def test_an_llm_that_delegates_in_a_thread_is_one_call_with_the_bill(elsewhere, world, traced):
    inner = world.llm(by_turn(DONE))

    class Delegating(BaseLLM):
        def call(self, messages, *args, **kwargs):
            answers = []
            elsewhere(lambda: answers.append(inner.call([*messages])))
            return answers[0]

    crew(task(agent(Delegating(model="wrapper")))).kickoff()
    [served] = world.server.ledger
    assert traced.sql("select input_tokens, llm_calls from runs") == [
        {"input_tokens": served.prompt_tokens, "llm_calls": 1}
    ]


def test_a_pool_that_a_run_started_does_not_put_other_jobs_in_that_run(world, traced):
    with ThreadPoolExecutor(1) as pool:

        def body():
            pool.submit(int).result()
            stranger = contextvars.Context()
            stranger.run(pool.submit, world.clerk("Stranger").kickoff, "Help").result()

        kick_off_with_tool(world, body)
    assert [node.subject for node in roots(traced)] == ["support", "Stranger"]


def test_a_thread_that_outlives_its_run_adds_nothing_more_to_it(world, traced):
    jobs = queue.Queue()
    worker = threading.Thread(target=lambda: jobs.get()(), daemon=True)
    kick_off_with_tool(world, worker.start)
    jobs.put(lambda: world.llm(by_turn(say("late"))).call("For someone else"))
    worker.join()
    assert traced.sql("select llm_calls from runs") == [{"llm_calls": 2}]
    assert len(traced.sql("select 1 from spans where kind = 'llm' and run_id is null")) == 1


def test_the_applications_span_in_a_tools_pool_nests_under_the_tool(world, traced):
    tracer = TracerProvider().get_tracer("shop")
    kick_off_with_tool(world, lambda: in_a_pool(lambda: tracer.start_span("query").end()))
    assert [node.kind for node in root(traced).one("tool").children] == ["other"]


def test_a_label_reaches_the_jobs_submitted_inside_it_and_no_others(world, traced):
    with ThreadPoolExecutor(1) as pool:
        with crewtrace.label(experiment="new"):
            pool.submit(world.clerk().kickoff, "Help")
        pool.submit(world.clerk().kickoff, "Help")
    runs = traced.sql("select experiment from runs order by start_time")
    assert [run["experiment"] for run in runs] == ["new", None]


def test_a_job_keeps_its_arguments_result_and_exception(traced):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(dict, job=1, pool=2).result() == {"job": 1, "pool": 2}
        assert isinstance(pool.submit(int, "x").exception(), ValueError)
