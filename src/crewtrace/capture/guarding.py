"""Turning the guard on and off. The rule engine is loaded only when it is asked for."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from crewtrace.errors import CrewtraceError
from crewtrace.recording import watchers
from crewtrace.recording.faults import described, logger

if TYPE_CHECKING:
    from crewtrace.guard.guard import Guard

VARIABLE = "_CREWTRACE_ENFORCE"  # how `crewtrace run --enforce` tells its processes
RulePaths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Asker = Literal["program", "command"]  # neither one's rules replace the other's

_guards: dict[Asker, Guard] = {}


@dataclass(frozen=True)
class Enforcement:
    rules: list[str]
    dry_run: bool = False
    fail_open: bool = False

    @classmethod
    def of(cls, rules: RulePaths, dry_run: bool, fail_open: bool) -> Enforcement:
        named = [rules] if isinstance(rules, str | os.PathLike) else rules
        paths = list(named) if isinstance(named, Iterable) else []
        if not paths or not all(isinstance(p, str | os.PathLike) and str(p).strip() for p in paths):
            raise CrewtraceError("name the rules to enforce: a file, or a folder such as rules/.")
        return cls([os.fspath(path) for path in paths], dry_run, fail_open)

    def as_variable(self) -> dict[str, str]:
        """The program may change its folder."""
        rules = [str(Path(path).expanduser().absolute()) for path in self.rules]
        return {VARIABLE: json.dumps({**asdict(self), "rules": rules})}

    def guard(self) -> Guard:
        try:
            from crewtrace.guard.guard import Guard
            from crewtrace.rules.loader import load
        except ImportError as error:
            raise CrewtraceError(
                f"the guard cannot start in this Python environment ({described(error)}). "
                "Install crewtrace in it."
            ) from None
        return Guard(load(self.rules), dry_run=self.dry_run, fail_open=self.fail_open)


def start(enforcement: Enforcement, asker: Asker = "program") -> None:
    """Runs that are under way keep the guard that they began with."""
    guard = _guards[asker] = enforcement.guard()
    watchers.makers[:] = _guards.values()
    logger.warning("crewtrace: %s", guard.notice())


def start_for_the_command() -> None:
    if "command" not in _guards and (asked := os.environ.get(VARIABLE)):
        start(Enforcement(**json.loads(asked)), "command")


def stop() -> None:
    """The command's guard is not the program's to turn off."""
    _guards.pop("program", None)
    watchers.makers[:] = _guards.values()


def is_on() -> bool:
    return bool(_guards)


def require_sight(is_patched: bool) -> None:
    """A guard that cannot see the calls would let them all through."""
    from crewtrace.capture.structure.seams import missing
    from crewtrace.recording.spans import unrecorded_kinds

    is_blind = not is_patched or {"crew", "agent", "tool", "llm"} & (missing | unrecorded_kinds)
    if is_blind and not all(each.fails_open or each.is_dry_run for each in _guards.values()):
        raise CrewtraceError(
            "the guard cannot see every call in this version of CrewAI. Try `crewtrace doctor`, "
            "or choose fail_open (--fail-open) to run with what it does see."
        )
