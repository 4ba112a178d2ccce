"""Caps what a suite, or a check's judges, may spend, by the same figures that rules see."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from crewtrace.errors import CrewtraceError
from crewtrace.model.run import Spend
from crewtrace.rules import quantity
from crewtrace.store.database import NoStore, reading
from crewtrace.store.selection import Selection
from crewtrace.store.spans import spend_by_model
from crewtrace.text import count, dollars, one_line


def limit(flag: str, typed: str | None, unit: quantity.UnitOfMeasure) -> float | None:
    if typed is None:
        return None
    try:
        parsed = quantity.parse(typed, unit)
    except ValueError:
        parsed = quantity.NONE
    if isinstance(parsed, quantity.Band) or not 0 < parsed.high < math.inf:
        raise CrewtraceError(
            f"{flag} is '{one_line(typed)}'. Give an amount above zero, such as {unit.example}."
        )
    return parsed.high


class Stop(NamedTuple):
    reason: str
    is_spend_unknown: bool = False  # what was spent is not known, so the cap may have been passed


class Cap(NamedTuple):
    dollars: float | None = None
    tokens: float | None = None


class SpendLimit:
    """The spending of one command's crews, simulated users and judges, held against its cap."""

    def __init__(self, cap: Cap, is_suite: bool = True) -> None:
        self._cap, self._is_suite = cap, is_suite
        self._crews: list[Spend] = []
        self._users: Sequence[Spend] = ()
        self._judges: list[Spend] = []

    @property
    def is_capped(self) -> bool:
        return any(self._cap)

    def count_runs(self, store: str, run_ids: Sequence[str]) -> None:
        """Read the spending of all the command's runs so far, finished or not."""
        with suppress(NoStore), reading(store) as db:
            self._crews = spend_by_model(db, Selection().among(run_ids))

    def count_users(self, bills: Sequence[Spend]) -> None:
        """Take the bills of all the command's simulated users so far."""
        self._users = bills

    def pay(self, bill: Spend) -> None:
        self._judges.append(bill)

    def refusal(self) -> str | None:
        stop = self.stop()
        return stop.reason if stop else None

    def stop(self) -> Stop | None:
        """Say why nothing more may be spent, or return None."""
        cap, bills = self._cap, [*self._crews, *self._users, *self._judges]
        tokens = sum(bill.tokens or 0 for bill in bills)
        cost = sum(bill.dollars or 0 for bill in bills)
        who = "the suite and its judges" if self._judges else "the suite"
        who = who if self._is_suite else "the judges"
        if cap.tokens and tokens >= cap.tokens:
            return Stop(
                f"{who} used {count(tokens, 'token')}, and --max-tokens is {cap.tokens:,.0f}"
            )
        if cap.dollars and cost >= cap.dollars:
            return Stop(f"{who} spent {dollars(cost)}, and --max-cost is {dollars(cap.dollars)}")
        for bill in bills if self.is_capped else ():
            model = one_line(bill.model)
            if bill.tokens is None:
                reason = f"the cap cannot be kept: {model} did not report its token usage"
                return Stop(reason, is_spend_unknown=True)
            if cap.dollars and bill.dollars is None:
                return Stop(
                    f"--max-cost cannot be kept: the price of {model} is not known. "
                    "Give it in the file that CREWTRACE_PRICES names, or use --max-tokens",
                    is_spend_unknown=True,
                )
        return None
