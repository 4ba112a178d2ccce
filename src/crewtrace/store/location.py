"""Where a store's files are."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from crewtrace.errors import CrewtraceError
from crewtrace.store.address import PASSWORD_VARIABLE, SCHEMES, ServerAddress, server_at

DEFAULT_FOLDER = ".crewtrace"
DATABASE_NAME = "traces.duckdb"
LOSSES_NAME = "losses.jsonl"
# Small row groups keep time ranges narrow, and bound what a small fold compresses again.
ROW_GROUP_SPANS = 8192


@dataclass(frozen=True)
class Location:
    folder: Path
    database: Path
    spool: Path
    lone: bool = False  # named by its database file, so the folder is the user's own
    in_clickhouse: bool = False  # embedded in the folder `database`, unless there is a server
    server: ServerAddress | None = None

    def __str__(self) -> str:
        """What `locate` takes to give this again. It never holds a password."""
        if self.in_clickhouse:
            return str(self.server or f"chdb://{self.folder}")
        return str(self.database if self.lone else self.folder)

    def environment(self) -> dict[str, str]:
        """What another process needs besides that."""
        password = self.server and self.server.password
        return {PASSWORD_VARIABLE: password} if password else {}

    def exists(self) -> bool:
        """Whether a server has the store is known only on asking it."""
        return bool(self.server) or self.database.exists() or self.spool.exists()

    def create(self) -> None:
        """Make the folders, private to their owner and ignored by git. Raises OSError."""
        if self.spool.is_dir() and not _is_unused(self.spool):
            return
        self.folder.mkdir(mode=0o777 if self.lone else 0o700, parents=True, exist_ok=True)
        # A folder that holds other things is not ours to hide.
        if not self.lone and _is_unused(self.folder):
            _hide(self.folder)
        self.spool.mkdir(mode=0o700, exist_ok=True)
        _hide(self.spool)


class NoStore(CrewtraceError):
    """Nothing has been captured or imported at this location."""

    def __init__(self, location: Location) -> None:
        super().__init__(
            f"there is no store at {location}. Trace a crew with `crewtrace run -- COMMAND`,"
            " import traces with `crewtrace import FILE`, or name another store with --store"
        )


def _is_unused(folder: Path) -> bool:
    """Empty, or as a crew leaves it when the disk is too full to make a store."""
    with os.scandir(folder) as entries:
        return all(
            entry.name == LOSSES_NAME or (entry.name == ".gitignore" and not entry.stat().st_size)
            for entry in entries
        )


def _hide(folder: Path) -> None:
    (folder / ".gitignore").write_text("*\n")
    if os.name == "posix" and folder.stat().st_uid == os.getuid():
        folder.chmod(0o700)


def locate(store: str | Path | None = None) -> Location:
    """The store named, or else $CREWTRACE_STORE, or else .crewtrace. Nothing is created."""
    given = str(store or os.environ.get("CREWTRACE_STORE", "").strip() or DEFAULT_FOLDER)
    if "://" in given:
        return _in_clickhouse(given.strip())
    if given.lower().startswith(("clickhouse:", "clickhouses:", "chdb:")):
        raise CrewtraceError(
            f"{given.partition(':')[0]}: needs two slashes after it. In Python, give the address"
            " as text: a Path drops one"
        )
    path = Path(given).expanduser().resolve()
    if os.path.isfile(path) or (path.suffix.lower() == ".duckdb" and not os.path.isdir(path)):  # noqa: PTH112, PTH113
        spool = "spool" if path.name == DATABASE_NAME else f"{path.name}.spool"
        return Location(path.parent, path, path.parent / spool, lone=True)
    return Location(path, path / DATABASE_NAME, path / "spool")


def without_password(store: str | None) -> str | None:
    """Fit to be shown. Within this process it still opens the store."""
    return str(locate(store)) if store and "://" in store else store


def _in_clickhouse(address: str) -> Location:
    scheme, _, rest = address.partition("://")
    server = None
    if scheme.lower() in SCHEMES:
        server = server_at(scheme.lower(), rest)
        folder = server.folder
    elif scheme.lower() == "chdb" and rest:
        folder = Path(rest).expanduser().resolve()
    else:
        raise CrewtraceError(
            "a store is a folder, a .duckdb file, clickhouse://HOST/DATABASE or chdb://FOLDER,"
            f" not this {scheme}:// address"
        )
    # A DuckDB store in the same folder must not take these spans.
    return Location(folder, folder / "chdb", folder / "clickhouse.spool", False, True, server)
