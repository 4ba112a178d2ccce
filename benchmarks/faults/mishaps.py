"""Forks, damaged frames, a program that holds the database, and a clock that steps back."""

from __future__ import annotations

import os
import random
import signal
import threading
import time
from pathlib import Path

import duckdb

import crewtrace
from benchmarks.faults import writers
from benchmarks.faults.clock import Clock
from benchmarks.faults.ledger import Ledger, audit
from benchmarks.faults.processes import (
    FORK,
    PATIENCE_S,
    command,
    expect,
    in_child,
    running,
    wait_for,
)
from crewtrace.store.database import fold_if_free, reading, writing
from crewtrace.store.frames import pieces
from crewtrace.store.location import locate
from crewtrace.store.spool import pending_files


def forks(folder: Path, rng: random.Random, long: bool) -> str:
    store, ledger = folder / "store", Ledger(folder / "ledger")
    writers.trace_into(store)

    def record_and_flush() -> None:
        expect(writers.record(ledger, rng), "a fork's spans were dropped")
        crewtrace.flush()

    def fork_with_spans_open() -> None:
        record_and_flush()
        writers.record(ledger, rng, lambda: in_child(record_and_flush))

    for _ in range(5 if long else 1):
        in_child(fork_with_spans_open)
    _orphan_of_a_fold(store, ledger, rng)
    return audit(store, ledger.promises())


def _orphan_of_a_fold(store: Path, ledger: Ledger, rng: random.Random) -> None:
    """One thread is folding when another forks. The parent is killed, and the child lives on."""
    forked, go_on, done = (FORK.RawValue("b") for _ in range(3))

    def hold(is_held: threading.Event) -> None:
        with writing(store):
            is_held.set()
            time.sleep(PATIENCE_S)

    def parent() -> None:
        writers.record(ledger, rng)
        threading.Thread(target=hold, args=[is_held := threading.Event()]).start()
        is_held.wait()
        if os.fork():
            time.sleep(PATIENCE_S)
        try:
            signal.alarm(int(PATIENCE_S))  # nobody else will end it
            forked.value = True
            wait_for(lambda: go_on.value, "the parent's death")
            writers.record(ledger, rng)
            crewtrace.flush()
            done.value = True
        finally:
            os._exit(0)

    with running(parent):
        wait_for(lambda: forked.value, "the fork")
    try:
        writers.add_stale_run(store)
        expect(fold_if_free(locate(store)), "a forked child kept its dead parent's lock")
    finally:
        go_on.value = True
        wait_for(lambda: done.value, "the forked child's flush")


def damage(folder: Path, rng: random.Random, long: bool) -> str:
    """Only the spans in a frame that was hit are excused."""
    store, ledger = folder / "store", Ledger(folder / "ledger")
    hit: list[bytes] = []
    files = 200 if long else 12

    def write() -> None:
        for _ in range(3):
            writers.record(ledger, rng)

    writers.trace_into(store)
    for _ in range(files):
        in_child(write)
    for path in pending_files(locate(store)):
        data = path.read_bytes()
        frames = [data[piece.offset :][: piece.size] for piece in pieces(data)]
        damaged = _damaged(data, rng)
        hit += [frame for frame in frames if frame not in damaged]
        path.write_bytes(damaged)
    listed = command("runs", "--store", store)
    expect(listed.code == 0 and "damaged frame" in listed.text, f"no warning: {listed.text}")
    with reading(store) as db:
        [(noted,)] = db.rows("SELECT count(*) FROM stored_damage")
    expect(noted == files, f"{files} files were damaged, and {noted} are noted")

    promises, lost = ledger.promises(), b"".join(hit)
    excused = {p for p in promises if p.span_id and p.span_id.encode() in lost}
    cases = {promise.case for promise in excused}
    kept = [p for p in promises if p not in excused and (p.span_id or p.case not in cases)]
    return f"{len(hit):,} frames hit in {files} files; outside them, {audit(store, kept)}"


def _damaged(data: bytes, rng: random.Random) -> bytes:
    at, size = rng.randrange(1, len(data) - 1), rng.choice([3, 61, 4096])
    before, after = data[:at], data[at + size :]
    return rng.choice(
        [
            before + b"\xff",  # the end is torn off
            before + b"\xff" + after,  # a write is torn, and others follow
            before + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
            before + bytes(size) + after,  # as a power cut leaves
            before + rng.randbytes(size) + data[at:],
        ]
    )


def shell(folder: Path, rng: random.Random, long: bool) -> str:
    """DuckDB's library takes the lock that its shell does."""
    store, ledger = folder / "store", Ledger(folder / "ledger")
    writers.trace_into(store)
    writers.record(ledger, rng)
    audit(store, ledger.promises())
    is_open = FORK.RawValue("b")

    def hold(read_only: bool) -> None:
        with duckdb.connect(locate(store).database, read_only=read_only) as connection:
            if not read_only:  # so that its death leaves a log
                connection.execute("CREATE TABLE notes AS SELECT 'mine' AS note")
            is_open.value = True
            time.sleep(10 * PATIENCE_S)

    def crew() -> None:
        expect(writers.kick_off(ledger), "a crew's spans were dropped")
        crewtrace.uninstrument()

    for read_only in (False, True) if long else (False,):
        is_open.value = False
        with running(hold, read_only) as holder:
            wait_for(lambda: is_open.value, "the shell")
            in_child(crew)
            with writers.Sidecar(store).serving() as sidecar:
                expect(sidecar.send(ledger, rng), "the sidecar refused spans")
            for words in (["runs"], writers.PRUNE) if long else (["runs"],):
                said = command(*words, "--store", store)
                is_clear = f"PID {holder.pid}" in said.text and "Nothing is lost" in said.text
                expect(said.code == 2 and is_clear, f"{words[0]} said: {said.text}")
    with reading(store) as db:
        expect(db.rows("FROM notes") == [("mine",)], "the shell's own table is lost")
    return audit(store, ledger.promises())


def clock(folder: Path, rng: random.Random, long: bool) -> str:
    """It steps back an hour in the middle of each run."""
    store, ledger = folder / "store", Ledger(folder / "ledger")
    wall = Clock()
    writers.trace_into(store)

    def slow_step() -> None:
        wall.step_back(3600)
        time.sleep(0.05)

    for _ in range(10 if long else 1):
        writers.kick_off(ledger, slow_step)
        writers.record(ledger, rng, slow_step)
        crewtrace.flush()
    with reading(store) as db:
        orders = db.rows(
            "SELECT DISTINCT string_agg(kind, ' ' ORDER BY start_time) FROM spans"
            " WHERE kind IN ('llm', 'tool') GROUP BY run_id"
        )
        [(shortest, longest)] = db.rows(
            "SELECT min(duration_s), max(duration_s) FROM spans WHERE kind IN ('crew', 'tool')"
        )
    expect(orders == [("llm tool llm",)], f"calls are out of order: {orders}")
    expect(0.05 <= shortest <= longest < 3600, f"durations run from {shortest} to {longest} s")
    pruned = command(*writers.PRUNE, "--store", store)
    expect(pruned.text.startswith("Removed 0 traces"), pruned.text)
    return f"order and durations are true; {audit(store, ledger.promises())}"
