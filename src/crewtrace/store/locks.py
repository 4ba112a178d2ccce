"""Advisory file locks, which the system releases when their process dies.

Windows has none of these and needs none: it refuses to rename or reopen a file that is in use.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

if sys.platform != "win32":
    import fcntl

_POLL_S = 0.01


@contextmanager
def locked(descriptor: int, *, shared: bool, wait_s: float = 0) -> Iterator[bool]:
    """Says whether the lock was had in time. The descriptor is closed with the block."""
    try:
        yield _acquire(descriptor, shared, time.monotonic() + wait_s)
    finally:
        try:
            if sys.platform != "win32":
                # Closing is not enough: a child forked meanwhile would keep the lock alive.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
        finally:
            os.close(descriptor)


def _acquire(descriptor: int, shared: bool, deadline: float) -> bool:
    while sys.platform != "win32":
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_S)
    return True
