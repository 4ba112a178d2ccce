"""The `crewtrace` command. Commands parse, call and print; they import their work when run."""

from __future__ import annotations

import gc
import sys

from crewtrace.cli import (  # noqa: F401
    baseline,
    browse,
    check,
    clickhouse,
    demo,
    diff,
    doctor,
    init,
    prune,
    run,
    score,
    serve,
    suggest,
    test,
    transfer,
)
from crewtrace.cli.app import app
from crewtrace.errors import CrewtraceError
from crewtrace.text import printable


def main() -> None:
    # Spans come by the thousand and form no cycles. Looking for some takes a tenth of a fold.
    gc.set_threshold(200_000)
    try:
        app(prog_name="crewtrace")
    except CrewtraceError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
