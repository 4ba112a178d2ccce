"""Parses the keys of a suite that play a person: `human`, a turn, and `simulated_user`."""

from __future__ import annotations

import json
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator

from crewtrace.rules.fields import Model, Text, as_list
from crewtrace.rules.judge_settings import Address, ModelName
from crewtrace.suites.isolation import Tools
from crewtrace.text import one_line

MOST_TURNS = 100
_USUAL_TURNS = 8


def _inputs(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("expected each input's name with its value, such as {topic: AI}")
    return dict(json.loads(json.dumps(value)))  # CrewAI refuses subclasses of float


def _answer(value: object) -> str:
    if value is None:
        raise ValueError('this answer is missing. For Enter alone, write ""')
    if isinstance(value, dict | list):
        raise ValueError("expected an answer as text. Quote it if it holds a colon or brackets")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _turn_limit(value: object) -> int:
    typed = str(value).strip()
    if not (typed.isascii() and typed.isdigit() and 1 <= float(typed) <= MOST_TURNS):
        raise ValueError(f"expected a whole number from 1 to {MOST_TURNS}")
    return int(typed)


Inputs = Annotated[dict[str, Any], PlainValidator(_inputs)]
Answers = Annotated[tuple[Annotated[str, PlainValidator(_answer)], ...], BeforeValidator(as_list)]


class TurnKeys(Model):
    message: Text | None = None
    inputs: Inputs | None = None
    human: Answers = ()
    tools: Tools = Field(default_factory=dict)
    expect: Any = None

    @classmethod
    def from_shorthand(cls, value: object) -> object:
        if value is None or isinstance(value, list):
            raise ValueError("expected a message, or keys such as `message` and `expect`")
        if not isinstance(value, dict):
            return {"message": value}
        if len(value) == 1 and " " in (text := str(next(iter(value))).strip()):
            raise ValueError(f"quote the message that begins '{one_line(text, 40)}:'")
        return value

    def model_post_init(self, _context: object) -> None:
        if self.message is None and self.inputs is None:
            raise ValueError("a turn is missing its `message` or `inputs`")


class SimulatedUserKeys(Model):
    goal: Text
    persona: Text = ""
    max_turns: Annotated[int, PlainValidator(_turn_limit)] = _USUAL_TURNS
    model: ModelName | None = None
    base_url: Address | None = None

    @classmethod
    def from_shorthand(cls, value: object) -> object:
        return {"goal": value} if isinstance(value, str) else value
