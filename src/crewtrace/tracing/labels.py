"""Finds the case, experiment and commit that a new run is filed under."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache

CASE_VARIABLE = "CREWTRACE_CASE"
EXPERIMENT_VARIABLE = "CREWTRACE_EXPERIMENT"

_labels: ContextVar[tuple[str, str]] = ContextVar("crewtrace.labels", default=("", ""))


@contextmanager
def label(*, case: str | int | None = None, experiment: str | None = None) -> Iterator[None]:
    """File the runs that start inside the block under this case and experiment.

    Blocks nest, and a label that is left out keeps its outer value.
    """
    outer = _labels.get()
    _labels.set((_text(case) or outer[0], _text(experiment) or outer[1]))
    try:
        yield
    finally:
        _labels.set(outer)  # reset() would raise in a generator that another context resumed


def _text(value: object) -> str:
    return "" if value is None else str(value).strip()


def case() -> str | None:
    return _labels.get()[0] or _text(os.environ.get(CASE_VARIABLE)) or None


def experiment() -> str | None:
    return _labels.get()[1] or _text(os.environ.get(EXPERIMENT_VARIABLE)) or None


@cache
def git_commit() -> str | None:
    """Ask git for the commit, once: a process goes on running the code that it started with."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            ["git", "rev-parse", "--verify", "HEAD"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=2,
        ).strip()
    return os.environ.get("GITHUB_SHA") or os.environ.get("CI_COMMIT_SHA")
