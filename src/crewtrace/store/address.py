"""The address of a ClickHouse server. Its password is kept apart, so that it is never shown."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from crewtrace.errors import CrewtraceError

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
        """The same from any working directory, so that any later command sends what waits."""
        state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        parent = os.environ.get(SPOOL_VARIABLE, "").strip() or Path(state, "crewtrace")
        digest = hashlib.sha256(f"{self.host}:{self.port}/{self.database}".encode()).hexdigest()
        return Path(parent).expanduser().resolve() / f"{self.database}-{digest[:12]}"


def server_at(scheme: str, rest: str) -> ServerAddress:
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
