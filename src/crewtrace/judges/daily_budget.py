"""Holds each judge rule in the sidecar to what it may spend in a day."""

from __future__ import annotations

import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timezone

from pydantic import BaseModel, Field

from crewtrace.model.run import Spend
from crewtrace.rules.judge_settings import Budget
from crewtrace.store.location import Location
from crewtrace.store.state_file import State, StateFile
from crewtrace.text import count, dollars


class _Spent(BaseModel):
    tokens: int = 0
    dollars: float = 0
    unmetered_calls: int = 0
    unpriced_calls: int = 0


class _Day(State):
    day: date = date.min
    rules: dict[str, _Spent] = Field(default_factory=dict)


def today() -> date:
    return datetime.now(timezone.utc).date()


class Ledger:
    """What each rule's judge has spent today, in UTC. It is safe to share among threads."""

    def __init__(self, location: Location) -> None:
        self._file = StateFile(location, "judge_spend", _Day)
        self._state = self._file.read()
        self._lock = threading.RLock()

    def spent(self, rule: str) -> _Spent:
        with self._lock:
            if self._state.day != today():
                self._state = _Day(day=today())
            return self._state.rules.setdefault(rule, _Spent())

    def add(self, rule: str, bill: Spend) -> None:
        with self._lock:
            spent = self.spent(rule)
            spent.tokens += bill.tokens or 0
            spent.dollars += bill.dollars or 0
            spent.unmetered_calls += bill.tokens is None
            spent.unpriced_calls += bill.dollars is None
            with suppress(OSError):  # the answer is paid for, and this process still counts it
                self._file.write(self._state)


@dataclass(frozen=True)
class DailyBudget:
    """The `Payer` of one rule's judge."""

    ledger: Ledger
    rule: str
    budget: Budget

    def pay(self, bill: Spend) -> None:
        self.ledger.add(self.rule, bill)

    def refusal(self) -> str | None:
        spent, (amount, unit) = self.ledger.spent(self.rule), self.budget
        if spent.unmetered_calls:
            return "its daily_budget cannot be kept, as the model did not report its token usage"
        if unit == "dollars" and spent.unpriced_calls:
            return (
                "its daily_budget cannot be kept, as the model's price is not known. "
                "Give the budget in tokens"
            )
        if (spent.dollars if unit == "dollars" else spent.tokens) < amount:
            return None
        shown = dollars(amount) if unit == "dollars" else count(amount, "token")
        return f"its daily_budget of {shown} is spent until 00:00 UTC"
