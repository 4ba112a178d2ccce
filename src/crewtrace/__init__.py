"""Traces CrewAI crews into DuckDB, and asserts on what they did.

PYTEST_DONT_REWRITE: or pytest warns when this was imported first, as under `crewtrace run`.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crewtrace.api import check
    from crewtrace.errors import BudgetExceeded, CrewtraceError, ToolBlocked
    from crewtrace.integrations.feedback import score
    from crewtrace.integrations.lifecycle import flush, instrument, uninstrument
    from crewtrace.rules.traced_run import Run
    from crewtrace.tracing.labels import label

__all__ = [
    "BudgetExceeded",
    "CrewtraceError",
    "Run",
    "ToolBlocked",
    "check",
    "flush",
    "instrument",
    "label",
    "score",
    "uninstrument",
]

# Imported on first use, so that a crew never loads the rule engine, nor a command the capture.
_HOMES = {
    "BudgetExceeded": "crewtrace.errors",
    "CrewtraceError": "crewtrace.errors",
    "Run": "crewtrace.rules.traced_run",
    "ToolBlocked": "crewtrace.errors",
    "check": "crewtrace.api",
    "flush": "crewtrace.integrations.lifecycle",
    "instrument": "crewtrace.integrations.lifecycle",
    "label": "crewtrace.tracing.labels",
    "score": "crewtrace.integrations.feedback",
    "uninstrument": "crewtrace.integrations.lifecycle",
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'crewtrace' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
