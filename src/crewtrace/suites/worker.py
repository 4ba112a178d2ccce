"""Runs a worker, which imports CrewAI and the target once, and forks for each case.

So no case sees what another left behind, and a case can be killed without losing the import.
Where a fork is not safe, the worker runs one case itself and ends.
"""

from __future__ import annotations

import gc
import importlib
import json
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from crewtrace.errors import CrewtraceError
from crewtrace.suites.job import Job, Recordings

# What a worker sends, each with one value.
READY, UNUSABLE, STARTED, ENDED = "ready", "unusable", "started", "ended"

_REVIVED_THREADS = ("MainThread", "lifeline", "CrewAIEventsLoop", "CrewAISyncHandler", "OtelBatch")
_WORTH_KEEPING = (
    *("crewai.", "openai", "anthropic", "httpx", "httpcore", "opentelemetry", "litellm"),
    *("crewtrace.ingest", "genai_prices"),
)


def serve(
    pipe: Connection, target_name: str, folder: Path, store: str, recordings: Recordings | None
) -> None:
    if sys.platform != "win32":
        os.setsid()  # Ctrl-C is the parent's to handle
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout = sys.stderr
    multiprocessing.set_start_method(None, force=True)  # the crew gets the default, not ours
    _end_with_parent()

    from crewtrace.suites import target

    try:
        found = target.load(target_name, folder, store, recordings)
    except CrewtraceError as error:
        pipe.send((UNUSABLE, str(error)))
        _leave()
    _import(["crewtrace.suites.kickoff"])
    while True:
        pipe.send((READY, None))
        job = pipe.recv()
        if not _can_fork():
            pipe.send((STARTED, os.getpid()))
            _perform(found, job)
        gc.freeze()  # or a collection in the fork would walk, and so copy, all of CrewAI
        if (child := os.fork()) == 0:
            os.setpgid(0, 0)
            pipe.close()
            _end_with_parent()
            _revive_event_bus()
            _perform(found, job)
        with suppress(OSError):
            os.setpgid(child, child)  # in both, as either may come first
        pipe.send((STARTED, child))
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        kill_group(child)
        late_imports = _modules_file(job).read_text().split() if code == 0 else []
        pipe.send((ENDED, code))
        _import(late_imports)


def kill_group(leader: int) -> None:
    """End a process and all that it started."""
    if sys.platform == "win32":
        import subprocess

        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True)
    else:
        with suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


def _perform(found: object, job: Job) -> NoReturn:
    try:
        _modules_file(job).touch()
        from crewtrace.integrations.lifecycle import flush
        from crewtrace.suites import kickoff
        from crewtrace.tracing import run_ledger

        if job.hides_panels:
            _hide_panels()
        before = set(sys.modules)
        job_error = kickoff.perform(found, job)
        os.environ[run_ledger.VARIABLE] = str(job.notes)  # the command folds once, not every case
        flush()
        late = [n for n in list(sys.modules) if n not in before]
        _modules_file(job).write_text(" ".join(n for n in late if n.startswith(_WORTH_KEEPING)))
        job.ending_file.write_text(json.dumps(job_error))
    except BaseException:
        sys.excepthook(*sys.exc_info())
        _leave(1)
    _leave()


def _hide_panels() -> None:
    """Silence CrewAI's console, whose hundreds of lines a run would bury the progress."""
    from crewai.events.event_listener import event_listener
    from crewai.events.utils.console_formatter import set_suppress_console_output

    set_suppress_console_output(True)
    event_listener.formatter.console.quiet = True  # for threads that lack this context


def _leave(code: int = 0) -> NoReturn:
    """Exit without waiting for threads that the crew left running."""
    with suppress(Exception):
        sys.stderr.flush()
    os._exit(code)


def _modules_file(job: Job) -> Path:
    return job.notes.with_suffix(".modules")


def _import(modules: list[str]) -> None:
    """Import what a case imported late, such as a provider's client, to save the next a second."""
    for name in modules:
        with suppress(Exception):
            importlib.import_module(name)


def _can_fork() -> bool:
    """Tell whether forking is safe. A fork would wait for ever on a thread that it lacks."""
    revived: tuple[str, ...] = _REVIVED_THREADS
    if hasattr(sys.modules.get("lancedb.background_loop"), "_reset_after_fork"):  # Flows' memory
        revived += ("LanceDB",)
        warnings.filterwarnings("ignore", "lancedb fork support")  # about forking in mid-operation
    names = (thread.name for thread in threading.enumerate())
    return sys.platform == "linux" and all(name.startswith(revived) for name in names)


def _revive_event_bus() -> None:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from crewai.events import crewai_event_bus as bus

    if hasattr(bus, "_loop_thread"):
        bus._pending_futures.clear()
        bus._sync_executor = ThreadPoolExecutor(10, "CrewAISyncHandler")
        bus._loop = asyncio.new_event_loop()
        bus._loop_thread = threading.Thread(target=bus._run_loop, daemon=True)
        bus._loop_thread.start()


def _end_with_parent() -> None:
    """Kill this worker when its parent ends, so that no crew goes on spending after `kill -9`."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            kill_group(os.getpid())

    threading.Thread(target=watch, name="lifeline", daemon=True).start()
