"""Kills on a DuckDB store: of everything, of a sidecar that takes gRPC, and with planted bugs."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import crewtrace
from benchmarks.faults.phases import ELSEWHERE, Aim
from benchmarks.faults.processes import FORK, PATIENCE_S, Failed, expect, in_child
from benchmarks.faults.storm import (
    ANYONE,
    CREWS,
    ERASER,
    PRUNER,
    READERS,
    RECORDERS,
    ROLES,
    SIDECAR,
    Storm,
    drawn,
)
from crewtrace.store import spool
from crewtrace.store.duckdb import backend, connection, prune, schema, torn_blocks
from crewtrace.store.duckdb.store import DuckDBStore
from crewtrace.store.protocol import Store

# Of every 100 kills. Each phase has an aim that cannot miss.
_SHARES = {
    Aim("append", "within", RECORDERS): 14,
    Aim("append", "end", RECORDERS): 15,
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
    Aim("migration", "within", READERS): 4,
    Aim("migration", "end", READERS): 1,
    Aim("prune: copy", "within", PRUNER): 3,
    Aim("prune: copy", "end", PRUNER): 1,
    Aim("prune: swap", "within", PRUNER): 1,
    Aim("prune: swap", "end", PRUNER): 1,
    Aim("erasure: copy", "start", ERASER): 1,
    Aim("erasure: copy", "within", ERASER): 2,
    Aim("erasure: swap", "within", ERASER): 1,
    Aim("erasure: swap", "end", ERASER): 1,
    Aim(ELSEWHERE, "within", RECORDERS): 11,
    Aim(ELSEWHERE, "within", ANYONE): 5,
}
_OF_THE_SIDECAR = {
    Aim("append", "start", SIDECAR): 20,
    Aim("append", "within", SIDECAR): 20,
    Aim("append", "end", SIDECAR): 30,
    Aim("fold", "within", SIDECAR): 20,
    Aim("commit", "end", SIDECAR): 10,
}

_MIGRATION = """
ALTER TABLE stored_spans DROP COLUMN IF EXISTS probe_{last};
ALTER TABLE stored_spans ADD COLUMN probe_{number} BIGINT;
UPDATE stored_spans SET probe_{number} = start_ns;
CREATE TABLE IF NOT EXISTS applied (number INTEGER);
INSERT INTO applied VALUES ({number});
"""


class DuckDBStorm(Storm):
    phases = (
        *("append", "commit", "fold", "checkpoint", "migration"),
        *("prune: copy", "prune: swap", "erasure: copy", "erasure: swap"),
    )
    schema = schema
    migration = _MIGRATION

    def __init__(self, folder: Path, rng: random.Random, slots: Sequence[int]) -> None:
        self._folder = folder / "store"
        super().__init__(folder, self._folder, rng, slots)
        connection.OWN_WAIT_S = PATIENCE_S
        self.mended, torn = FORK.RawValue("i"), torn_blocks._torn

        def counted(file: BinaryIO) -> Iterator[tuple[int, int]]:
            yield from (found := list(torn(file)))
            self.mended.value += len(found)  # not on the first look, which stops at one block

        torn_blocks._torn = counted

    def _watch(self, slot: int) -> None:
        board, rewrite = self._board, "erasure" if slot in ERASER else "prune"
        board.around(slot, backend, "fold", "fold", lambda _, place: spool.pending_files(place))
        board.around(slot, schema, "migrate", "migration", lambda _, n: not schema.is_current(n))
        board.around(slot, prune.Draft, "write", f"{rewrite}: copy")
        board.around(slot, prune.Draft, "put_in_place", f"{rewrite}: swap")
        board.on_exit(slot, DuckDBStore, "transaction", "commit")
        board.on_exit(slot, backend, "connected", "checkpoint")

    def _flush(self) -> None:
        crewtrace.flush()

    def _check_tables(self, db: Store) -> None:
        applied = db.rows("FROM applied ORDER BY 1") if self._added_steps else []
        expect([n for (n,) in applied] == self._added_steps, f"migrations applied: {applied}")
        left = {path.name for path in self._folder.glob("traces*")} - {"traces.duckdb"}
        expect(not left, f"left behind: {left}")


def everything(folder: Path, rng: random.Random, kills: int) -> str:
    storm = DuckDBStorm(folder, rng, range(len(ROLES)))
    return f"{storm.blow(drawn(_SHARES, kills, rng))}\ntorn blocks mended: {storm.mended.value}"


def over_grpc(folder: Path, rng: random.Random, kills: int) -> str:
    storm = DuckDBStorm(folder, rng, [READERS[0], *SIDECAR, ROLES.index("grpc_client")])
    return storm.blow(drawn(_OF_THE_SIDECAR, kills, rng))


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
            DuckDBStorm(place, rng, [*RECORDERS, READERS[0]]).blow(
                [Aim("commit", moment, READERS[:1])] * 2
            )
        except Failed as failure:
            expect(words in str(failure), f"{bug.__name__} gave another failure: {failure}")
            return f"a fold that {bug.__name__.replace('_', ' ')}: {words}"
        raise Failed(f"the planted bug {bug.__name__} was not caught")

    lost = in_child(caught, empties_the_spool_first, "start", "acknowledged spans are lost")
    doubled = in_child(caught, forgets_what_it_has, "end", "spans are doubled")
    return f"both bugs were caught\n{lost}\n{doubled}"
