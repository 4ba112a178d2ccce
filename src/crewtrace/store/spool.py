"""Manages the files that writers append to, so that a crew never needs the database.

A writer holds a shared lock on its file for each append. A fold seals the file by renaming it
under an exclusive lock, and the writer, finding it gone, starts another. So a sealed file never
changes, and can be deleted as soon as its spans are committed.
"""

from __future__ import annotations

import errno
import math
import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path

from crewtrace.errors import CrewtraceError
from crewtrace.store import locks, processes
from crewtrace.store.frames import frame
from crewtrace.store.location import Location

VERSION = 2  # in 1, every frame is OTLP
LIMIT_VARIABLE = "CREWTRACE_SPOOL_LIMIT_MB"
DEFAULT_LIMIT_MB = 1024
FILE_BYTES = 2 << 20  # a fold holds a whole file in memory

_NAME = re.compile(r".+\.v(\d+)\.(open|sealed)")
_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
_BY_EFFECTIVE_IDS = os.access in os.supports_effective_ids  # as opening goes
_SEAL_WAIT_S = 0.25


class SpoolFull(OSError):
    """The error for a spool at its size limit. What it holds is kept; the new frame is not."""


class SpoolWriter:
    """Appends frames to the spool. It is safe to share among threads and across a fork.

    It holds no file open between appends: a program that closed the descriptor and opened a file
    of its own would get spans written into that.
    """

    def __init__(self, location: Location) -> None:
        self._location = location
        self._limit = _limit_bytes()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.bytes_written = 0
        self._lock = threading.RLock()  # a signal handler may flush in the middle of an append
        self._path: str | None = None
        self._file_bytes = 0
        self._allowance = 0  # what may be written before the spool is measured again
        self._pid = os.getpid()

    def append(self, payload: bytes) -> None:
        """Add an OTLP request, or spans from capture. On return it outlives this process."""
        if self._pid != os.getpid():
            self._start_afresh()
        data = frame(payload)
        with self._lock:
            if len(data) > self._allowance:
                self._allowance = self._room_for(len(data))
            self._allowance -= len(data)
            while self._path is None or not _append_to(self._path, data):
                self._path, self._file_bytes = str(self._new_file()), 0
            self.bytes_written += len(data)
            self._file_bytes += len(data)
            if self._file_bytes >= FILE_BYTES:
                self._path = None

    def close(self) -> None:
        """Leave the present file. A later append starts another."""
        self._path = None

    def _room_for(self, size: int) -> int:
        room = self._limit - pending_bytes(self._location)
        if size > room:
            raise SpoolFull(
                f"the spool in {self._location} is at its limit of {self._limit / 2**20:g} MB."
                f" Run `crewtrace runs` to empty it, or raise {LIMIT_VARIABLE}"
            )
        return max(size, room // 64)  # other processes share it, so only a little at a time

    def _new_file(self) -> Path:
        self._location.create()
        name = f"{time.time_ns()}-{self._pid}-{os.urandom(4).hex()}.v{VERSION}.open"
        path = self._location.spool / name
        path.touch(mode=0o600, exist_ok=False)
        return path


def _append_to(path: str, data: bytes) -> bool:
    """Append to a file, or return False when a fold has taken it."""
    try:
        descriptor = os.open(path, _APPEND)
    except FileNotFoundError:
        return False
    try:
        held = locks.take(descriptor, shared=True)
        if not held or not os.access(path, os.F_OK, effective_ids=_BY_EFFECTIVE_IDS):
            return False
        if os.write(descriptor, data) < len(data):
            raise OSError(errno.ENOSPC, "The disk took only part of a write", path)
    finally:
        locks.close(descriptor)
    return True


def _limit_bytes() -> int:
    text = os.environ.get(LIMIT_VARIABLE, "").strip()
    with suppress(ValueError):
        megabytes = float(text or DEFAULT_LIMIT_MB)
        if 0 < megabytes < math.inf:
            return int(megabytes * 2**20)
    raise CrewtraceError(f"{LIMIT_VARIABLE} is {text!r}. Give a number of megabytes, such as 500")


def pending_files(location: Location) -> list[Path]:
    """List the files that wait for a fold, oldest first."""
    try:
        return sorted(path for path in location.spool.iterdir() if _NAME.fullmatch(path.name))
    except (FileNotFoundError, NotADirectoryError):
        return []


def needs_fold(location: Location) -> bool:
    return bool(pending_files(location) or processes.gone(location))


def pending_bytes(location: Location) -> int:
    total = 0
    for path in pending_files(location):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def lag_s(location: Location) -> float:
    """Give the age of the oldest pending file, whose name begins with the time it was made."""
    for path in pending_files(location):
        with suppress(ValueError):
            return max(0.0, time.time() - int(path.name.partition("-")[0]) / 1e9)
    return 0.0


def is_sealed(path: Path) -> bool:
    return path.suffix == ".sealed"


def seal(path: Path) -> Path:
    """Take a file from its writer. It stays open if the writer is stopped in mid-append."""
    version = path.suffixes[-2].removeprefix(".v")
    if int(version) > VERSION:
        raise CrewtraceError(
            f"{path} is in spool format {version}, and this crewtrace reads up to {VERSION}."
            " Upgrade crewtrace; nothing is lost"
        )
    if is_sealed(path):
        return path
    sealed = path.with_suffix(".sealed")
    if os.name == "nt":
        with suppress(PermissionError):
            return path.rename(sealed)
        return path
    with locks.locked(os.open(path, os.O_RDWR), shared=False, wait_s=_SEAL_WAIT_S) as held:
        return path.rename(sealed) if held else path
