"""How good an output is, in the eyes of a model or of people."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, model_validator

from crewtrace.rules import gaps, names, quantity
from crewtrace.rules.assertions.answers import Answer, answered
from crewtrace.rules.assertions.base import Assertion, Check, Finding, Relative
from crewtrace.rules.assertions.combining import all_hold
from crewtrace.rules.fields import Model, Name
from crewtrace.rules.judging import session, standing
from crewtrace.rules.judging.endpoint import model_named
from crewtrace.rules.judging.material import Exhibit, exhibits
from crewtrace.rules.judging.question import RUBRICS, Question, Scale
from crewtrace.rules.judging.replies import YES_NO, NoVerdict
from crewtrace.rules.plan import Runs
from crewtrace.rules.quantity import Band, Bounds, Unit
from crewtrace.rules.scope import Scope
from crewtrace.store import scores
from crewtrace.store.sql_text import literal
from crewtrace.text import listing, one_line
from crewtrace.yaml_file import plain_key

POINTS = Unit({"": 1}, "{:.4g}".format, "4", signed=True)
_YES, _NO = Bounds(1, 1, "yes"), Bounds(0, 0, "no")
_USUAL_SCALE, _USUAL_BAR = Scale(1, 5), Bounds(4, math.inf, "at least 4")
_LONGEST_WAIT_S = 3600


def _limits(value: object) -> Bounds | Band:
    if (word := quantity.tidy(str(value))) in YES_NO:
        return _YES if YES_NO[word] else _NO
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


def _model_name(name: str) -> str:
    if "://" in name:
        raise ValueError("this is a model's name. Its address goes under `base_url`")
    return name


def _address(url: str) -> str:
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise ValueError("expected an address such as http://localhost:8080/v1")
    return url


Limits = Annotated[
    Bounds | Band,
    PlainValidator(_limits, json_schema_input_type=str | float | bool),
    PlainSerializer(lambda q: f"{type(q).__name__} {q.low:.9g} {q.high:.9g}"),
]


class Brief(Model):
    question: Name | None = None
    rubric: Name | None = None
    score: Limits | None = None
    scale: Annotated[Scale, PlainValidator(_scale, json_schema_input_type=str)] = _USUAL_SCALE
    name: Name | None = None
    evidence: bool | None = None
    model: Annotated[Name, AfterValidator(_model_name)] | None = None
    # These two cannot change an answer, so they are left out of the rule's fingerprint.
    base_url: Annotated[Name, AfterValidator(_address)] | None = Field(None, exclude=True)
    timeout: Annotated[float, PlainValidator(_timeout, json_schema_input_type=str | float)] = Field(
        120.0, exclude=True
    )

    @classmethod
    def from_shorthand(cls, value: object) -> object:
        if isinstance(value, dict):
            return value
        if not isinstance(value, str):
            raise ValueError("expected a yes/no question, or keys such as `rubric` and `score`")
        return {"question" if len(value.split()) > 1 or "?" in value else "rubric": value}

    @model_validator(mode="after")
    def _makes_sense(self) -> Brief:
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
        if self.score in (_YES, _NO):
            raise ValueError("a rubric gives a number. For yes or no, call it `question`")
        if isinstance(bar := self.score, Bounds) and (bar.low > high or bar.high < low):
            raise ValueError(f"no score from {low} to {high} is {bar}. Set `scale`")
        return self

    @property
    def built_in(self) -> str | None:
        return RUBRICS.get(plain_key(self.rubric))

    @property
    def title(self) -> str:
        return self.name or self.question or self.rubric or ""

    @property
    def limits(self) -> Bounds | Band:
        return _YES if self.question else self.score or _USUAL_BAR


class Judge(Assertion):
    """A model's opinion of what the run gave, or with a scope, what that task or agent gave.

    Write a yes/no question, which must be answered yes, or these keys:

    | key | meaning |
    | --- | --- |
    | `question` | A yes/no question. |
    | `rubric` | `accuracy`, `completeness`, `tone`, or your own words. |
    | `score` | The scores that pass: a quantity. For a built-in rubric, `at least 4` unless set. |
    | `scale` | `1-5` unless set. |
    | `name` | The name that the score is stored under. The question or rubric unless set. |
    | `evidence` | Whether the judge also sees tool calls. True for `accuracy` unless set. |
    | `model`, `base_url` | The judge, in place of `CREWTRACE_JUDGE_MODEL`, and its address. |
    | `timeout` | For one answer. `2m` unless set. |

    With no model named, nothing is sent and the rule is undecided. See [Judges](judges.md).

    ```yaml
    judge: {rubric: accuracy, score: at least 4}
    ```
    """

    family = "quality"
    judge: Brief

    @property
    def needs_baseline(self) -> bool:
        return isinstance(self.judge.score, Band)

    def compile(self, scope: Scope) -> Check:
        brief, name = self.judge, plain_key(self.judge.title)
        evidence = (
            plain_key(brief.rubric) == "accuracy" if brief.evidence is None else brief.evidence
        )
        answers: list[Answer] = []
        given: list[scores.Score] = []
        for run_id, own in exhibits(scope, evidence=evidence):
            if not own:
                answers.append(Answer(run_id, None, None, gaps.UNFINISHED.message))
            for exhibit in own:
                span_id = exhibit.part["span_id"]
                try:
                    given.append(score := self._score(scope, exhibit, name))
                    answers.append(Answer(run_id, span_id, *self._outcome(score)))
                except NoVerdict as why:
                    answers.append(Answer(run_id, span_id, None, str(why)))
        session.current().given += given
        table = standing.standing(scope, standing.people_and(scope.plan, given), name)
        standing.note_agreement(scope, table, brief.title, None if brief.question else brief.limits)
        check = _once_ended(scope, answered(scope, answers))
        return _against_baseline(scope, check, name, brief.limits, table, "model")

    def _score(self, scope: Scope, exhibit: Exhibit, name: str) -> scores.Score:
        brief, part = self.judge, exhibit.part
        asked = brief.question or brief.built_in or brief.rubric or ""
        question = Question(asked, None if brief.question else brief.scale, exhibit.sections())
        model, (value, reason) = session.current().answer(
            scope, question, model_named(brief.model), brief.base_url, brief.timeout
        )
        span_id = "" if part["kind"] == scores.WHOLE_RUN else part["span_id"]
        place = part["run_id"], part["kind"], part["subject"], span_id
        return scores.Score(*place, name, "model", model, value, reason or None)

    def _outcome(self, score: scores.Score) -> tuple[bool, str]:
        brief, limits = self.judge, self.judge.limits
        if isinstance(limits, Band) or limits.low <= score.value <= limits.high:
            return True, ""
        if brief.question:
            said = f'answered no to "{one_line(brief.question, 100)}"'
        else:
            points = f"{score.value:g} of {brief.scale.high}"
            said = f"scored {one_line(brief.title, 40)} {points}; expected {limits}"
        reason = f". Its reason: {one_line(score.reason, 400)}" if score.reason else ""
        return False, f"{one_line(score.scorer)} {said}{reason}"


def _by_name(limits: dict[str, Bounds | Band]) -> dict[str, Bounds | Band]:
    plain = {plain_key(name): each for name, each in limits.items()}
    if len(plain) < len(limits):
        raise ValueError("a score is named twice. Keep one")
    if sum(isinstance(each, Band) for each in plain.values()) > 1:
        raise ValueError("each score that is compared with a baseline needs a rule of its own")
    return plain


class Score(Assertion):
    """Limits on stored scores, by name: a quantity, or `yes` or `no`.

    Scores come from `crewtrace score` and from `judge` rules. Where people scored an output, their
    mean counts, and otherwise the models' mean. With `task` or `agent`, it reads the scores given
    to those. A run with no such score is undecided. See [Judges](judges.md).

    ```yaml
    score: {accuracy: at least 4, approved: yes}
    ```
    """

    family = "quality"
    score: Annotated[dict[Name, Limits], Field(min_length=1), AfterValidator(_by_name)]

    @property
    def needs_baseline(self) -> bool:
        return any(isinstance(limits, Band) for limits in self.score.values())

    def compile(self, scope: Scope) -> Check:
        asking = session.current()
        asking.are_scores_read = True
        known = standing.stored_with(scope.plan, asking.unsaved)
        checks = [_bounded(scope, known, name, limits) for name, limits in self.score.items()]
        relative = next((check.relative for check in checks if check.relative), None)
        return replace(all_hold(checks, scope), relative=relative)


def _bounded(scope: Scope, known: str, name: str, limits: Bounds | Band) -> Check:
    plan, table = scope.plan, standing.standing(scope, known, name)
    standing.note_agreement(scope, table, name, None if limits in (_YES, _NO) else limits)
    broken = "FALSE" if isinstance(limits, Band) else f"NOT ({limits.holds('value', 'value')})"

    def explain(runs: Runs) -> Iterator[Finding]:
        for row in runs.rows_in(table, "value, said", broken):
            shown = POINTS.show(row["value"])
            if limits in (_YES, _NO):
                shown = {1: "yes", 0: "no"}.get(row["value"], shown)
            said = [
                one_line((scorer or "a person") + (f": {reason}" if reason else ""), 300)
                for scorer, reason in row["said"]
            ]
            message = f"{one_line(name, 40)} is {shown}; expected {limits}. By {listing(said, 3)}"
            yield Finding(row["run_id"], row["span_id"], message)

    is_scored = f"{plan.count(table)} > 0 AND {plan.count(table, 'value IS NULL')} = 0"
    holds = f"CASE WHEN {plan.count(table, broken)} > 0 THEN FALSE WHEN {is_scored} THEN TRUE END"
    check = Check(holds, literal(_unscored(scope, known, name)), explain)
    return _against_baseline(scope, _once_ended(scope, check), name, limits, table, "value")


def _unscored(scope: Scope, known: str, name: str) -> str:
    kinds = dict(scope.plan.db.rows(f"SELECT name, max(kind) FROM {known} GROUP BY name"))
    absent = f"there is no score '{one_line(name, 40)}'"
    if name not in kinds and (nearest := names.meant(name, kinds)):
        return f"{absent}: did you mean '{one_line(nearest, 40)}'?"
    if not scope.is_whole_run:
        absent += " for the part that the rule names"
    elif kinds.get(name, scores.WHOLE_RUN) != scores.WHOLE_RUN:
        absent += f" for the whole run (`{kinds[name]}` in the rule reads those given to one)"
    return f"{absent}. Give one with `crewtrace score`, or with a `judge` rule of that name"


def _once_ended(scope: Scope, check: Check) -> Check:
    """A run has one output, but a task or agent may run again."""
    if scope.is_whole_run:
        return check
    holds = scope.plan.column(check.holds)
    cases = "".join(f"WHEN {gap.present} THEN {literal(gap.message)} " for gap in gaps.OF_RUN)
    return replace(
        check,
        holds=f"CASE WHEN NOT ({holds} AND {gaps.any_of(gaps.OF_RUN)}) THEN {holds} END",
        doubt=f"CASE {cases}ELSE {check.doubt} END",
    )


def _against_baseline(
    scope: Scope, check: Check, name: str, limits: Bounds | Band, table: str, column: str
) -> Check:
    if not isinstance(limits, Band):
        return check
    mean = scope.plan.tally(table, f"avg({column})", "NULL")
    value = scope.plan.column(f"CASE WHEN {check.holds} THEN {mean} END")
    return replace(check, relative=Relative(f"{one_line(name, 40)} score", value, POINTS, limits))
