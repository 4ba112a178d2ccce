"""Advisory file locks, which the system releases when their process dies.

Windows has none of these and needs none: it refuses to rename or reopen a file that is in use.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_POLL_S = 0.01
_in_use: set[int] = set()


class Lockable:
    """An open file, which it owns."""

    def __init__(self, descriptor: int) -> None:
        _in_use.add(descriptor)
        self.descriptor = descriptor

    def try_lock(self, *, shared: bool) -> bool:
        if sys.platform != "win32":
            try:
                kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
                fcntl.flock(self.descriptor, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

    def unlock(self) -> None:
        if sys.platform != "win32":
            fcntl.flock(self.descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        try:
            self.unlock()  # closing is not enough: a child forked by C code would keep the lock
        finally:
            _in_use.discard(self.descriptor)
            os.close(self.descriptor)


@contextmanager
def locked(descriptor: int, *, shared: bool, wait_s: float = 0) -> Iterator[bool]:
    """Says whether the lock was had in time. The descriptor is closed with the block."""
    deadline = time.monotonic() + wait_s
    with closing(Lockable(descriptor)) as file:
        while not (held := file.try_lock(shared=shared)) and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        yield held


def _disown() -> None:
    """A forked child shares its parent's locks, and would keep them if the parent were killed."""
    for descriptor in _in_use:
        with suppress(OSError), Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), descriptor, inheritable=False)
    _in_use.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)
