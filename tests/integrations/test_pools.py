"""Work sent to a pool or a worker belongs to the run, or else marks the runs that it may serve."""

import contextvars
import multiprocessing
import queue
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing.pool import ThreadPool

import pytest

from crewtrace.tracing import spans
from tests.support.model_server import by_turn, say
from tests.support.pool_jobs import wipe_table
from tests.support.tool_calls import ancestors

SENDS = {
    "apply": lambda pool, job: pool.apply(job, ["t"]),
    "apply_async": lambda pool, job: pool.apply_async(func=job, args=["t"]).get(),
    "map": lambda pool, job: pool.map(job, ["t"])[0],
    "starmap_async": lambda pool, job: pool.starmap_async(job, [["t"]]).get()[0],
    "imap": lambda pool, job: next(pool.imap(job, ["t"])),
    "imap_unordered": lambda pool, job: next(pool.imap_unordered(job, ["t"], chunksize=2)),
}


def assert_in_the_run(traced, calls=1):
    assert ancestors(traced, "tool") == [["task", "flow"]] * calls
    assert traced.sql("select status, tool_calls, tools_complete from runs") == [
        {"status": "ok", "tool_calls": calls, "tools_complete": True}
    ]


def in_a_run(work):
    with spans.start("flow", "desk").entered(), spans.start("task", "tidy").entered():
        return work()


@pytest.mark.parametrize("send", SENDS.values(), ids=SENDS)
def test_a_thread_pool(traced, send):
    with ThreadPool(1) as pool:
        assert in_a_run(lambda: send(pool, wipe_table)) == "wiped t"
    assert_in_the_run(traced)


def test_an_executor_of_threads(traced):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        in_a_run(lambda: list(pool.map(wipe_table, "ab")))
    assert_in_the_run(traced, 2)


def test_a_pool_of_forked_processes(traced):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        results = in_a_run(lambda: [send(pool, wipe_table) for send in SENDS.values()])
        assert pool.apply(wipe_table, ["outside"]) == "wiped outside"
    assert set(results) == {"wiped t"}
    assert_in_the_run(traced, len(SENDS))


def test_an_executor_of_new_processes_that_were_never_instrumented(traced):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(int).result()
        assert in_a_run(lambda: pool.submit(wipe_table, "t").result()) == "wiped t"
        assert isinstance(in_a_run(lambda: pool.submit(int, "x").exception()), ValueError)
    assert ancestors(traced, "tool") == [["task", "flow"]]


FORK = multiprocessing.get_context("fork")


def started_and_joined(kind, job=wipe_table):
    worker = kind(target=job, args=["t"])
    worker.start()
    worker.join(60)


def test_a_forked_process_that_a_run_starts(traced):
    in_a_run(lambda: started_and_joined(FORK.Process))
    assert_in_the_run(traced)


def test_a_pool_that_a_run_forked_does_not_put_other_jobs_in_that_run(traced):
    with in_a_run(lambda: FORK.Pool(1)) as pool:
        pool.apply(wipe_table, ["outside"])
    assert_in_the_run(traced, 0)


class Worker:
    """A thread that serves a queue, and so cannot know whose job it is doing."""

    def __init__(self):
        self.jobs = queue.Queue()
        self.worker = threading.Thread(target=self.serve, daemon=True)
        self.worker.start()

    def serve(self):
        self.jobs.get()()
        self.jobs.task_done()

    def do(self, job):
        self.jobs.put(job)
        self.jobs.join()


class ForkedWorker(Worker):
    def __init__(self):
        self.jobs = FORK.JoinableQueue()
        self.worker = FORK.Process(target=self.serve, daemon=True)
        self.worker.start()


WIPE = partial(wipe_table, "t")


def completeness(traced):
    rows = traced.sql("select name, tools_complete, llm_complete from runs order by start_time")
    return [tuple(row.values()) for row in rows]


@pytest.mark.parametrize("entry", ["run", "_run"])
def test_a_call_with_no_run_marks_the_runs_that_are_open(world, traced, caplog, entry):
    worker, lookup = Worker(), world.tool()
    spans.start("flow", "before").end()
    first, second = (spans.start("flow", name) for name in ("first", "second"))
    worker.do(lambda: getattr(lookup, entry)(query="refunds"))
    for run in (first, second, spans.start("flow", "after")):
        run.end()
    assert [row[1] for row in completeness(traced)] == [True, False, False, True]
    assert caplog.text.count("a tool call was made outside any run") == 1


def test_so_does_a_model_call(world, traced):
    worker, llm = Worker(), world.llm(by_turn(say("Yes")))
    in_a_run(lambda: worker.do(lambda: llm.call("Hello")))
    assert completeness(traced) == [("desk", True, False)]


def test_a_worker_that_one_run_started_may_be_serving_another(traced):
    first, second = (spans.start("flow", name) for name in ("first", "second"))
    with spans.start("method", "hire", parent=first).entered():
        worker = Worker()
    worker.do(lambda: wipe_table("t"))
    first.end()
    second.end()
    assert completeness(traced)[1] == ("second", False, True)


def test_a_worker_that_was_forked_before_the_run_marks_it(traced):
    worker = ForkedWorker()
    in_a_run(lambda: worker.do(WIPE))
    in_a_run(int)
    assert completeness(traced) == [("desk", False, True), ("desk", True, True)]


@pytest.mark.parametrize("kind", [Worker, ForkedWorker])
def test_a_worker_whose_run_is_still_at_work_may_be_serving_another(traced, kind):
    with spans.start("flow", "first").entered():
        worker = kind()
        worker.worker.join(0.001)
        contextvars.Context().run(in_a_run, lambda: worker.do(WIPE))
    assert completeness(traced) == [("first", False, True), ("desk", False, True)]


@pytest.mark.parametrize("kind", [Worker, ForkedWorker])
def test_a_worker_of_the_only_open_run_is_its_own(traced, kind):
    in_a_run(lambda: kind().do(WIPE))
    assert_in_the_run(traced)


@pytest.mark.parametrize("kind", [threading.Thread, FORK.Process])
def test_runs_side_by_side_that_each_join_a_worker_of_their_own_are_whole(traced, kind):
    def work():
        started_and_joined(kind)

    in_a_run(lambda: [work(), contextvars.Context().run(in_a_run, work), work()])
    runs = traced.sql("select tool_calls, tools_complete from runs order by start_time")
    assert [tuple(run.values()) for run in runs] == [(2, True), (1, True)]


def test_a_thread_that_a_shared_worker_joins_is_no_runs_own(traced):
    with spans.start("flow", "first").entered():
        worker, job = Worker(), partial(started_and_joined, threading.Thread)
        contextvars.Context().run(in_a_run, lambda: worker.do(job))
    assert [row[1] for row in completeness(traced)] == [False, False]
