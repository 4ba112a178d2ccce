"""Run the `crewtrace` command in this process."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

from crewtrace.cli import main


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    def json(self):
        """Standard output as strict JSON: NaN and Infinity are refused."""
        return json.loads(self.stdout, parse_constant=_refuse)


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def crewtrace(*args):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    code = 0
    if events := sys.modules.get("crewai.events"):
        events.crewai_event_bus.flush(2)  # its threads may still be printing an earlier kickoff
    argv = ["crewtrace", *map(str, args)]
    with mock.patch.object(sys, "argv", argv), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    return Result(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
