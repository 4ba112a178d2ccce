"""Finds the turns of a suite's conversations. A whole conversation is one repeat of its case."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from crewtrace import conventions
from crewtrace.model.results import Violation
from crewtrace.rules.plan import Plan
from crewtrace.store.selection import metadata_value
from crewtrace.store.sql_text import literal


class Turn(NamedTuple):
    session: str
    number: int


class Turns:
    """The turns among a plan's runs. A session alone makes none: a user may give one to all."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @cached_property
    def by_run(self) -> dict[str, Turn]:
        rows = self._plan.db.rows(
            f"SELECT run_id, session_id, {metadata_value(conventions.TURN)} "
            f"FROM {self._plan.kickoffs()} "
            f"WHERE session_id IS NOT NULL AND contains(metadata, {literal(conventions.TURN)})"
        )
        return {
            run_id: Turn(session, int(number))
            for run_id, session, number in rows
            if number and number.isdecimal()
        }

    def named_in(self, violations: Iterable[Violation]) -> list[Violation]:
        return [
            replace(each, turn=turn.number) if (turn := self.by_run.get(each.run_id)) else each
            for each in violations
        ]
