"""Folds a traced process's own spool: at a flush or exit, and as the spool grows."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from crewtrace.errors import CrewtraceError
from crewtrace.store.location import Location
from crewtrace.store.spool import pending_bytes
from crewtrace.tracing import run_ledger
from crewtrace.tracing.faults import shielded

LARGE_SPOOL = 16 << 20  # bytes
_FOLD_PROGRAM = """
import sys
from crewtrace.store.database import fold_if_free
from crewtrace.store.location import locate
fold_if_free(locate(sys.argv[1]))
"""


class AutoFold:
    """Folds the spool if it can. Every reading command folds first, and says why if it cannot."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._unfolded = 0
        self._child: subprocess.Popen[bytes] | None = None
        self._waiting, self._folding = threading.Lock(), threading.Lock()

    def send_to_server(self) -> None:
        """Fold soon if the store is a server, whose other clients cannot read this spool."""
        if self._location.server and self._waiting.acquire(blocking=False):
            threading.Thread(target=self._send, name="crewtrace-fold", daemon=True).start()

    def _send(self) -> None:
        with self._folding, shielded("folding the spool"):
            self._waiting.release()
            with suppress(ImportError, OSError, CrewtraceError):
                from crewtrace.store.database import backend

                with backend(self._location).writing():
                    pass

    def spooled(self, size: int) -> None:
        self._unfolded += size
        if self._unfolded >= LARGE_SPOOL:
            self._unfolded = 1
            if not run_ledger.is_kept():
                self._fold_in_another_process()

    def fold_now(self) -> None:
        if not self._unfolded or run_ledger.is_kept():  # `crewtrace run` folds for its program
            return
        self._unfolded = 0
        with shielded("folding the spool"), suppress(ImportError, OSError, CrewtraceError):
            # Neither a server nor a backlog is worth the wait.
            if self._location.in_clickhouse or pending_bytes(self._location) > 2 * LARGE_SPOOL:
                self._fold_in_another_process()
            else:
                from crewtrace.store.database import fold_if_free

                fold_if_free(self._location)

    def _fold_in_another_process(self) -> None:
        """Fold in a subprocess. A thread would take the crew's GIL, and keep DuckDB's memory."""
        is_python = "python" in Path(sys.executable or "").name.lower()  # not a frozen program
        if is_python and (self._child is None or self._child.poll() is not None):
            with suppress(OSError):
                self._child = subprocess.Popen(
                    [sys.executable, "-c", _FOLD_PROGRAM, str(self._location)],
                    env=os.environ | self._location.environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
