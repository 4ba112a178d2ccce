"""What `reading`, `writing` and `fold_if_free` do with a ClickHouse store."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from importlib.util import find_spec
from typing import TYPE_CHECKING

from crewtrace.errors import CrewtraceError
from crewtrace.store import access
from crewtrace.store.database import NoStore
from crewtrace.store.fold import fold
from crewtrace.store.location import Location
from crewtrace.store.spool import pending_files

if TYPE_CHECKING:
    from crewtrace.store.clickhouse.database import ClickHouseDatabase


def require_packages(*, embedded: bool) -> None:
    packages = ["clickhouse_connect", "sqlglot", *(["chdb"] if embedded else [])]
    if not all(map(find_spec, packages)):
        extra = "chdb" if embedded else "clickhouse"
        raise CrewtraceError(f"a {extra}:// store needs: pip install 'crewtrace[{extra}]'")


@contextmanager
def folded(location: Location, *, create: bool, wait: bool = True) -> Iterator[ClickHouseDatabase]:
    """The store, with what this machine has spooled. Others may write to it meanwhile."""
    require_packages(embedded=not location.server)
    if not (create or location.exists()):
        raise NoStore(location)
    from crewtrace.store.clickhouse import schema, session
    from crewtrace.store.clickhouse.database import ClickHouseDatabase

    try:
        with session.opened(location, wait=wait) as opened:
            state, has_spooled = schema.state(opened), bool(pending_files(location))
            if not (state.version or create or has_spooled):
                raise NoStore(location)
            with closing(ClickHouseDatabase(opened, schema.migrate(opened, state))) as database:
                if has_spooled:
                    # The embedded engine has taken this lock already.
                    turn = access.turn(location, True, access.OWN_WAIT_S * wait)
                    with turn if location.server else nullcontext():
                        fold(database, location)
                yield database
    except OSError as error:
        raise CrewtraceError(f"cannot use the store {location}: {error}") from error
