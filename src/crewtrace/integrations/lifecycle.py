"""Turns capture on and off. Until CrewAI is imported, only the standard library is needed."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from re import Pattern
from typing import TYPE_CHECKING

from crewtrace.errors import CrewtraceError
from crewtrace.integrations import enforcement
from crewtrace.integrations.import_hook import ImportHook
from crewtrace.redaction import compile_patterns, configure
from crewtrace.tracing import run_ledger, settings
from crewtrace.tracing.faults import shielded, warn_once
from crewtrace.tracing.hooks import GUARDED_KINDS
from crewtrace.tracing.settings import TracingOptions

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from crewtrace.integrations.installation import Installation

_GUARD_CANNOT_SEE = (
    "the guard cannot see every call in this version of CrewAI. Try `crewtrace doctor`, "
    "or choose fail_open (--fail-open) to run with what it does see."
)

_lock = threading.RLock()
_options: TracingOptions | None = None
_hook: ImportHook | None = None
_installation: Installation | None = None
_is_recording = False
_holders = 0  # `patched` blocks that are open


def instrument(
    store: str | os.PathLike[str] | None = None,
    *,
    redact: str | Pattern[str] | Iterable[str | Pattern[str]] = (),
    tracer_provider: TracerProvider | None = None,
    enforce: enforcement.RulePaths | None = None,
    dry_run: bool = False,
    fail_open: bool = False,
) -> None:
    """Trace every crew, Flow and agent from now on. Call it before or after `import crewai`.

    `store` is the folder to write to: by default $CREWTRACE_STORE, or `.crewtrace`. `redact` adds
    regular expressions whose matches are never written. `tracer_provider` gets the spans as well.
    Calling it again patches nothing twice, and changes only what the call names.

    `enforce` names rule files or folders for the guard, which blocks tool calls that would break
    them and stops runs that pass their budgets. With `dry_run` it only says what it would do. With
    `fail_open` it allows what it is unable to judge. Bad rules raise CrewtraceError.
    """
    global _options, _hook
    patterns = compile_patterns([redact] if isinstance(redact, str | Pattern) else redact)
    if enforce is not None:
        enforcement.start(enforcement.Enforcement.of(enforce, dry_run, fail_open))
    elif dry_run or fail_open:
        raise CrewtraceError("dry_run and fail_open are about the guard. Give `enforce` as well.")
    with shielded("starting"), _lock:
        options = _options or TracingOptions(Path.cwd())
        _options = replace(
            options,
            directory=Path.cwd() if store else options.directory,
            store=os.fspath(store) if store else options.store,
            redact=tuple(dict.fromkeys(options.redact + patterns)),
            tracer_provider=tracer_provider or options.tracer_provider,
        )
        if "crewai" not in sys.modules:
            _hook = _hook or ImportHook(["crewai"], lambda _: _activate())
            return
    _activate()


def uninstrument() -> None:
    """Undo `instrument()`, after a last flush."""
    global _options, _hook, _is_recording
    with shielded("stopping"), _lock:
        hook, was_recording = _hook, _is_recording
        _options, _hook, _is_recording = None, None, False
        if hook:
            hook.remove()
        enforcement.stop()
        _unpatch_if_unused()
        if was_recording:
            _stop_recording()


def asked_for() -> TracingOptions | None:
    """Return what `instrument()` has been given so far, or None when capture is off."""
    return _options


def _worker_setup() -> Callable[[], None] | None:
    if _options is None:
        return None
    options = replace(_options, store=_options.store_path(), tracer_provider=None)
    return partial(_set_up_worker, options, enforcement.in_force())


def _set_up_worker(
    options: TracingOptions, enforcements: dict[enforcement.Asker, enforcement.Enforcement]
) -> None:
    from crewtrace.tracing import span_writer

    enforcement.adopt(enforcements)
    instrument(options.store, redact=options.redact)
    with shielded("starting in a worker"):
        span_writer.turn_on(options)  # in case only the job itself imports CrewAI


@contextmanager
def patched() -> Iterator[Installation]:
    """Keep CrewAI patched throughout the block, whether or not spans are being recorded."""
    global _installation, _holders
    import crewai  # noqa: F401

    from crewtrace.integrations.installation import Installation

    with _lock:
        configure(_options.redact if _options else ())
        installation = _installation = _installation or Installation()
        _holders += 1
    try:
        yield installation
    finally:
        with _lock:
            _holders -= 1
            _unpatch_if_unused()


def _unpatch_if_unused() -> None:
    global _installation
    if _installation and not _is_recording and not _holders and not enforcement.is_on():
        installation, _installation = _installation, None
        installation.undo()


def flush() -> None:
    """Send what is waiting to be exported, and fold the spool into the database if it is free."""
    if "crewtrace.tracing.span_writer" in sys.modules:  # by capture, or by a score
        from crewtrace.tracing import span_writer

        span_writer.flush()


def _activate() -> None:
    """Start capture and the guard. Only the guard raises, rather than leave a crew unguarded."""
    enforcement.start_for_the_command()
    _start_capture()
    if not enforcement.must_see_every_call():
        return
    if _installation is None:
        raise CrewtraceError(_GUARD_CANNOT_SEE)
    _installation.require(GUARDED_KINDS, _GUARD_CANNOT_SEE)


def _start_capture() -> None:
    global _installation, _is_recording
    with shielded("starting"):
        # Waits for another thread's `import crewai`, whose hook will want the lock.
        import crewai  # noqa: F401

        with _lock:
            if _hook:
                _hook.remove()
            if _options is None:
                return
            run_ledger.note()
            if (chosen := settings.read()).disabled:
                for problem in chosen.problems:
                    warn_once(problem, problem)
                if not enforcement.is_on():
                    return
            from crewtrace.integrations.crewai import processes
            from crewtrace.integrations.installation import Installation
            from crewtrace.tracing import span_writer

            processes.worker_setup = _worker_setup
            span_writer.turn_on(_options)
            _installation = _installation or Installation()
            if not _is_recording:
                _is_recording = True
                atexit.register(_stop_recording)


def _stop_recording() -> None:
    from crewtrace.tracing import span_writer

    atexit.unregister(_stop_recording)
    span_writer.turn_off()
