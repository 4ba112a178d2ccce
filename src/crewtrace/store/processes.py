"""Keeps an empty file in the spool's folder for each process that has runs.

A reader on the same machine can then see at once that one has gone, with no wait for heartbeats.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from crewtrace.store.location import Location

_NAME = re.compile(r"([0-9a-f]{16})-(\d{1,9})\.process")
_FORGOTTEN_AFTER_S = 7 * 86400  # another machine's, or a container's that nobody can ask about


def own_id() -> str | None:
    return _machine() and f"{_machine()}-{os.getpid()}"


def register(location: Location) -> None:
    if own := own_id():
        with suppress(OSError):
            (location.spool / f"{own}.process").touch(mode=0o600)


def unregister(location: Location) -> None:
    with suppress(OSError):
        (location.spool / f"{own_id()}.process").unlink()


def gone(location: Location) -> list[Path]:
    """List the files of this machine's processes that have ended. A file's stem is the id."""
    return [
        location.spool / name[0]
        for name in _listed(location)
        if name[1] == _machine() and not _is_alive(int(name[2]))
    ]


def forget_strangers(location: Location) -> None:
    for name in _listed(location):
        path = location.spool / name[0]
        with suppress(OSError):
            if name[1] != _machine() and time.time() - path.stat().st_mtime > _FORGOTTEN_AFTER_S:
                path.unlink()


def _listed(location: Location) -> list[re.Match[str]]:
    try:
        return [name for path in location.spool.iterdir() if (name := _NAME.fullmatch(path.name))]
    except (FileNotFoundError, NotADirectoryError):
        return []


@cache
def _machine() -> str | None:
    """Digest what makes a process id mean one process: the host, its boot, and the container."""
    if os.name != "posix":
        return None
    parts = [os.uname().nodename]
    if sys.platform == "linux":
        try:
            parts.append(Path("/proc/sys/kernel/random/boot_id").read_text("ascii"))
            parts.append(str(Path("/proc/self/ns/pid").stat().st_ino))
        except OSError:
            return None
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)  # which sends nothing
        is_zombie = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
    except ProcessLookupError:
        return False
    except OSError:  # it is another user's, or there is no /proc
        return True
    return not is_zombie
