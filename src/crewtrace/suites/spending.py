"""The cap on what a suite may spend, held against the same figures that rules see."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from crewtrace.baseline.sources import is_among
from crewtrace.errors import CrewtraceError
from crewtrace.rules import quantity
from crewtrace.store.database import NoStore, reading
from crewtrace.text import count, dollars, one_line


def limit(flag: str, typed: str | None, unit: quantity.Unit) -> float | None:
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
    is_blind: bool = False  # what was spent is not known, so the cap may have been passed


@dataclass(frozen=True)
class Cap:
    dollars: float | None = None
    tokens: float | None = None

    def __bool__(self) -> bool:
        return self.dollars is not None or self.tokens is not None

    def reached(self, store: str, run_ids: Sequence[str]) -> Stop | None:
        """Why nothing more may be run after these runs, finished or not."""
        try:
            with reading(store) as db:
                since = f"(SELECT min(first_ns) FROM stored_runs WHERE {is_among(run_ids)})"
                billed = "kind = 'llm' AND status = 'ok'"
                [(cost, tokens, unpriced, uncounted)] = db.rows(
                    f"""SELECT coalesce(sum(cost_usd), 0),
                        coalesce(sum(input_tokens), 0) + coalesce(sum(output_tokens), 0),
                        min(CASE WHEN {billed} AND cost_usd IS NULL THEN coalesce(model, '?') END),
                        min(CASE WHEN {billed} AND input_tokens + output_tokens IS NULL
                            THEN coalesce(model, '?') END)
                    FROM stored_spans WHERE start_ns >= {since} AND {is_among(run_ids)}"""
                )
        except NoStore:
            return None
        if self.tokens is not None and tokens >= self.tokens:
            return Stop(
                f"the suite used {count(tokens, 'token')}, and --max-tokens is {self.tokens:,.0f}"
            )
        if self.dollars is not None and cost >= self.dollars:
            return Stop(
                f"the suite spent {dollars(cost)}, and --max-cost is {dollars(self.dollars)}"
            )
        if uncounted:
            reason = f"the cap cannot be kept: {one_line(uncounted)} did not report its token usage"
            return Stop(reason, is_blind=True)
        if self.dollars is not None and unpriced:
            return Stop(
                f"--max-cost cannot be kept: the price of {one_line(unpriced)} is not known. "
                "Give it in the file that CREWTRACE_PRICES names, or use --max-tokens",
                is_blind=True,
            )
        return None
