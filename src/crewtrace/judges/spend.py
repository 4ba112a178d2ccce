"""Prices judges' calls, and lets a caller's spend limit stop them."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from crewtrace import pricing
from crewtrace.model.run import Spend
from crewtrace.text import count, dollars


class Payer(Protocol):
    def pay(self, bill: Spend) -> None:
        """Record what a call cost. It may be called from any thread."""

    def refusal(self) -> str | None:
        """Say why no further call may be made, or return None."""


payer: ContextVar[Payer | None] = ContextVar("judge_payer", default=None)


@contextmanager
def paid_by(who: Payer) -> Iterator[None]:
    token = payer.set(who)
    try:
        yield
    finally:
        payer.reset(token)


def priced(model: str, provider: str | None, read: int, written: int, cached: int) -> Spend:
    if not (read or written):
        return Spend(model, None, None)
    cost = pricing.cost_usd(model, provider, read, written, cached, 0, time.time_ns(), model)
    return Spend(model, read + written, cost)


def summary(bills: Sequence[Spend]) -> str:
    if any(bill.tokens is None for bill in bills):
        return "did not report its token usage"
    used = f"used {count(sum(bill.tokens or 0 for bill in bills), 'token')}"
    if any(bill.dollars is None for bill in bills):
        return used
    return f"{used}, for {dollars(sum(bill.dollars or 0 for bill in bills))}"
