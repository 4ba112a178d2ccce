"""Finds the labels that a new run is filed under: case, experiment, user, session and commit."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from crewtrace.tracing.faults import warn_once

CASE_VARIABLE = "CREWTRACE_CASE"
EXPERIMENT_VARIABLE = "CREWTRACE_EXPERIMENT"


@dataclass(eq=False)
class Labelled:
    """What a `label` block gives."""

    run_ids: list[str] = field(default_factory=list)  # of the runs that have started in it


@dataclass(frozen=True)
class Labels:
    case: str = ""
    experiment: str = ""
    user: str = ""
    session: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    blocks: tuple[Labelled, ...] = ()
    is_continuation: bool = False  # of a run that paused or wrote a checkpoint
    first_run_id: str | None = None


_NONE = Labels()
_labels: ContextVar[Labels] = ContextVar("crewtrace.labels", default=_NONE)


@contextmanager
def label(
    *,
    case: str | int | None = None,
    experiment: str | None = None,
    user: object = None,
    session: object = None,
    metadata: Mapping[str, Any] | None = None,
) -> Iterator[Labelled]:
    """File the runs that start inside the block under these labels, and list their ids.

    Blocks nest. A label that is left out keeps its outer value, and metadata adds up.
    """
    outer, block = current(), Labelled()
    if not isinstance(metadata, Mapping | None):
        warn_once("label: metadata", "label(metadata=) takes a dict. This value is left out.")
        metadata = None
    inner = Labels(
        _text(case) or outer.case,
        _text(experiment) or outer.experiment,
        _text(user) or outer.user,
        _text(session) or outer.session,
        {**outer.metadata, **{str(key): value for key, value in (metadata or {}).items()}},
        (*outer.blocks, block),
    )
    with taken_up(inner):
        yield block


@contextmanager
def taken_up(labels: Labels) -> Iterator[None]:
    """Use labels in place of the present ones, such as those that another thread had."""
    outer = current()
    _labels.set(labels)
    try:
        yield
    finally:
        _labels.set(outer)  # reset() would raise in a generator that another context resumed


def current() -> Labels:
    return _labels.get()


def _text(value: object) -> str:
    return "" if value is None else str(value).strip()


def case() -> str | None:
    return current().case or _text(os.environ.get(CASE_VARIABLE)) or None


def experiment() -> str | None:
    return current().experiment or _text(os.environ.get(EXPERIMENT_VARIABLE)) or None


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
