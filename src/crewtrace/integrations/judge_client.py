"""Reaches a judge's model through CrewAI, which is imported only when one has to be asked."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crewtrace.judges.batch import Ask
    from crewtrace.judges.endpoint import JudgeEndpoint
    from crewtrace.model.run import Spend


def connect(endpoint: JudgeEndpoint, pay: Callable[[Spend], None]) -> Ask:
    from crewtrace.integrations.crewai.judge_llm import Caller

    return Caller(endpoint, pay)
