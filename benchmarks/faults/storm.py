"""Writers, readers, the sidecar and a pruner on one store, each killed again and again."""

from __future__ import annotations

import os
import random
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path

import crewtrace
from benchmarks.faults import writers
from benchmarks.faults.clock import Clock
from benchmarks.faults.ledger import Ledger, audit
from benchmarks.faults.phases import ELSEWHERE, PHASES, Aim, Board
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
from crewtrace.store import database
from crewtrace.store.database import reading
from crewtrace.store.duckdb import schema
from crewtrace.store.duckdb.store import DuckDBStore

ROLES = (*["recorder"] * 6, "crew", "crew", "reader", "reader", "pruner", "sidecar", "client")
RECORDERS, CREWS, READERS, SIDECAR = range(6), range(6, 8), range(8, 10), range(11, 12)
PRUNER, ANYONE = range(10, 11), range(SIDECAR.stop)
_ONE_KILL_IN = 50  # is followed by a step of the clock
_MIGRATE_AGAIN_S = 10

# Of every 100 kills. Each phase has an aim that cannot miss.
_SHARES = {
    Aim("append", "within", RECORDERS): 14,
    Aim("append", "end", RECORDERS): 16,
    Aim("append", "end", CREWS): 3,
    Aim("append", "end", SIDECAR): 2,
    Aim("fold", "within", READERS): 8,
    Aim("fold", "within", RECORDERS): 3,
    Aim("fold", "end", READERS): 1,
    Aim("fold", "within", SIDECAR): 2,
    Aim("commit", "start", READERS): 2,
    Aim("commit", "within", READERS): 3,
    Aim("commit", "end", READERS): 4,
    Aim("checkpoint", "start", READERS): 2,
    Aim("checkpoint", "within", READERS): 9,
    Aim("migration", "within", READERS): 5,
    Aim("migration", "end", READERS): 2,
    Aim("prune: copy", "within", PRUNER): 4,
    Aim("prune: copy", "end", PRUNER): 1,
    Aim("prune: swap", "within", PRUNER): 2,
    Aim("prune: swap", "end", PRUNER): 1,
    Aim(ELSEWHERE, "within", RECORDERS): 11,
    Aim(ELSEWHERE, "within", ANYONE): 5,
}

# crewtrace has had no second schema yet, so each of these stands for a release that brings one.
_MIGRATION = """
ALTER TABLE stored_spans DROP COLUMN IF EXISTS probe_{last};
ALTER TABLE stored_spans ADD COLUMN probe_{number} BIGINT;
UPDATE stored_spans SET probe_{number} = start_ns;
CREATE TABLE IF NOT EXISTS applied (number INTEGER);
INSERT INTO applied VALUES ({number});
"""


class Storm:
    def __init__(self, folder: Path, rng: random.Random, slots: Sequence[int]) -> None:
        self._rng = rng
        self._store, self._log = folder / "store", folder / "log"
        self._slots = slots
        self._ledger = Ledger(folder / "ledger")
        self._board = Board(len(ROLES))
        self._sidecar = writers.Sidecar(self._store)
        self._clock = Clock()
        self._workers: dict[int, BaseProcess] = {}
        self._added_steps: list[int] = []
        schema.MIGRATIONS = Path(shutil.copytree(schema.MIGRATIONS, folder / "migrations"))
        self.landed: Counter[str] = Counter()
        self.victims: Counter[str] = Counter()
        self.audits = FORK.RawArray("i", len(ROLES))

    def blow(self, aims: Sequence[Aim]) -> str:
        writers.add_stale_run(self._store)
        with database.writing(self._store):
            pass
        try:
            for slot in self._slots:
                self._start(slot)
            wait_for(lambda: self._ledger.promises() or self._check_workers(), "the first span")
            for number, aim in enumerate(aims):
                self._strike(aim)
                if number % 100 == 99:
                    print(f"{number + 1:,} kills", file=sys.stderr)
                if number % _ONE_KILL_IN == _ONE_KILL_IN // 5:
                    self._clock.step_back(self._rng.uniform(1, 3600))
            self._check_workers()
        finally:
            self._sidecar.forget_port()
            for worker in reversed(self._workers.values()):
                kill(worker)
        return self._final_audit()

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
        if slot in SIDECAR:
            self._sidecar.forget_port()
        kill(self._workers[slot])
        self.landed[self._board.landed(slot)] += 1
        self.victims[ROLES[slot]] += 1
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
        number = len(list(schema.MIGRATIONS.glob("*.sql"))) + 1
        draft = schema.MIGRATIONS / "draft"
        draft.write_text(_MIGRATION.format(number=number, last=number - 1))
        draft.rename(schema.MIGRATIONS / f"{number:03}_probe.sql")
        self._added_steps.append(number)

    def _start(self, slot: int) -> None:
        self._workers[slot] = start(self._live, slot, random.Random(self._rng.random()))

    def _live(self, slot: int, rng: random.Random) -> None:
        log = os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 2)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        self._board.watch(slot)
        writers.trace_into(self._store)
        turn = getattr(self, f"_as_{ROLES[slot]}")
        while True:
            turn(slot, rng)

    def _as_recorder(self, slot: int, rng: random.Random) -> None:
        def between_calls() -> None:
            self._rest(slot, rng.uniform(0, 2))
            if self._board.aimed_at(slot) == "fold" or rng.random() < 0.005:
                crewtrace.flush()

        expect(writers.record(self._ledger, rng, between_calls), "spans were dropped")
        if rng.random() < 0.03:
            expect(in_child(writers.record, self._ledger, rng), "a fork's spans were dropped")

    def _as_crew(self, slot: int, rng: random.Random) -> None:
        expect(writers.kick_off(self._ledger), "spans were dropped")
        if rng.random() < 0.1:
            crewtrace.flush()
        self._rest(slot, rng.uniform(5, 20))

    def _as_reader(self, slot: int, rng: random.Random) -> None:
        self._rest(slot, rng.uniform(0, 10))
        audit(self._store, self._ledger.promises(last_bytes=30_000))
        self.audits[slot] += 1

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

    def _as_client(self, slot: int, rng: random.Random) -> None:
        self._sidecar.send(self._ledger, rng, insist=True)
        self._rest(SIDECAR[0], rng.uniform(0, 2))

    def _rest(self, slot: int, seconds: float) -> None:
        """Work is throttled, but a kill that is aimed at this slot is not kept waiting."""
        deadline = time.monotonic() + seconds
        time.sleep(0.04)
        while time.monotonic() < deadline and self._board.aimed_at(slot) == ELSEWHERE:
            time.sleep(0.04)

    def _final_audit(self) -> str:
        promises = self._ledger.promises()
        audit(self._store, promises)
        pruned = command(*writers.PRUNE, "--store", self._store)
        expect(pruned.code == 0, pruned.text)
        with reading(self._store) as db:
            stale = db.rows(f"FROM runs WHERE case_id = '{writers.STALE}'")
            applied = db.rows("FROM applied ORDER BY 1") if self._added_steps else []
        expect(not stale, f"{len(stale)} stale runs outlived a prune")
        expect([n for (n,) in applied] == self._added_steps, f"migrations applied: {applied}")
        left = {path.name for path in self._store.glob("traces*")} - {"traces.duckdb"}
        expect(not left, f"left behind: {left}")
        troubles = [line for line in self._log.read_text().splitlines() if "Removed" not in line]
        expect(not troubles, "\n".join(["a worker complained:", *troubles[:20]]))
        return audit(self._store, promises)


def kills(folder: Path, rng: random.Random, long: bool) -> str:
    aims = [aim for aim, share in _SHARES.items() for _ in range(10 * share if long else 1)]
    rng.shuffle(aims)
    storm = Storm(folder, rng, range(len(ROLES)))
    kept = storm.blow(aims)
    missed = set(PHASES) - set(storm.landed)
    expect(not missed, f"no kill landed in: {', '.join(sorted(missed))}")
    landed = ", ".join(f"{phase} {storm.landed[phase]}" for phase in (*PHASES, ELSEWHERE))
    victims = ", ".join(f"{role} {number}" for role, number in storm.victims.most_common())
    audits = f"audits while it ran: {sum(storm.audits)}"
    return f"{len(aims):,} kills; {kept}\n{audits}\nlanded in: {landed}\nof: {victims}"


def planted(folder: Path, rng: random.Random, long: bool) -> str:
    """Two bugs that only a kill brings out, put into the fold. Each must be caught."""
    merge = DuckDBStore.merge

    def empties_the_spool_first(db: DuckDBStore, spans: list[object]) -> object:
        for path in folder.glob("*/store/spool/*.sealed"):
            path.write_bytes(b"")
        return merge(db, spans)

    def forgets_what_it_has(db: DuckDBStore, spans: list[object]) -> object:
        db.execute("DELETE FROM stored_traces")
        return merge(db, spans)

    def caught(bug: Callable[..., object], moment: str, words: str) -> str:
        DuckDBStore.merge = bug
        (place := folder / bug.__name__).mkdir()
        try:
            Storm(place, rng, [*RECORDERS, READERS[0]]).blow(
                [Aim("commit", moment, READERS[:1])] * 2
            )
        except Failed as failure:
            expect(words in str(failure), f"{bug.__name__} gave another failure: {failure}")
            return f"a fold that {bug.__name__.replace('_', ' ')}: {words}"
        raise Failed(f"the planted bug {bug.__name__} was not caught")

    lost = in_child(caught, empties_the_spool_first, "start", "acknowledged spans are lost")
    doubled = in_child(caught, forgets_what_it_has, "end", "spans are doubled")
    return f"both bugs were caught\n{lost}\n{doubled}"
