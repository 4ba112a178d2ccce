"""Defines the schema of a judge's reply, for providers that can hold a model to one."""

from __future__ import annotations

from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, create_model

from crewtrace.rules.judge_question import Scale

_MOST_CHOICES = 21


@cache
def form_for(scale: Scale | None) -> type[BaseModel]:
    """Build the form. It holds no question's tag, since providers compile each new schema."""
    choices = [str(n) for n in range(scale.low, scale.high + 1)] if scale else ["yes", "no"]
    is_short = len(choices) <= _MOST_CHOICES
    schema: dict[str, Any] = {"type": "string", "enum": choices} if is_short else {"type": "number"}
    return create_model(
        "Judgement",
        __config__=ConfigDict(extra="forbid"),
        # The reason comes first, so that the verdict follows from it.
        reason=(str, Field(description="One or two sentences")),
        tag=(str, Field(description="The tag on the BEGIN and END lines")),
        # Not every provider enforces the choices, so `replies` checks them.
        verdict=(Annotated[str | int | float, WithJsonSchema(schema)], ...),
    )
