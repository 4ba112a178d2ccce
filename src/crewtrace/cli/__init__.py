"""Implements the `crewtrace` command. Commands parse, call and print, and import work late."""

from __future__ import annotations

import atexit
import copy
import errno
import gc
import sys
from typing import NoReturn

import typer

from crewtrace.cli import (  # noqa: F401
    baseline,
    browse,
    check,
    clickhouse,
    demo,
    diff,
    doctor,
    experiments,
    failures,
    init,
    prune,
    run,
    score,
    serve,
    suggest,
    test,
    transfer,
    ui,
)
from crewtrace.cli.app import app
from crewtrace.errors import CrewtraceError
from crewtrace.report import streams
from crewtrace.text import printable

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main() -> None:
    # Spans come by the thousand and form no cycles. Looking for some takes a tenth of a fold.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # and a tenth of a small check, on the way out
    try:
        _app_for(sys.argv[1:2])(prog_name="crewtrace")
    except CrewtraceError as error:
        _fail(str(error))
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        _fail(_no_room(error))
    except SystemExit:
        if (unwritten := _flush()) and unwritten.errno != errno.EPIPE:
            _fail(_no_room(unwritten))
        raise


def _app_for(words: list[str]) -> typer.Typer:
    """Return an app with only the named command, since Typer builds all before it runs one."""
    named = [each for each in app.registered_commands if _name(each) in words]
    if not named:
        return app
    alone = copy.copy(app)
    alone.registered_commands, alone.registered_groups = named, []
    return alone


def _name(command: typer.models.CommandInfo) -> str:
    return command.name or getattr(command.callback, "__name__", "")


def _no_room(error: OSError) -> str:
    return f"cannot write {error.filename or 'the output'}: {error.strerror}."


def _fail(message: str) -> NoReturn:
    _flush()
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(2)


def _flush() -> OSError | None:
    """Flush standard output, dropping what cannot be written, or Python would exit with 120."""
    try:
        print(end="", flush=True)
    except OSError as error:
        streams.silence(sys.stdout)
        return error
    return None
