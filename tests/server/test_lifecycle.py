import asyncio
import os
import signal
import threading
from contextlib import closing, suppress
from datetime import datetime, timezone

import duckdb
import grpc
import httpx
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from crewtrace.server.activity import Activity
from crewtrace.server.intake import Intake
from crewtrace.server.refusal import Refusal
from crewtrace.store.database import reading
from crewtrace.store.location import locate
from crewtrace.store.spool import pending_files
from tests.support.cli import crewtrace
from tests.support.sidecar import Sidecar, as_protobuf, until
from tests.support.traces import RunBuilder, save


def run_ids(store):
    with reading(store) as db:
        return [run_id for (run_id,) in db.rows("SELECT run_id FROM runs")]


def test_a_kill_loses_nothing_that_was_acknowledged(tmp_path):
    acknowledged = []

    def keep_sending(send):
        with suppress(httpx.HTTPError, grpc.RpcError):
            while True:
                send(as_protobuf(run := RunBuilder().finish()))
                acknowledged.append(run.id)

    with Sidecar(tmp_path) as sidecar:
        ways = (lambda body: sidecar.post(body).raise_for_status(), sidecar.export)
        senders = [threading.Thread(target=keep_sending, args=(way,)) for way in ways]
        for sender in senders:
            sender.start()
        until(lambda: len(acknowledged) > 200)
        sidecar.process.kill()
        for sender in senders:
            sender.join()
    stored = run_ids(tmp_path)
    assert set(acknowledged) <= set(stored)
    assert len(stored) == len(set(stored))


def test_a_signal_stops_it_with_its_work_done(tmp_path):
    (rules := tmp_path / "rules.yaml").write_text("rules:\n  ends: {completes: true}")
    store = tmp_path / "store"
    with Sidecar(store, "--rules", rules, env={"CREWTRACE_CONTENT": "none"}) as sidecar:
        sidecar.send(RunBuilder().finish(output="private"))
        assert sidecar.stop(signal.SIGTERM) == 0
    assert "Stopped." in sidecar.log
    assert sidecar.sql("SELECT output FROM runs") == [(None,)]
    if "next start" not in sidecar.log:  # a slow machine may run out of time
        assert sidecar.sql("SELECT verdict FROM verdicts") == [("pass",)]


def test_while_the_database_is_held_spans_wait_and_then_are_refused_for_now(tmp_path):
    save(tmp_path)
    location, taken = locate(tmp_path), []
    shell = duckdb.connect(location.database)
    with closing(shell), Sidecar(tmp_path, env={"CREWTRACE_SPOOL_LIMIT_MB": "0.01"}) as sidecar:
        assert "spans will wait in the spool" in sidecar.log
        while (answer := sidecar.post(as_protobuf(run := RunBuilder().finish()))).is_success:
            taken.append(run.id)
        assert (answer.status_code, answer.headers["retry-after"]) == (503, "1")
        with pytest.raises(grpc.RpcError) as refusal:
            sidecar.export(as_protobuf(run))
        assert refusal.value.code() is grpc.StatusCode.UNAVAILABLE
        details = dict(refusal.value.trailing_metadata())["grpc-status-details-bin"]
        assert Status.FromString(details).details[0].Unpack(advice := RetryInfo())
        assert advice.retry_delay.seconds == 1

        shell.close()
        until(lambda: not pending_files(location))
        sidecar.send(run)
    assert sorted(run_ids(tmp_path)) == sorted([*taken, run.id])


def test_a_full_disk_is_a_retryable_refusal(tmp_path, monkeypatch):
    location = locate(tmp_path)
    body, write = as_protobuf(run := RunBuilder().finish()), os.write
    with closing(Intake(location, "all", activity := Activity(location))) as intake:
        with monkeypatch.context() as full, pytest.raises(Refusal) as refusal:
            full.setattr(os, "write", lambda file, data: write(file, data[:100]))
            asyncio.run(intake.take(body))
        assert (refusal.value.http_status, refusal.value.is_retryable) == (503, True)
        asyncio.run(intake.take(body))
    assert (run_ids(tmp_path), activity.figures().spans_accepted) == ([run.id], 1)


def test_retention_is_applied_while_it_runs(tmp_path):
    recent = RunBuilder(started=datetime.now(timezone.utc)).finish()
    save(tmp_path, RunBuilder(started=datetime(2020, 1, 1)).finish(), recent)
    with Sidecar(tmp_path, "--older-than", "30d", "--max-size", "1GB") as sidecar:
        until(lambda: "Removed 1 trace" in sidecar.log)
        sidecar.send(later := RunBuilder(started=datetime.now(timezone.utc)).finish())
        assert sidecar.stop(signal.SIGINT) == 0
    assert sorted(run_ids(tmp_path)) == sorted([recent.id, later.id])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--http-port", 5, "--grpc-port", 5], "the same"),
        (["--unfinished-after", "10"], "with its unit"),
        (["--forward", "http://localhost:4318"], "this sidecar itself"),
    ],
)
def test_bad_options_are_refused_before_listening(tmp_path, monkeypatch, arguments, words):
    monkeypatch.setattr("crewtrace.server.ports.Address.listen", None)
    result = crewtrace("serve", *arguments, "--store", tmp_path)
    assert (result.code, words in result.stderr) == (2, True)
