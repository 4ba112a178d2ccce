"""Turns the guard on and off. The rule engine is loaded only when it is asked for."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from crewtrace.errors import CrewtraceError
from crewtrace.tracing import hooks
from crewtrace.tracing.faults import described, logger

if TYPE_CHECKING:
    from crewtrace.guard.guard import Guard
    from crewtrace.guard.run_guard import RunGuard
    from crewtrace.tracing.spans import LiveSpan

VARIABLE = "_CREWTRACE_ENFORCE"  # how `crewtrace run --enforce` tells its processes
RulePaths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Asker = Literal["program", "command"]  # neither one's rules replace the other's

_guards: dict[Asker, Guard] = {}
_enforcements: dict[Asker, Enforcement] = {}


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

    def from_anywhere(self) -> Enforcement:
        """Return a copy with absolute paths, since the program may change its folder."""
        return replace(self, rules=[str(Path(path).expanduser().absolute()) for path in self.rules])

    def as_variable(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self.from_anywhere()))}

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
    """Turn a guard on. Runs that are under way keep the guard that they began with."""
    guard = _guards[asker] = enforcement.guard()
    _enforcements[asker] = enforcement.from_anywhere()
    _hook_in()
    logger.warning("crewtrace: %s", guard.notice())


def start_for_the_command() -> None:
    if "command" not in _guards and (asked := os.environ.get(VARIABLE)):
        start(Enforcement(**json.loads(asked)), "command")


def stop() -> None:
    """Turn the program's guard off. That of `crewtrace run` stays on."""
    _guards.pop("program", None)
    _enforcements.pop("program", None)
    _hook_in()


def _hook_in() -> None:
    hooks.makers[:] = [partial(_guard_run, guard) for guard in _guards.values()]


def _guard_run(guard: Guard, root: LiveSpan) -> RunGuard:
    from crewtrace.guard.run_guard import RunGuard

    return RunGuard(guard, root)


def is_on() -> bool:
    return bool(_guards)


def in_force() -> dict[Asker, Enforcement]:
    """Return what another process needs in order to enforce the same rules."""
    return dict(_enforcements)


def adopt(enforcements: Mapping[Asker, Enforcement]) -> None:
    for asker, enforcement in enforcements.items():
        if _enforcements.get(asker) != enforcement:
            start(enforcement, asker)


def must_see_every_call() -> bool:
    """Tell whether a guard is on that promises to block, and would let an unseen call through."""
    return any(not (each.fails_open or each.is_dry_run) for each in _guards.values())
