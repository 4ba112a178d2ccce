"""Finds a store's files, or its ClickHouse server. A password is kept apart, and never shown."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from crewtrace.errors import CrewtraceError

DEFAULT_FOLDER = ".crewtrace"
DATABASE_NAME = "traces.duckdb"
LOSSES_NAME = "losses.jsonl"
# Small row groups keep time ranges narrow, and bound what a small fold compresses again.
ROW_GROUP_SPANS = 8192
PASSWORD_VARIABLE = "CREWTRACE_CLICKHOUSE_PASSWORD"
SPOOL_VARIABLE = "CREWTRACE_SPOOL_DIR"
SCHEMES = ("clickhouse", "clickhouses")

# The last @ ends the password, which people seldom escape.
_ADDRESS = re.compile(
    r"(?:(?P<user>[^:]*)(?::(?P<password>.*))?@)?(?P<host>[\w.-]+|\[[0-9a-f:.]+])"
    r"(?::(?P<port>\d{1,5}))?(?:/(?P<database>[\w-]*)/?)?(?:\?secure=(?P<secure>true|1|false|0))?",
    re.ASCII | re.IGNORECASE | re.DOTALL,
)
# So that an address which was given with its password still works when passed on without it.
_passwords: dict[ServerAddress, str] = {}


@dataclass(frozen=True)
class ServerAddress:
    host: str
    port: int
    database: str
    user: str
    secure: bool

    def __str__(self) -> str:
        scheme, user = SCHEMES[self.secure], quote(self.user, safe="")
        return f"{scheme}://{user}@{self.host}:{self.port}/{self.database}"

    @property
    def password(self) -> str:
        return _passwords.get(self) or os.environ.get(PASSWORD_VARIABLE, "")

    @property
    def folder(self) -> Path:
        """The spool's folder. It ignores the working directory, so any command finds it."""
        state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        parent = os.environ.get(SPOOL_VARIABLE, "").strip() or Path(state, "crewtrace")
        digest = hashlib.sha256(f"{self.host}:{self.port}/{self.database}".encode()).hexdigest()
        return Path(parent).expanduser().resolve() / f"{self.database}-{digest[:12]}"


def _server_at(scheme: str, rest: str) -> ServerAddress:
    found = _ADDRESS.fullmatch(rest)
    if not found or not 0 < int(found["port"] or 1) < 2**16:
        raise CrewtraceError(
            f"the {scheme}:// address cannot be read, and is not shown since it may hold a"
            " password. Write clickhouse://user:password@host:8123/database, or clickhouses://"
            " for TLS. A database's name has only letters, digits, _ and -"
        )
    secure = scheme == "clickhouses" or (found["secure"] or "").lower() in ("true", "1")
    server = ServerAddress(
        found["host"].lower(),
        int(found["port"] or (8443 if secure else 8123)),
        found["database"] or "crewtrace",
        unquote(found["user"] or "default"),
        secure,
    )
    if found["password"]:
        _passwords[server] = unquote(found["password"])
    return server


@dataclass(frozen=True)
class Location:
    folder: Path
    database: Path
    spool: Path
    lone: bool = False  # named by its database file, so the folder is the user's own
    in_clickhouse: bool = False  # embedded in the folder `database`, unless there is a server
    server: ServerAddress | None = None

    def __str__(self) -> str:
        """Give the text that `locate` takes to find this again. It never holds a password."""
        if self.in_clickhouse:
            return str(self.server or f"chdb://{self.folder}")
        return str(self.database if self.lone else self.folder)

    @property
    def judge_cache(self) -> Path:
        # The spool is private and ignored by git, even beside a lone database file.
        return self.spool / "judge"

    @property
    def journals(self) -> Path:
        return self.spool / "suites"

    def environment(self) -> dict[str, str]:
        """Give the variables that another process needs, besides that text, to open it."""
        password = self.server and self.server.password
        return {PASSWORD_VARIABLE: password} if password else {}

    def exists(self) -> bool:
        """Say whether the store may exist. Only asking a server can tell, so it is taken to."""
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
    """The error for a location where nothing has been captured or imported."""

    def __init__(self, location: Location) -> None:
        super().__init__(
            f"there is no store at {location}. Trace a crew with `crewtrace run -- COMMAND`,"
            " import traces with `crewtrace import FILE`, or name another store with --store"
        )


def _is_unused(folder: Path) -> bool:
    """Say whether a folder is empty, or as a crew leaves it when the disk is too full."""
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
    """Find the store named, or else $CREWTRACE_STORE, or else .crewtrace. Nothing is created."""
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
    """Give a store's name fit to be shown. Within this process it still opens the store."""
    return str(locate(store)) if store and "://" in store else store


def _in_clickhouse(address: str) -> Location:
    scheme, _, rest = address.partition("://")
    server = None
    if scheme.lower() in SCHEMES:
        server = _server_at(scheme.lower(), rest)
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
