"""Children forked from one warm parent. They are the only processes that the harness kills."""

from __future__ import annotations

import ctypes
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from crewtrace import cli

T = TypeVar("T")

FORK = multiprocessing.get_context("fork")
LIBC = ctypes.CDLL(None, use_errno=True)
PATIENCE_S = 120.0  # long enough for a busy machine: whatever takes longer has hung
_PR_SET_PDEATHSIG = 1


class Failed(Exception):
    """A promise was broken."""


class CannotRun(Exception):
    """This machine does not allow a part."""


def expect(holds: object, problem: str) -> None:
    if not holds:
        raise Failed(problem)


def wait_for(condition: Callable[[], T], what: str) -> T:
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        expect(time.monotonic() < deadline, f"gave up waiting for {what}")
        time.sleep(0.02)
    return result


def start(work: Callable[..., object], *arguments: Any) -> BaseProcess:
    """The child never outlives its parent."""
    parent = os.getpid()

    def tied() -> None:
        LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == parent:
            work(*arguments)

    child = FORK.Process(target=tied)
    child.start()
    return child


def kill(child: BaseProcess) -> None:
    child.kill()
    child.join()


@contextmanager
def running(work: Callable[..., object], *arguments: Any) -> Iterator[BaseProcess]:
    child = start(work, *arguments)
    try:
        yield child
    finally:
        kill(child)


def in_child(work: Callable[..., T], *arguments: Any, within_s: float = PATIENCE_S) -> T:
    """What `work` gives. An exception, a crash or a hang there is a failure here."""
    receiver, sender = FORK.Pipe(duplex=False)

    def answer() -> None:
        try:
            sender.send(work(*arguments))
        except (Failed, CannotRun) as error:
            sender.send(error)
        except Exception:
            sender.send(Failed(traceback.format_exc(limit=-6)))

    with receiver, running(answer) as child:
        sender.close()
        expect(receiver.poll(within_s), f"{work.__name__} hung")
        try:
            result: T = receiver.recv()
        except EOFError:
            child.join()
            raise Failed(f"{work.__name__} died with code {child.exitcode}") from None
    if isinstance(result, Exception):
        raise result
    return result


@dataclass(frozen=True)
class Said:
    code: int
    text: str


def main_with(*arguments: object) -> int:
    """The `crewtrace` command, in this process."""
    sys.argv = ["crewtrace", *map(str, arguments)]
    try:
        cli.main()
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def heard(*arguments: object) -> Said:
    """It keeps this process's output, so call it in a child."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
        logging.getLogger("crewtrace").disabled = False
        code = main_with(*arguments)
        sys.stdout.flush()
        output.seek(0)
        return Said(code, " ".join(output.read().split()))


def command(*arguments: object) -> Said:
    return in_child(heard, *arguments)
