"""Opens and prunes a ClickHouse store. It imports the optional packages only once it has them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from importlib.util import find_spec
from typing import TYPE_CHECKING

from crewtrace.errors import CrewtraceError
from crewtrace.store.fold import fold
from crewtrace.store.location import Location, NoStore
from crewtrace.store.locks import OWN_WAIT_S, store_lock
from crewtrace.store.protocol import Backend, Store
from crewtrace.store.retention import NEVER, Erased, Person, Pruned, Retention
from crewtrace.store.spool import needs_fold, pending_files
from crewtrace.times import length_ns

if TYPE_CHECKING:
    from crewtrace.store.clickhouse.store import ClickHouseStore


def require_packages(*, embedded: bool) -> None:
    packages = ["clickhouse_connect", "sqlglot", *(["chdb"] if embedded else [])]
    if not all(map(find_spec, packages)):
        extra = "chdb" if embedded else "clickhouse"
        raise CrewtraceError(f"a {extra}:// store needs: pip install 'crewtrace[{extra}]'")


class ClickHouseBackend(Backend):
    def __init__(self, location: Location) -> None:
        require_packages(embedded=not location.server)
        self._location = location

    def reading(self) -> AbstractContextManager[Store]:
        return _opened(self._location, create=False)

    def reading_unfolded(self, wait_s: float) -> AbstractContextManager[Store]:
        return _opened(self._location, create=False, folds=False)

    def stamp(self) -> object:
        location = self._location
        if location.server or not location.spool.exists():
            return None
        return location.spool.stat().st_mtime_ns  # a fold renames and deletes its files

    def writing(self, *, wait: bool = True) -> AbstractContextManager[Store]:
        return _opened(self._location, create=True, wait=wait)

    def check_retention(self, retention: Retention) -> None:
        _keep_ns(retention)

    def prune(self, retention: Retention, *, dry_run: bool = False, fill: float = 1.0) -> Pruned:
        from crewtrace.store import leftovers
        from crewtrace.store.clickhouse import erase

        keep_ns = _keep_ns(retention)
        with _opened(self._location, create=False) as db:
            cutoff_ns = 0 if keep_ns is None else max(0, db.state.now_ns - keep_ns)
            [(traces,)] = db.rows(f"SELECT count(*) FROM stored_traces WHERE last_ns < {cutoff_ns}")
            [(runs, all_runs)] = db.rows(
                f"SELECT count(*) FILTER (first_ns < {cutoff_ns}), count(*) FROM stored_runs"
            )
            with _own_files(self._location):
                answers = leftovers.prune(
                    db,
                    self._location,
                    f"first_ns < {cutoff_ns}",
                    cutoff_ns=cutoff_ns,
                    stale_ns=cutoff_ns,
                    dry_run=dry_run,
                )
            if not dry_run:
                erase.expire(db, keep_ns, cutoff_ns)
        goes_on = keep_ns is not None and not dry_run
        return Pruned(traces, runs, all_runs - runs, answers, goes_on=goes_on)

    def erase(self, person: Person, *, dry_run: bool = False) -> Erased:
        from crewtrace.store import leftovers
        from crewtrace.store.clickhouse import erase

        spooled = pending_files(self._location)
        with _opened(self._location, create=False) as db, _own_files(self._location):
            result = erase.erase(db, person, dry_run)
            if not dry_run:
                fold(db, self._location)  # which drops what their runs have spooled meanwhile
                leftovers.require_taken(spooled)
        return result


def _own_files(location: Location, *, wait: bool = True) -> AbstractContextManager[None]:
    """Lock this machine's spool, if it has one. The embedded engine has the lock already."""
    if location.server and location.spool.is_dir():
        return store_lock(location, True, OWN_WAIT_S * wait)
    return nullcontext()


def _keep_ns(retention: Retention) -> int | None:
    if retention.max_bytes is not None or (age := retention.older_than) is None:
        raise CrewtraceError(
            "a ClickHouse store is kept by age, not by size. Give --older-than, without --max-size"
        )
    return None if age == NEVER else length_ns(age)


@contextmanager
def _opened(
    location: Location, *, create: bool, wait: bool = True, folds: bool = True
) -> Iterator[ClickHouseStore]:
    """Open the store, with what this machine has spooled. Others may write to it meanwhile."""
    if not (create or location.exists()):
        raise NoStore(location)
    from crewtrace.store.clickhouse import schema, session
    from crewtrace.store.clickhouse.store import ClickHouseStore

    try:
        with session.opened(location, wait=wait) as opened:
            state, has_spooled = schema.state(opened), folds and needs_fold(location)
            if not (state.version or create or has_spooled):
                raise NoStore(location)
            with closing(ClickHouseStore(opened, schema.migrate(opened, state))) as db:
                if has_spooled:
                    with _own_files(location, wait=wait):
                        fold(db, location)
                yield db
    except OSError as error:
        raise CrewtraceError(f"cannot use the store {location}: {error}") from error
