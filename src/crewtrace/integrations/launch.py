"""Runs a program with capture turned on from outside, and finds out which runs it made."""

from __future__ import annotations

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from crewtrace import pricing, redaction
from crewtrace.errors import CrewtraceError
from crewtrace.integrations import pyproject
from crewtrace.integrations.enforcement import Enforcement
from crewtrace.store.location import Location, locate
from crewtrace.store.selection import Selection
from crewtrace.store.spool import pending_bytes
from crewtrace.tracing import labels, run_ledger, settings
from crewtrace.tracing.auto_fold import LARGE_SPOOL

_BOOT = Path(__file__).resolve().with_name("boot")
_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_SPOOL_CHECK_S = 10


@dataclass(frozen=True)
class ProgramExit:
    exit_code: int
    crewai_imported: bool
    runs: dict[str, list[str]]  # store -> ids; a program may name a store of its own

    def why_nothing_was_captured(self) -> str:
        if settings.read().disabled:
            return f"{settings.OFF_VARIABLE} turns capture off. Unset it."
        if self.exit_code:
            return f"the program exited with code {self.exit_code} and started no crew."
        if self.crewai_imported:
            return (
                "the program imported CrewAI, but no crew, Flow or agent was seen to start. "
                "If one did, try `crewtrace doctor`."
            )
        return (
            "no Python process imported CrewAI. If one did, PYTHONPATH did not reach it "
            "(python -I, a container, sudo): add `import crewtrace.auto` to the program."
        )


@dataclass(frozen=True)
class Captured:
    store: str
    run_ids: tuple[str, ...]  # oldest first
    missing: int  # runs that started and never reached the store
    not_ok: Counter[str]
    experiments: list[str]
    llm_calls: int
    tool_calls: int


def captured(store: str, run_ids: Sequence[str]) -> Captured:
    """Fold the store, which the program left to us, and look its runs up."""
    from crewtrace.store.database import reading
    from crewtrace.store.runs import find

    runs = []
    if locate(store).exists():
        with reading(store) as db:
            runs = find(db, Selection().among(run_ids))
    return Captured(
        store=store,
        run_ids=tuple(run.run_id for run in runs),
        missing=len(set(run_ids)) - len(runs),
        not_ok=Counter(run.status for run in runs if run.status != "ok"),
        experiments=list(dict.fromkeys(run.experiment or "(none)" for run in runs)),
        llm_calls=sum(run.llm_calls for run in runs),
        tool_calls=sum(run.tool_calls for run in runs),
    )


def blocked_calls(found: Captured) -> int:
    from crewtrace.store import spans
    from crewtrace.store.database import reading

    with reading(found.store) as db:
        return spans.blocked_calls(db, Selection().among(found.run_ids))


def launch(
    command: Sequence[str],
    *,
    store: str | None,
    experiment: str | None,
    case: str | None,
    keep_stdout: bool,
    enforcement: Enforcement | None = None,
) -> ProgramExit:
    """Run the program under capture. With `keep_stdout`, its output goes to standard error."""
    if problems := settings.read().problems:
        raise CrewtraceError(f"the program was not started. As things stand, {' '.join(problems)}")
    _refuse_own_removal(command)
    redaction.configure()
    pricing.configured_prices()
    location = locate(store)
    with tempfile.TemporaryDirectory(prefix="crewtrace-") as folder:
        notes = Path(folder, "ledger.jsonl")
        notes.touch()
        search_path = [str(_BOOT), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(search_path),
            "_CREWTRACE_YAML_FOLDER": str(metadata.distribution("ruamel.yaml").locate_file("")),
            "CREWTRACE_STORE": str(location),
            run_ledger.VARIABLE: str(notes),
            labels.EXPERIMENT_VARIABLE: (experiment or "").strip()
            or labels.experiment()
            or f"run-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}",
        }
        if case:
            environment[labels.CASE_VARIABLE] = case
        if enforcement:
            environment |= enforcement.as_variable()
        program = _start(command, environment, keep_stdout)
        with _passing_signals_to(program):
            code = _wait(program, location)
        told = run_ledger.read(notes)
    return ProgramExit(code if code >= 0 else 128 - code, told.crewai_imported, told.runs)


def _refuse_own_removal(command: Sequence[str]) -> None:
    """Stop before a first `crewai run` of a JSON crew or an agent, which runs `crewai install`."""
    project = pyproject.crewai_settings() or {}
    if (
        [Path(command[0]).stem, *command[1:2]] == ["crewai", "run"]
        and (
            project.get("type") == "agent"
            or ("definition" in project and project.get("type") == "crew")
        )
        and Path(".venv").resolve() == Path(sys.prefix).resolve()
        and not any(Path(lock).exists() for lock in ("uv.lock", "poetry.lock"))
        and not pyproject.declares_crewtrace()
    ):
        raise CrewtraceError(
            "`crewai run` would install the project first, and so remove crewtrace from ./.venv, "
            f"because pyproject.toml does not list it. Run {pyproject.LASTING_INSTALL}."
        )


def _start(
    command: Sequence[str], environment: dict[str, str], keep_stdout: bool
) -> subprocess.Popen[bytes]:
    name, *arguments = command
    try:
        return subprocess.Popen(
            [shutil.which(name) or name, *arguments],
            env=environment,
            stdout=2 if keep_stdout else None,
            close_fds=False,  # the shell may have opened some for it, as in <(...)
        )
    except OSError as error:
        example = f"python {name}" if name.endswith(".py") else "python main.py"
        raise CrewtraceError(
            f"cannot run {name!r}: {error.strerror}. Give the program and its arguments as "
            f"separate words, as in `crewtrace run -- {example}`."
        ) from None


def _wait(program: subprocess.Popen[bytes], location: Location) -> int:
    while True:
        with suppress(subprocess.TimeoutExpired):
            return program.wait(_SPOOL_CHECK_S)
        with suppress(OSError, CrewtraceError):
            if pending_bytes(location) >= LARGE_SPOOL:
                from crewtrace.store.database import fold_if_free

                fold_if_free(location)


@contextmanager
def _passing_signals_to(program: subprocess.Popen[bytes]) -> Iterator[None]:
    def pass_on(number: int, _frame: object) -> None:
        # A terminal sends Ctrl-C to the program too, and a second one would cut its clean-up short.
        if signal.Signals(number).name not in ("SIGINT", "SIGQUIT") or not _is_in_foreground():
            program.send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    before = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    for stream in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(stream) == os.getpgrp()
    return False
