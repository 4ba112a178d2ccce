"""Defines the keys under `judge`, and the limits that a score may be given."""

from __future__ import annotations

import json
import math
import re
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, model_validator

from crewtrace.rules import names, quantity
from crewtrace.rules.fields import Model, Name, as_text
from crewtrace.rules.judge_question import RUBRICS, YES_NO, Scale
from crewtrace.rules.quantity import Band, Bounds, UnitOfMeasure
from crewtrace.text import one_line
from crewtrace.yaml_file import normalise_key

POINTS = UnitOfMeasure({"": 1}, "{:.4g}".format, "4", signed=True)
YES, NO = Bounds(1, 1, "yes"), Bounds(0, 0, "no")
_USUAL_SCALE, _USUAL_BAR = Scale(1, 5), Bounds(4, math.inf, "at least 4")
_LONGEST_WAIT_S = 3600


def _limits(value: object) -> Bounds | Band:
    if (word := quantity.tidy(str(value))) in YES_NO:
        return YES if YES_NO[word] else NO
    return quantity.parse(value, POINTS)


def _scale(value: object) -> Scale:
    text = " to ".join(map(str, value)) if isinstance(value, list) else quantity.tidy(str(value))
    ends = re.fullmatch(r"(?:from )?(\d{1,4}) ?(?:[\u2013\u2014-]|to|\.\.) ?(\d{1,4})", text)
    if not ends or int(ends[1]) >= int(ends[2]):
        raise ValueError("a scale is two whole numbers, the lower first, such as `1-5`")
    return Scale(int(ends[1]), int(ends[2]))


def _timeout(value: object) -> float:
    limits = quantity.parse(value, quantity.SECONDS)
    if isinstance(limits, Band) or not 0 < limits.high <= _LONGEST_WAIT_S:
        raise ValueError("expected a time of up to an hour, such as `5m`")
    return limits.high


def _sample(value: object) -> float:
    percent = re.fullmatch(
        r"(.+?) ?%(?: of (?:the )?(?:runs|sessions))?", quantity.tidy(str(value))
    )
    if not (percent and 0 < (share := quantity.percentage(percent[1])) <= 1):
        raise ValueError("expected a share above 0% and at most 100%, such as `10%`")
    return share


class Budget(NamedTuple):
    amount: float
    unit: Literal["dollars", "tokens"]


def _budget(value: object) -> Budget:
    text = quantity.tidy(str(value))
    is_tokens = text.endswith("tokens")
    limits = quantity.parse(text, quantity.COUNT if is_tokens else quantity.DOLLARS)
    has_unit = is_tokens or re.search("[$¢]|usd|dollar|cent", text)
    if not has_unit or isinstance(limits, Band) or not 0 < limits.high < math.inf:
        raise ValueError("expected an amount above zero with its unit: `$5`, or `200k tokens`")
    return Budget(limits.high, "tokens" if is_tokens else "dollars")


def _model_name(name: str) -> str:
    if "://" in name:
        raise ValueError("this is a model's name. Its address goes under `base_url`")
    return name


def _address(url: str) -> str:
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise ValueError("expected an address such as http://localhost:8080/v1")
    return url


def _answer(value: object) -> str:
    is_structured = isinstance(value, dict | list)
    return json.dumps(value, ensure_ascii=False) if is_structured else as_text(value).strip()


ReferenceAnswer = Annotated[str, PlainValidator(_answer, json_schema_input_type=Any)]
ModelName = Annotated[Name, AfterValidator(_model_name)]
Address = Annotated[Name, AfterValidator(_address)]
Limits = Annotated[
    Bounds | Band,
    PlainValidator(_limits, json_schema_input_type=str | float | bool),
    PlainSerializer(lambda q: f"{type(q).__name__} {q.low:.9g} {q.high:.9g}"),
]


class JudgeSettings(Model):
    question: Name | None = None
    rubric: Name | None = None
    score: Limits | None = None
    scale: Annotated[Scale, PlainValidator(_scale, json_schema_input_type=str)] = _USUAL_SCALE
    name: Name | None = None
    evidence: bool | None = None
    model: ModelName | None = None
    # These cannot change an answer, so they are left out of the rule's fingerprint.
    base_url: Address | None = Field(None, exclude=True)
    timeout: Annotated[float, PlainValidator(_timeout, json_schema_input_type=str | float)] = Field(
        120.0, exclude=True
    )
    sample: Annotated[float, PlainValidator(_sample, json_schema_input_type=str)] = Field(
        1.0, exclude=True
    )
    daily_budget: Annotated[Budget | None, PlainValidator(_budget, json_schema_input_type=str)] = (
        Field(None, exclude=True)
    )

    @classmethod
    def from_shorthand(cls, value: object) -> object:
        if isinstance(value, dict):
            return value
        if not isinstance(value, str):
            raise ValueError("expected a yes/no question, or keys such as `rubric` and `score`")
        return {"rubric" if re.fullmatch("[A-Za-z]+", value.strip()) else "question": value}

    @model_validator(mode="after")
    def _makes_sense(self) -> JudgeSettings:
        if (self.question is None) == (self.rubric is None):
            raise ValueError("give either `question`, for yes or no, or `rubric`, for a score")
        if self.question and {"score", "scale"} & self.model_fields_set:
            raise ValueError("a question is answered yes or no. For a score, call it `rubric`")
        if self.rubric and not self.built_in and re.fullmatch("[A-Za-z]+", self.rubric):
            raise ValueError(
                f"there is no built-in rubric '{one_line(self.rubric)}'. "
                f"{names.did_you_mean(self.rubric, RUBRICS)} Or write yours as a sentence"
            )
        low, high = self.scale
        if self.rubric and not self.score and not (self.built_in and self.scale == _USUAL_SCALE):
            raise ValueError(f"say which scores pass, such as `score: at least {high - 1}`")
        if self.score in (YES, NO):
            raise ValueError("a rubric gives a number. For yes or no, call it `question`")
        if isinstance(bar := self.score, Bounds) and (bar.low > high or bar.high < low):
            raise ValueError(f"no score from {low} to {high} is {bar}. Set `scale`")
        return self

    @property
    def built_in(self) -> str | None:
        return RUBRICS.get(normalise_key(self.rubric))

    def uses(self, *rubrics: str) -> bool:
        return normalise_key(self.rubric) in rubrics

    @property
    def sees_evidence(self) -> bool:
        """Whether the judge sees tool calls, and with them what was retrieved."""
        return self.uses("accuracy") if self.evidence is None else self.evidence

    @property
    def is_about_retrieval(self) -> bool:
        return self.uses("faithfulness", "relevance")

    @property
    def title(self) -> str:
        return self.name or self.question or self.rubric or ""

    @property
    def score_name(self) -> str:
        return normalise_key(self.title)

    @property
    def limits(self) -> Bounds | Band:
        return YES if self.question else self.score or _USUAL_BAR
