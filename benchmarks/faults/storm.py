"""Writers, readers, the sidecar and a pruner on one store, each killed again and again."""

from __future__ import annotations

import os
import random
import re
import shutil
import sys
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import ModuleType

from benchmarks.faults import writers
from benchmarks.faults.clock import Clock
from benchmarks.faults.ledger import Ledger, audit
from benchmarks.faults.phases import ELSEWHERE, Aim, Board
from benchmarks.faults.processes import (
    FORK,
    PATIENCE_S,
    Failed,
    command,
    expect,
    in_child,
    kill,
    main_with,
    start,
    wait_for,
)
from crewtrace.server.background import FoldTask
from crewtrace.store import spool
from crewtrace.store.database import reading, writing
from crewtrace.store.protocol import Store

ROLES = (
    *(*["recorder"] * 6, "crew", "crew", "reader", "reader", "pruner", "eraser", "sidecar"),
    *("client", "grpc_client"),
)
RECORDERS, CREWS, READERS, SIDECAR = range(6), range(6, 8), range(8, 10), range(12, 13)
PRUNER, ERASER, ANYONE = range(10, 11), range(11, 12), range(SIDECAR.stop)
_ONE_KILL_IN = 50  # is followed by a step of the clock
_MIGRATE_AGAIN_S = 10
_COMMON = 8  # kills in 100


def drawn(shares: Mapping[Aim, int], kills: int, rng: random.Random) -> list[Aim]:
    """Give so many aims, by their shares of 100. For none, give each sure or common one once."""
    aims = [aim for aim, share in shares.items() for _ in range(kills * share // 100)] or [
        aim for aim, share in shares.items() if aim.moment != "within" or share >= _COMMON
    ]
    rng.shuffle(aims)
    return aims


class Storm(ABC):
    """A subclass says what is particular to its engine."""

    phases: Sequence[str]
    schema: ModuleType
    migration: str  # stands for a release that brings a new schema
    usual = "Removed|of erased runs|the erasure is not finished"  # what workers may print

    def __init__(
        self, folder: Path, store: Path | str, rng: random.Random, slots: Sequence[int]
    ) -> None:
        self._rng = rng
        self._store, self._log, self._erasing = store, folder / "log", folder / "erasing"
        self._slots = slots
        self._ledger = Ledger(folder / "ledger")
        self._board = Board(len(ROLES), self.phases)
        self._sidecar = writers.Sidecar(store)
        self._clock = Clock()
        self._workers: dict[int, BaseProcess] = {}
        self._added_steps: list[int] = []
        self._migrations = Path(shutil.copytree(self.schema.MIGRATIONS, folder / "migrations"))
        self.schema.MIGRATIONS = self._migrations
        self._landed: Counter[str] = Counter()
        self._victims: Counter[str] = Counter()
        self._audits = FORK.RawArray("i", len(ROLES))

    @abstractmethod
    def _watch(self, slot: int) -> None:
        """Mark this process's phases from now on."""

    @abstractmethod
    def _flush(self) -> None:
        """Fold, as a crew's process would."""

    @abstractmethod
    def _check_tables(self, db: Store) -> None:
        """Require that every migration, and the last prune, were carried out."""

    def blow(self, aims: Sequence[Aim]) -> str:
        writers.add_stale_run(self._store)
        with writing(self._store):
            pass
        try:
            for slot in self._slots:
                self._start(slot)
            wait_for(lambda: self._ledger.promises() or self._check_workers(), "the first span")
            began = time.monotonic()
            for number, aim in enumerate(aims):
                self._strike(aim)
                if number % 100 == 99:
                    took_s = time.monotonic() - began
                    print(f"{number + 1:,} kills in {took_s:,.0f} s", file=sys.stderr, flush=True)
                if number % _ONE_KILL_IN == _ONE_KILL_IN // 5:
                    self._clock.step_back(self._rng.uniform(1, 3600))
            self._check_workers()
        finally:
            self._sidecar.forget_port()
            for worker in reversed(self._workers.values()):
                kill(worker)
        return self._report(aims, self._final_audit())

    def _report(self, aims: Sequence[Aim], kept: str) -> str:
        missed = {aim.phase for aim in aims if aim.moment != "within"} - set(self._landed)
        expect(not missed, f"no kill landed in: {', '.join(sorted(missed))}")
        phases = [phase for phase in (*self.phases, ELSEWHERE) if self._landed[phase]]
        return "\n".join(
            [
                f"{len(aims):,} kills; {kept}",
                f"audits while it ran: {sum(self._audits)}",
                f"requests taken over gRPC: {self._sidecar.grpc_answers.value:,}",
                f"landed in: {', '.join(f'{phase} {self._landed[phase]}' for phase in phases)}",
                f"of: {', '.join(f'{role} {n}' for role, n in self._victims.most_common())}",
            ]
        )

    def _strike(self, aim: Aim) -> None:
        share, slot = self._rng.random(), self._rng.choice(aim.slots)
        if aim.phase != ELSEWHERE:
            self._board.aim(aim, slot)
            if aim.phase == "migration":
                self._add_migration()
            slot = self._await_caller(aim)
            if aim.moment == "within":
                time.sleep(share * self._board.took_s(aim.phase))
        self._check_workers()
        self._kill(aim, slot)

    def _kill(self, aim: Aim, slot: int) -> None:
        if slot in SIDECAR:
            self._sidecar.forget_port()
        kill(self._workers[slot])
        self._landed[self._board.landed(slot)] += 1
        self._victims[ROLES[slot]] += 1
        self._start(slot)

    def _await_caller(self, aim: Aim) -> int:
        deadline, again = time.monotonic() + PATIENCE_S, time.monotonic() + _MIGRATE_AGAIN_S
        while (slot := self._board.caller(wait_s=0.5)) is None:
            self._check_workers()
            if aim.phase == "migration" and time.monotonic() > again:
                # A migration that began before the aim may have taken the new step along.
                self._add_migration()
                again = time.monotonic() + _MIGRATE_AGAIN_S
            expect(time.monotonic() < deadline, f"nobody reached the {aim.moment} of a {aim.phase}")
        return slot

    def _check_workers(self) -> None:
        for slot, worker in self._workers.items():
            if not worker.is_alive():
                said = self._log.read_text()[-2000:]
                raise Failed(f"a {ROLES[slot]} ended by itself, with {worker.exitcode}:\n{said}")

    def _add_migration(self) -> None:
        number = len(list(self._migrations.glob("*.sql"))) + 1
        draft = self._migrations / "draft"
        draft.write_text(self.migration.format(number=number, last=number - 1))
        draft.rename(self._migrations / f"{number:03}_probe.sql")
        self._added_steps.append(number)

    def _start(self, slot: int) -> None:
        self._workers[slot] = start(self._live, slot, random.Random(self._rng.random()))

    def _live(self, slot: int, rng: random.Random) -> None:
        log = os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 2)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        self._board.around(slot, spool.SpoolWriter, "append", "append")
        self._watch(slot)
        writers.trace_into(self._store)
        while True:
            self._turn(slot, rng)

    def _turn(self, slot: int, rng: random.Random) -> None:
        getattr(self, f"_as_{ROLES[slot]}")(slot, rng)

    def _as_recorder(self, slot: int, rng: random.Random) -> None:
        def between_calls() -> None:
            self._rest(slot, rng.uniform(0, 2))
            if self._board.aimed_at(slot) == "fold" or rng.random() < 0.005:
                self._flush()

        is_whole = writers.record(self._ledger, rng, between_calls, is_scored=rng.random() < 0.5)
        expect(is_whole, "spans were dropped")
        if rng.random() < 0.03:
            expect(in_child(writers.record, self._ledger, rng), "a fork's spans were dropped")

    def _as_crew(self, slot: int, rng: random.Random) -> None:
        expect(writers.kick_off(self._ledger), "spans were dropped")
        if rng.random() < 0.1:
            self._flush()
        self._rest(slot, rng.uniform(5, 20))

    def _as_reader(self, slot: int, rng: random.Random) -> None:
        self._rest(slot, rng.uniform(0, 10))
        self._audit(last_bytes=30_000)
        self._audits[slot] += 1

    def _as_sidecar(self, slot: int, rng: random.Random) -> None:
        step = FoldTask.step

        def throttled(folding: FoldTask) -> float:
            self._rest(slot, rng.uniform(0, 10))
            return step(folding)

        FoldTask.step = throttled
        self._sidecar.serve()
        raise Failed("the sidecar stopped")

    def _as_pruner(self, slot: int, rng: random.Random) -> None:
        self._rest(slot, rng.uniform(5, 30))
        writers.add_stale_run(self._store)
        expect(main_with(*writers.PRUNE, "--store", self._store) == 0, "prune failed")

    def _as_eraser(self, slot: int, rng: random.Random) -> None:
        self._rest(slot, rng.uniform(2, 15))
        writers.erase_someone(self._store, self._ledger, self._erasing)

    def _as_grpc_client(self, slot: int, rng: random.Random) -> None:
        self._sidecar.send(self._ledger, rng, insist=True, over_grpc=True)
        self._rest(SIDECAR[0], rng.uniform(0, 4))

    def _as_client(self, slot: int, rng: random.Random) -> None:
        self._sidecar.send(self._ledger, rng, insist=True)
        self._rest(SIDECAR[0], rng.uniform(0, 4))

    def _rest(self, slot: int, seconds: float) -> None:
        """Work is throttled, but a kill that is aimed at this slot is not kept waiting."""
        deadline = time.monotonic() + seconds
        time.sleep(0.04)
        while time.monotonic() < deadline and self._board.aimed_at(slot) == ELSEWHERE:
            time.sleep(0.04)

    def _audit(self, last_bytes: int | None = None) -> str:
        """Audit the whole ledger once the workers are dead, or its end while they work."""
        promises = self._ledger.promises(last_bytes)
        self._fold_elsewhere()
        return audit(self._store, promises, is_quiet=not last_bytes)

    def _fold_elsewhere(self) -> None:  # noqa: B027
        """Fold the spools that an audit's own process does not."""

    def _finish_erasure(self) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        writers.erase_someone(self._store, self._ledger, self._erasing)
        expect(not self._erasing.exists(), "an erasure that was cut short could not be finished")

    def _final_audit(self) -> str:
        writers.trace_into(self._store)
        if self._erasing.exists():
            in_child(self._finish_erasure)
        self._audit()
        pruned = command(*writers.PRUNE, "--store", self._store)
        expect(pruned.code == 0, pruned.text)
        with reading(self._store) as db:
            stale = db.rows(f"SELECT 1 FROM runs WHERE case_id = '{writers.STALE}'")
            expect(not stale, f"{len(stale)} stale runs outlived a prune")
            self._check_tables(db)
        said = self._log.read_text().splitlines()
        troubles = [line for line in said if not re.search(self.usual, line)]
        expect(not troubles, "\n".join(["a worker complained:", *troubles[:20]]))
        return self._audit()
