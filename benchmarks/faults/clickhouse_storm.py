"""Kills and outages on a ClickHouse store, which two machines' spools are folded into."""

from __future__ import annotations

import os
import random
import time
from collections import Counter
from pathlib import Path

from benchmarks.faults import writers
from benchmarks.faults.phases import ELSEWHERE, Aim
from benchmarks.faults.processes import PATIENCE_S, expect, main_with
from benchmarks.faults.storm import CREWS, ERASER, PRUNER, READERS, ROLES, SIDECAR, Storm, drawn
from crewtrace.errors import CrewtraceError
from crewtrace.store import spool
from crewtrace.store.clickhouse import backend, erase, retention, schema
from crewtrace.store.clickhouse.session import ClickHouseSession
from crewtrace.store.clickhouse.store import ClickHouseStore
from crewtrace.store.database import fold_if_free, reading, writing
from crewtrace.store.location import SPOOL_VARIABLE, locate
from tests.support.clickhouse_server import Server

_RECORDERS = range(2)
_SLOTS = [*_RECORDERS, CREWS[0], *range(READERS.start, len(ROLES))]
_OUT = "cannot reach"
_SHARES = {
    Aim("append", "end", _RECORDERS): 5,
    Aim("append", "end", SIDECAR): 5,
    Aim("insert", "start", READERS): 5,
    Aim("insert", "within", READERS): 15,
    Aim("insert", "end", READERS): 10,
    Aim("insert", "within", SIDECAR): 10,
    Aim("fold", "end", READERS): 3,
    Aim("migration", "within", READERS): 8,
    Aim("migration", "end", READERS): 2,
    Aim("prune", "within", PRUNER): 12,
    Aim("prune", "end", PRUNER): 2,
    Aim("erasure", "within", ERASER): 9,
    Aim("erasure", "end", ERASER): 2,
    Aim("insert", "within", READERS, is_outage=True): 5,
    Aim("migration", "within", READERS, is_outage=True): 2,
    Aim("prune", "within", PRUNER, is_outage=True): 2,
    Aim("erasure", "within", ERASER, is_outage=True): 2,
    Aim(ELSEWHERE, "within", READERS, is_outage=True): 1,
}
_MIGRATION = """
ALTER TABLE stored_spans ADD COLUMN IF NOT EXISTS
    probe_{number} Int64 DEFAULT start_ns;
ALTER TABLE stored_spans DROP COLUMN IF EXISTS probe_{last};
"""


class ClickHouseStorm(Storm):
    phases = ("append", "insert", "migration", "prune", "erasure", "fold")
    schema = schema
    migration = _MIGRATION
    usual = f"{Storm.usual}|{_OUT}|Spans are being stored again|older than the retention"

    def __init__(self, folder: Path, rng: random.Random, server: Server) -> None:
        self._server, self._folder = server, folder
        self._move_to("crews")
        super().__init__(folder, server.new_store(), rng, _SLOTS)
        self._sidecar.twin = spool.SpoolWriter(locate(self._store))
        backend.OWN_WAIT_S = PATIENCE_S
        self.outages: Counter[str] = Counter()

    def _move_to(self, machine: str) -> None:
        os.environ[SPOOL_VARIABLE] = str(self._folder / machine)

    def _watch(self, slot: int) -> None:
        if slot in SIDECAR:
            self._move_to("sidecar")
        board, rng = self._board, random.Random()

        def is_drawn(_session: object, _table: str, _types: object, rows: object) -> object:
            return rows and rng.random() < 0.4  # or every kill would be in a fold's first

        def is_due(_session: object, found: schema.SchemaState) -> bool:
            return found.version < len(schema.steps())

        board.around(slot, ClickHouseSession, "insert", "insert", is_drawn)
        board.around(slot, schema, "migrate", "migration", is_due)
        board.around(slot, erase, "expire", "prune")
        board.around(slot, erase, "_carry_out", "erasure")
        board.around(slot, backend, "fold", "fold")

    def _kill(self, aim: Aim, slot: int) -> None:
        if not aim.is_outage:
            super()._kill(aim, slot)
            return
        self._server.kill()
        self._landed[phase := self._board.landed(slot)] += 1
        self._victims["server"] += 1
        self.outages[phase] += 1
        time.sleep(self._rng.uniform(0, 3))
        self._server.start()

    def _turn(self, slot: int, rng: random.Random) -> None:
        try:
            super()._turn(slot, rng)
        except CrewtraceError as error:
            if _OUT not in str(error):
                raise

    def _flush(self) -> None:
        fold_if_free(locate(self._store))  # a crew would leave this to another process

    def _fold_elsewhere(self) -> None:
        self._move_to("sidecar")
        try:
            with writing(self._store):
                pass
        finally:
            self._move_to("crews")

    def _as_pruner(self, slot: int, rng: random.Random) -> None:
        self._rest(slot, rng.uniform(5, 30))
        writers.add_stale_run(self._store)
        age = f"{days}d" if (days := rng.choice([10, 20, None])) else "never"
        if main_with("prune", "--older-than", age, "--store", self._store) == 0:
            with reading(self._store) as db:
                _check_ttls(db, days)

    def _check_tables(self, db: ClickHouseStore) -> None:
        _check_ttls(db, 10)
        old = f"start_ns < {db.state.now_ns - 11 * 86_400 * 10**9}"
        spans = db.session.named("stored_spans")
        expect(not db.session.rows(f"SELECT 1 FROM {spans} WHERE {old}"), "old spans are on disk")
        for number in self._added_steps[-1:]:
            unfilled = db.session.rows(f"SELECT 1 FROM {spans} WHERE probe_{number} != start_ns")
            expect(not unfilled, "the last migration is not applied")


def _check_ttls(db: ClickHouseStore, days: int | None) -> None:
    ttls = retention._ttls(db.session, db.state)
    found = {ttl and ttl // 86_400 for table in retention._TIMES for ttl in ttls[table]}
    expect(found == {days}, f"after a prune to {days} days, the tables have {found}")


def everything(folder: Path, rng: random.Random, kills: int) -> str:
    server = Server(folder / "data")
    try:
        storm = ClickHouseStorm(folder, rng, server)
        report = storm.blow(drawn(_SHARES, kills, rng))
    finally:
        server.kill()
    return f"{report}\noutages in: {', '.join(f'{k} {n}' for k, n in storm.outages.items())}"
