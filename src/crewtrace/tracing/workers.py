"""Counts the calls that threads and processes make when their run cannot be known.

A thread or process that a run starts is linked to that run's span. It may be shared, so each run
that is open as it makes a call may be missing that call. A worker that the run joins is its own.
"""

from __future__ import annotations

import mmap
import os
import weakref
from collections.abc import Iterable, MutableSequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar, cast

from crewtrace.conventions import Kind

CALLS: tuple[Kind, ...] = ("tool", "llm", "embedding")


class OpenRun(Protocol):
    """A run that may be missing a worker's calls."""

    ended: bool
    worker_links: dict[
        WorkerLink[Any], tuple[int, ...]
    ]  # each one's counts when the run began to watch it


class SpanInRun(Protocol):
    @property
    def run(self) -> OpenRun | None: ...


Span = TypeVar("Span", bound=SpanInRun)


@dataclass(eq=False)
class WorkerLink(Generic[Span]):
    span: Span | None  # None once its run has ended
    counts: MutableSequence[int]  # of each kind in CALLS
    outer: WorkerLink[Span] | None = None  # of the worker that started this one
    is_joined: bool = False

    @property
    def parent_run(self) -> OpenRun | None:
        return span.run if (span := self.span) else None

    @property
    def is_own(self) -> bool:
        return self.is_joined and (self.outer is None or self.outer.is_own)

    def count(self, kind: Kind) -> None:
        self.counts[CALLS.index(kind)] += 1


def register(worker: object, link: WorkerLink[Any], open_runs: Iterable[OpenRun]) -> None:
    _by_worker[id(worker)] = link
    weakref.finalize(worker, _by_worker.pop, id(worker), None)
    for run in open_runs:
        _watch(link, run)


def of(worker: object) -> WorkerLink[Any] | None:
    return _by_worker.get(id(worker))


def begin(run: OpenRun) -> None:
    for link in (_of_forked_children, *_by_worker.copy().values()):
        _watch(link, run)


def end(run: OpenRun) -> None:
    run.worker_links.clear()
    for link in _by_worker.copy().values():
        if link.parent_run is run:
            link.span = None


def unattributed_kinds(run: OpenRun) -> set[Kind]:
    """Return the kinds of call that a worker has made, perhaps for this run or for another."""
    return {
        kind
        for link, before in run.worker_links.copy().items()
        if not link.is_own
        for kind, then, now in zip(CALLS, before, link.counts, strict=True)
        if now != then
    }


def tell_ancestors(kind: Kind) -> None:
    """Count a call with no run for the processes that forked this one, which it may be serving."""
    for link in ancestors:
        link.count(kind)


def _watch(link: WorkerLink[Any], run: OpenRun) -> None:
    if run is not link.parent_run:
        for each in (run, link.parent_run):
            if each and not each.ended:
                each.worker_links.setdefault(link, tuple(link.counts))


def _shared_with_forks() -> WorkerLink[Any]:
    counts = memoryview(mmap.mmap(-1, 8 * len(CALLS))).cast("q")
    return WorkerLink(None, cast("MutableSequence[int]", counts))


def _after_fork() -> None:
    global _of_forked_children
    ancestors.append(_of_forked_children)
    _of_forked_children = _shared_with_forks()
    _by_worker.clear()


_by_worker: dict[int, WorkerLink[Any]] = {}
_of_forked_children = _shared_with_forks()
ancestors: list[WorkerLink[Any]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
