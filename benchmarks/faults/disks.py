"""A full disk and a read-only one: a small tmpfs that only this part's processes can see."""

from __future__ import annotations

import ctypes
import os
import random
from collections import Counter
from pathlib import Path

import crewtrace
from benchmarks.faults import writers
from benchmarks.faults.ledger import Ledger, audit
from benchmarks.faults.processes import LIBC, CannotRun, command, expect, in_child, running
from crewtrace.store.location import locate
from crewtrace.store.spool import pending_files

_DISK_MB = 32
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 1 << 14, 1 << 18


def _allowed(result: int) -> None:
    if result:
        raise CannotRun(f"no file system of its own: {os.strerror(ctypes.get_errno())}")


def _mount(source: object, target: object, flags: int, options: str = "") -> None:
    words = (str(source).encode(), str(target).encode(), b"tmpfs")
    _allowed(LIBC.mount(*words, ctypes.c_ulong(flags), options.encode()))


def _own_disk(folder: Path) -> Path:
    user, group = os.getuid(), os.getgid()
    _allowed(LIBC.unshare(_NEW_MOUNTS | (_NEW_USERS if user else 0)))
    if user:
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        try:
            for name, text in maps.items():
                Path("/proc/self", name).write_text(text)
        except OSError as error:
            raise CannotRun(f"no file system of its own: {error}") from None
    _mount("none", "/", _RECURSIVE | _PRIVATE)
    (disk := folder / "disk").mkdir()
    _mount("tmpfs", disk, 0, f"size={_DISK_MB}m")
    return disk


def _fill(disk: Path, leaving: int) -> None:
    room = os.statvfs(disk)
    size = room.f_bavail * room.f_frsize - leaving
    expect(size <= _DISK_MB << 20, f"{disk} is not the harness's own disk")
    (disk / "filler").write_bytes(bytes(max(0, size)))


def full(folder: Path, rng: random.Random, long: bool) -> str:
    """Each round leaves another amount free, so that another write is the one to fail."""
    disk, ledger = _own_disk(folder), Ledger(folder / "ledger")
    store = disk / "store"
    writers.trace_into(store)
    refusals: Counter[str] = Counter()

    def crews() -> int:
        whole = [writers.kick_off(ledger), *(writers.record(ledger, rng) for _ in range(4))]
        crewtrace.uninstrument()
        return whole.count(False)

    def run(*words: str) -> None:
        said = command(*words, "--store", store)
        is_clear = "disk is full" in said.text and "Nothing is lost" in said.text
        expect(said.code == 0 or (said.code == 2 and is_clear), f"{words[0]} said: {said.text}")
        refusals[words[0]] += said.code == 2

    _fill(disk, 0)  # before the store is made
    refusals["crew runs"] += in_child(crews)
    (disk / "filler").unlink()
    with writers.Sidecar(store).serving() as sidecar:
        for leaving in [0, 600_000, *(int(2 ** rng.uniform(12, 22)) for _ in range(30 * long))]:
            writers.add_stale_run(store)
            writers.record(ledger, rng)
            _fill(disk, leaving)
            refusals["crew runs"] += in_child(crews)
            refusals["sidecar requests"] += sum(not sidecar.send(ledger, rng) for _ in range(8))
            run("runs")
            run(*writers.PRUNE)
            (disk / "filler").unlink()
            expect(sidecar.send(ledger, rng), "the sidecar did not recover")
            kept = audit(store, ledger.promises())
    expect(refusals["crew runs"] and refusals["prune"], f"the disk was never full: {refusals}")
    expect((store / ".gitignore").read_text() == "*\n", "the store is not hidden from git")
    return f"{kept}\nrefused: {', '.join(f'{what} {n}' for what, n in refusals.items())}"


def read_only(folder: Path, rng: random.Random, long: bool) -> str:
    """A read-only mount of a store, which stops root too: first at rest, then in use."""
    disk, ledger = _own_disk(folder), Ledger(folder / "ledger")
    (view := folder / "view").mkdir()
    _mount(disk, view, _BIND)
    _mount(disk, view, _BIND | _REMOUNT | _READ_ONLY)
    store, seen = disk / "store", view / "store"
    writers.trace_into(store)
    writers.record(ledger, rng)
    crewtrace.flush()
    audit(seen, ledger.promises())
    writers.record(ledger, rng)

    def crew() -> bool:
        writers.trace_into(seen)
        is_stored = writers.kick_off(ledger)
        crewtrace.uninstrument()
        return is_stored

    expect(not in_child(crew), "a crew wrote to a read-only store")
    said = command(*writers.PRUNE, "--store", seen)
    expect(said.code == 2 and "Read-only" in said.text, f"prune said: {said.text}")
    audit(seen, ledger.promises())
    expect(pending_files(locate(store)), "the spool was folded in place")

    def write_and_fold() -> None:
        while True:
            writers.record(ledger, rng)
            crewtrace.flush()

    with running(write_and_fold) as writer:
        for _ in range(reads := 60 if long else 3):
            audit(seen, ledger.promises())
        expect(writer.is_alive(), "the writer died")
    return f"{reads} reads beside a writer; {audit(seen, ledger.promises())}"
