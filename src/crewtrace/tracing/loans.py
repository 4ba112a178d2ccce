"""Keeps count of calls that workers make when it cannot be known which run they are serving.

A thread or process that a run starts is lent that run's span. It may be shared, so each run that
is open as it makes a call may be missing that call. A worker that the lender joins is its own.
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
    loans: dict[Loan[Any], tuple[int, ...]]  # each one's counts when the run began to watch it


class Lendable(Protocol):
    @property
    def run(self) -> OpenRun | None: ...


Span = TypeVar("Span", bound=Lendable)


@dataclass(eq=False)
class Loan(Generic[Span]):
    span: Span | None  # None once its run has ended
    counts: MutableSequence[int]  # of each kind in CALLS
    outer: Loan[Span] | None = None  # of the worker that started this one
    is_joined: bool = False

    @property
    def lender(self) -> OpenRun | None:
        return span.run if (span := self.span) else None

    @property
    def is_own(self) -> bool:
        return self.is_joined and (self.outer is None or self.outer.is_own)

    def count(self, kind: Kind) -> None:
        self.counts[CALLS.index(kind)] += 1


def register(worker: object, loan: Loan[Any], open_runs: Iterable[OpenRun]) -> None:
    _by_worker[id(worker)] = loan
    weakref.finalize(worker, _by_worker.pop, id(worker), None)
    for run in open_runs:
        _watch(loan, run)


def of(worker: object) -> Loan[Any] | None:
    return _by_worker.get(id(worker))


def begin(run: OpenRun) -> None:
    for loan in (_of_forked_children, *_by_worker.copy().values()):
        _watch(loan, run)


def end(run: OpenRun) -> None:
    run.loans.clear()
    for loan in _by_worker.copy().values():
        if loan.lender is run:
            loan.span = None


def doubted(run: OpenRun) -> set[Kind]:
    """The kinds of call that a worker has made, perhaps for this run and perhaps for another."""
    return {
        kind
        for loan, before in run.loans.copy().items()
        if not loan.is_own
        for kind, then, now in zip(CALLS, before, loan.counts, strict=True)
        if now != then
    }


def tell_ancestors(kind: Kind) -> None:
    """Count a call with no run for the processes that forked this one, which it may be serving."""
    for loan in ancestors:
        loan.count(kind)


def _watch(loan: Loan[Any], run: OpenRun) -> None:
    if run is not loan.lender:
        for each in (run, loan.lender):
            if each and not each.ended:
                each.loans.setdefault(loan, tuple(loan.counts))


def _shared_with_forks() -> Loan[Any]:
    counts = memoryview(mmap.mmap(-1, 8 * len(CALLS))).cast("q")
    return Loan(None, cast("MutableSequence[int]", counts))


def _after_fork() -> None:
    global _of_forked_children
    ancestors.append(_of_forked_children)
    _of_forked_children = _shared_with_forks()
    _by_worker.clear()


_by_worker: dict[int, Loan[Any]] = {}
_of_forked_children = _shared_with_forks()
ancestors: list[Loan[Any]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
