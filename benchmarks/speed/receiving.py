"""OTLP/HTTP until the spans can be queried, and the bytes that they then take: beside MLflow."""

from __future__ import annotations

import http.client
import itertools
import socket
import sqlite3
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.speed import workload
from benchmarks.speed.measuring import CREWTRACE, Figure, agree, environment, meanwhile, wait_for
from benchmarks.speed.peers import python_of
from crewtrace.store.database import reading
from crewtrace.store.location import locate
from crewtrace.store.spool import pending_files

TURNS, RUNS = 3, 1200
RUNS_PER_REQUEST = 15  # an SDK sends up to 512 spans at once


class _Taken(NamedTuple):
    cpu_s: float
    ids: list[str]
    size: int


def figures(folder: Path) -> Iterator[Figure]:
    runs = list(workload.runs(RUNS_PER_REQUEST + RUNS))
    requests = [
        workload.as_protobuf(itertools.chain(*runs[n : n + RUNS_PER_REQUEST]))
        for n in range(0, len(runs), RUNS_PER_REQUEST)
    ]
    sent = sorted(span.span_id for run in runs for span in run)
    turns = [_side_by_side(folder / f"receive-{turn}", requests) for turn in range(TURNS)]
    for ours, theirs in turns:
        for each in (*ours, theirs):
            agree("the spans stored", sent=sent, stored=each.ids)
    middle = sorted(turns, key=lambda turn: turn[1].cpu_s / _mean_cpu(turn[0]))[TURNS // 2]
    our_cpu, our_bytes = _mean_cpu(middle[0]), statistics.median(each.size for each in middle[0])
    their_cpu, _, their_bytes = middle[1]
    timed = sum(map(len, runs[RUNS_PER_REQUEST:]))
    yield Figure(
        "OTLP/HTTP until queryable",
        f"{timed / our_cpu:,.0f} spans per CPU-second",
        f"MLflow {timed / their_cpu:,.0f}",
        their_cpu / our_cpu,
        at_least=12,
    )
    yield Figure(
        "bytes stored per span",
        f"{our_bytes / len(sent):,.0f}",
        f"MLflow {their_bytes / len(sent):,.0f}",
        our_bytes / their_bytes,
        at_most=0.1,
    )


def _side_by_side(folder: Path, requests: list[bytes]) -> tuple[list[_Taken], _Taken]:
    folder.mkdir()
    is_up, numbers = threading.Event(), itertools.count()
    with ThreadPoolExecutor(1) as beside:
        theirs = beside.submit(_mlflow, folder / "mlflow", requests, is_up.set)
        wait_for(lambda: is_up.is_set() or theirs.done(), "MLflow to start")
        ours = meanwhile(theirs, lambda: _crewtrace(folder / str(next(numbers)), requests))
        return ours, theirs.result()


def _mean_cpu(taken: list[_Taken]) -> float:
    return statistics.fmean(each.cpu_s for each in taken)


def _crewtrace(store: Path, requests: list[bytes]) -> _Taken:
    port = _free_port()
    command = [*CREWTRACE, "serve", "--store", store, "--http-port", port, "--grpc-port", 0]
    with _serving(command, port) as server:
        # Any reading command would fold, at this process's cost, so wait for the sidecar's own.
        cpu_s = _cpu_for(server, port, requests, lambda: not pending_files(locate(store)))
    with reading(store) as db:
        ids = [span_id for (span_id,) in db.rows("SELECT span_id FROM spans ORDER BY 1")]
    return _Taken(cpu_s, ids, _size(store))


def _mlflow(folder: Path, requests: list[bytes], when_up: Callable[[], None]) -> _Taken:
    folder.mkdir()
    port, database = _free_port(), folder / "mlflow.db"
    command = [
        *(python_of("mlflow"), "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port),
        *("--workers", 1, "--backend-store-uri", f"sqlite:///{database}"),
        *("--artifacts-destination", folder / "artifacts"),
    ]
    # Its idle job runners would count against it. It commits before it answers.
    with _serving(command, port, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false") as server:
        when_up()
        cpu_s = _cpu_for(server, port, requests, lambda: True)
    with closing(sqlite3.connect(database)) as connection:
        ids = [row[0] for row in connection.execute("SELECT span_id FROM spans ORDER BY 1")]
    return _Taken(cpu_s, ids, _size(folder))


def _cpu_for(
    server: psutil.Process, port: int, requests: list[bytes], is_stored: Callable[[], bool]
) -> float:
    """The first request only warms the server up."""
    marks = []
    for part in (requests[:1], requests[1:]):
        for request in part:
            _post(port, request)
        wait_for(is_stored, "the spans to be stored")
        _wait_until_idle(server)
        marks.append(_cpu(server))
    return marks[1] - marks[0]


def _wait_until_idle(server: psutil.Process) -> None:
    for _ in range(100):
        before = _cpu(server)
        time.sleep(0.5)
        if _cpu(server) - before < 0.05:
            return


def _cpu(server: psutil.Process) -> float:
    return sum(sum(each.cpu_times()[:4]) for each in (server, *server.children(recursive=True)))


def _post(port: int, request: bytes) -> None:
    headers = {"Content-Type": "application/x-protobuf", "x-mlflow-experiment-id": "0"}
    for _ in range(60):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
            connection.request("POST", "/v1/traces", request, headers)
            answer = connection.getresponse()
            if answer.status == 200:
                return
            if answer.status not in (429, 503):
                raise SystemExit(f"port {port} answered {answer.status}: {answer.read()[:500]}")
        time.sleep(1)
    raise SystemExit(f"port {port} kept refusing spans")


@contextmanager
def _serving(command: list, port: int, **variables: str) -> Iterator[psutil.Process]:
    server = psutil.Popen(
        [str(word) for word in command],
        env={**environment(), **variables},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        wait_for(lambda: _is_listening(port), f"a server on port {port}", 180)
        yield server
    finally:
        family = [server, *server.children(recursive=True)]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        for process in psutil.wait_procs(family, timeout=30)[1]:
            process.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
