"""Takes advisory file locks, which the system releases when their process dies.

Windows has none of these and needs none: it refuses to rename or reopen a file that is in use.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from crewtrace.errors import CrewtraceError
from crewtrace.store.location import Location

if sys.platform != "win32":
    import fcntl

OWN_WAIT_S = 30.0  # for another crewtrace process, which will let go
_POLL_S = 0.01
_in_use: set[int] = set()


class StoreBusy(CrewtraceError):
    """The error for a database that another process holds."""

    def __init__(self, location: Location, holder: str) -> None:
        super().__init__(
            f"{location.database} is held by {holder}. Nothing is lost: new spans wait in the"
            " spool. Close that program, or let it finish, and try again"
        )
        self.is_another_process = "PID" in holder and f"PID {os.getpid()})" not in holder


@contextmanager
def store_lock(location: Location, write: bool, wait_s: float) -> Iterator[None]:
    """Hold the store's lock. With only DuckDB's own, processes that race can lose commits."""
    path = location.spool / "lock"
    descriptor = None
    for flags in (os.O_RDWR | os.O_CREAT, os.O_RDONLY):
        try:
            descriptor = os.open(path, flags, 0o600)
            break
        except OSError:
            if write:
                raise
    if descriptor is None:  # a lone file or a read-only copy, which nobody folds into
        yield
        return
    with locked(descriptor, shared=not write, wait_s=wait_s) as held:
        if not held:
            pid = path.read_text().strip()
            raise StoreBusy(location, f"another crewtrace process (last taken by PID {pid})")
        with suppress(OSError):
            os.write(descriptor, f"{os.getpid():<12}".encode())
        yield


class locked:
    """Locks a descriptor, and says whether that was in time. It is closed with the block."""

    def __init__(self, descriptor: int, *, shared: bool, wait_s: float = 0) -> None:
        self._descriptor, self._shared, self._wait_s = descriptor, shared, wait_s

    def __enter__(self) -> bool:
        try:
            deadline = time.monotonic() + self._wait_s
            while not take(self._descriptor, shared=self._shared):
                if time.monotonic() >= deadline:
                    return False
                time.sleep(_POLL_S)
        except BaseException:
            self.__exit__()
            raise
        return True

    def __exit__(self, *_: object) -> None:
        close(self._descriptor)


def take(descriptor: int, *, shared: bool) -> bool:
    """Try to lock without waiting. Whatever it says, `close` must follow."""
    _in_use.add(descriptor)
    if sys.platform != "win32":
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def close(descriptor: int) -> None:
    try:
        if sys.platform != "win32":
            # Closing is not enough: a child forked by C code would keep the lock alive.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        _in_use.discard(descriptor)
        os.close(descriptor)


def _disown() -> None:
    """Drop a forked child's share of its parent's locks, which would outlive a killed parent."""
    for descriptor in _in_use:
        with suppress(OSError), Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), descriptor, inheritable=False)
    _in_use.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)
