import errno
import gc
import multiprocessing
import threading
import weakref

import pytest

import crewtrace
from crewtrace.integrations.patches import Patches
from crewtrace.store import spool
from crewtrace.store.database import reading
from crewtrace.store.location import locate
from crewtrace.tracing import auto_fold, faults, losses, span_writer, spans
from tests.support.tracing import tracing
from tests.tracing.runs import small_run


def fault():
    with faults.shielded("dividing"):
        raise ZeroDivisionError


def fault_and_forget():
    fault()
    faults.counts.clear()


def fault_in_a_fork():
    child = multiprocessing.get_context("fork").Process(target=fault)
    child.start()
    child.join()


@pytest.mark.parametrize("cause", [fault, fault_and_forget, fault_in_a_fork])
def test_a_swallowed_fault_fails_the_test_that_traced_it(tmp_path, cause):
    with pytest.raises(AssertionError, match="failed while dividing"), tracing(tmp_path):
        cause()
    with tracing(tmp_path, faulty=True):
        cause()


def test_a_store_that_cannot_be_made_costs_one_warning(traced, tmp_path, warnings):
    (tmp_path / "file").touch()
    crewtrace.instrument(store=tmp_path / "file" / "store")
    small_run()
    small_run()
    crewtrace.flush()
    [warning] = warnings()
    assert "spans cannot be written" in warning


def test_a_run_that_lost_a_span_to_a_full_disk_is_incomplete(traced, monkeypatch, warnings):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with spans.start("crew", "c").entered():
        late = spans.start("memory", "save")
        with monkeypatch.context() as patch:
            patch.setattr(spool.SpoolWriter, "append", full)
            spans.start("tool", "transfer").end()
    query = "select status, tools_complete from stored_runs"
    assert traced.sql(query) == [{"status": "incomplete", "tools_complete": False}]
    late.end()  # must not make up the number
    assert traced.sql(query) == [{"status": "incomplete", "tools_complete": False}]
    [loss] = losses.read(traced.store)
    assert loss.spans == 1
    assert "No space left" in loss.reason
    assert len(warnings()) == 1


def test_a_full_spool_drops_new_runs_and_keeps_the_old(traced, monkeypatch, warnings):
    monkeypatch.setenv("CREWTRACE_SPOOL_LIMIT_MB", "0.01")
    for _ in range(5):
        small_run()
    assert 0 < len(traced.sql("select 1 from runs where status = 'ok'")) < 5
    [warning] = warnings()
    assert "CREWTRACE_SPOOL_LIMIT_MB" in warning


def test_nothing_is_written_while_a_redaction_pattern_is_broken(traced, monkeypatch, warnings):
    monkeypatch.setenv("CREWTRACE_REDACT", "(ssn")
    small_run()
    assert not traced.store.exists()
    [warning] = warnings()
    assert "'(ssn' is not a regular expression" in warning


def test_an_exception_that_cannot_be_printed_still_passes_through(traced):
    class Mute(Exception):
        def __str__(self):
            raise TypeError

    with pytest.raises(Mute), spans.start("crew", "c").entered():
        raise Mute
    assert traced.sql("select status, error from stored_runs") == [
        {"status": "error", "error": "Mute"}
    ]


def test_flush_leaves_the_spool_alone_while_the_database_is_held(traced, warnings):
    small_run()
    crewtrace.flush()
    with reading(traced.store):
        small_run()
        crewtrace.flush()
        assert spool.pending_bytes(locate(traced.store)) > 0
    assert traced.sql("select count(*) n from runs") == [{"n": 2}]
    assert warnings() == []


def test_a_spool_that_has_grown_is_folded_by_another_process(traced, monkeypatch):
    small_run()
    monkeypatch.setattr(auto_fold, "LARGE_SPOOL", 1)
    small_run()
    assert span_writer.current()._folder._child.wait(60) == 0
    assert (traced.store / "traces.duckdb").exists()
    assert traced.sql("select count(*) n from runs where status = 'ok'") == [{"n": 2}]


def test_threads_that_share_a_run_lose_no_span(traced):
    def work(parent):
        for _ in range(50):
            spans.start("tool", "t", parent=parent).end()

    with spans.start("crew", "c").entered() as root:
        threads = [threading.Thread(target=work, args=(root,)) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert traced.sql("select status, tool_calls from runs") == [
        {"status": "ok", "tool_calls": 200}
    ]


def test_nothing_keeps_a_finished_run_alive(traced):
    run = weakref.ref(small_run().run)
    gc.collect()
    assert run() is None


def test_a_wrapper_that_another_library_wrapped_is_not_added_twice():
    calls = []

    class Crew:
        def kickoff(self):
            return "done"

    def noting(who):
        return lambda original: lambda crew: calls.append(who) or original(crew)

    first, second = Patches(), Patches()
    original = Crew.kickoff
    first.wrap(Crew, "kickoff", noting("ours"))
    ours = Crew.kickoff
    Crew.kickoff = theirs = noting("theirs")(ours)
    first.undo()
    assert Crew.kickoff is theirs

    second.wrap(Crew, "kickoff", noting("ours"))
    assert Crew().kickoff() == "done"
    assert calls == ["theirs", "ours"]
    Crew.kickoff = ours
    second.undo()
    assert Crew.kickoff is original
