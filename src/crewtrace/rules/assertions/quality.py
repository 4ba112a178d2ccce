"""Defines the assertions on how a model or people score an output."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from crewtrace.model.score import WHOLE_RUN, Score
from crewtrace.rules import missing_data, names, score_precedence
from crewtrace.rules.assertions.base import Assertion, Check, Finding, Relative
from crewtrace.rules.assertions.combinators import all_hold
from crewtrace.rules.assertions.python_checks import Answer, answered
from crewtrace.rules.fields import Name, Names
from crewtrace.rules.judge_inputs import RETRIEVED, JudgeInput, judge_inputs
from crewtrace.rules.judge_question import (
    RETRIEVED_COUNTS,
    JudgeRequest,
    NoJudgement,
    Question,
    Section,
)
from crewtrace.rules.judge_settings import NO, POINTS, YES, JudgeSettings, Limits, ReferenceAnswer
from crewtrace.rules.missing_data import OF_RUN
from crewtrace.rules.plan import Runs
from crewtrace.rules.quantity import Band, Bounds
from crewtrace.rules.scope import Scope
from crewtrace.store.sql_text import literal
from crewtrace.text import count, encodable, listing, one_line, printable
from crewtrace.yaml_file import normalise_key


class JudgeAssertion(Assertion):
    """A model's opinion of what the run gave, or with a scope, what that task or agent gave.

    Write a yes/no question, which must be answered yes, or these keys:

    | key | meaning |
    | --- | --- |
    | `question` | A yes/no question. |
    | `rubric` | Your own words, or a [built-in one](reference/judges.md#what-is-sent). |
    | `score` | The scores that pass: a quantity. For a built-in rubric, `at least 4` unless set. |
    | `scale` | `1-5` unless set. |
    | `name` | The name that the score is stored under. The question or rubric unless set. |
    | `evidence` | Whether it sees tool calls and retrieved text. For `accuracy`, true unless set. |
    | `model`, `base_url` | The judge, in place of `CREWTRACE_JUDGE_MODEL`, and its address. |
    | `timeout` | For one answer. `2m` unless set. |
    | `sample` | The share of runs that the rule applies to, such as `10%`. |
    | `daily_budget` | What the sidecar may spend on it in a day: `$5`, or `200k tokens`. |

    The built-in rubrics are `accuracy`, `completeness`, `tone`, `correctness`, `faithfulness` and
    `relevance`. `reference`, beside `judge`, is the right answer, and the judge is shown it.
    `correctness` needs one, and `reference` alone stands for that rubric.

    With no model named, nothing is sent and the rule is undecided. See [Judges](judges.md).

    ```yaml
    judge: {rubric: accuracy, score: at least 4}
    ```

    ```yaml
    judge: correctness
    reference: Refunds take 30 days.
    ```
    """

    family = "quality"
    judge: JudgeSettings = Field(
        default_factory=lambda: JudgeSettings.model_validate("correctness")
    )
    reference: ReferenceAnswer | None = None

    @model_validator(mode="after")
    def _has_its_reference(self) -> JudgeAssertion:
        if self.judge.uses("correctness") and self.reference is None:
            raise ValueError("`correctness` needs the right answer. Add `reference` beside `judge`")
        return self

    @property
    def needs_baseline(self) -> bool:
        return isinstance(self.judge.score, Band)

    @property
    def judge_settings(self) -> JudgeSettings:
        return self.judge

    def compile(self, scope: Scope) -> Check:
        settings, name = self.judge, self.judge.score_name
        answers: list[Answer] = []
        given: list[Score] = []
        for run_id, own in judge_inputs(scope, settings):
            if not own:
                answers.append(Answer(run_id, None, None, scope.without_top.message))
            for judged in own:
                span_id = judged.part["span_id"]
                try:
                    given.append(score := self._score(scope, judged, name))
                    answers.append(Answer(run_id, span_id, *self._as_answer(score)))
                except NoJudgement as why:
                    answers.append(Answer(run_id, span_id, None, str(why)))
        scope.plan.judge.keep(given)
        table = score_precedence.effective_scores(
            scope, score_precedence.people_and(scope.plan, given), name
        )
        score_precedence.note_agreement(
            scope, table, settings.title, None if settings.question else settings.limits
        )
        check = _once_ended(scope, answered(scope, answers))
        return _against_baseline(
            scope, check, self._key(scope, given), settings.limits, table, "model"
        )

    def _key(self, scope: Scope, given: list[Score]) -> str:
        """Name the figure for baselines, so that it differs for another model or rubric."""
        settings = self.judge
        model = scope.plan.judge.model(settings.model) or max(
            (score.scorer for score in given), default=""
        )
        meaning = repr((model, settings.rubric, settings.scale, settings.sees_evidence)).encode()
        return f"{one_line(settings.title, 40)} (judge {hashlib.sha256(meaning).hexdigest()[:6]})"

    def _score(self, scope: Scope, judged: JudgeInput, name: str) -> Score:
        settings, part = self.judge, judged.part
        asked = settings.question or settings.built_in or settings.rubric or ""
        sections = judged.sections()
        if settings.uses("accuracy") and RETRIEVED in dict(sections):
            asked += RETRIEVED_COUNTS
        if self.reference is not None:
            sections = (*sections, Section("REFERENCE ANSWER", encodable(self.reference)))
        question = Question(asked, None if settings.question else settings.scale, sections)
        asking = JudgeRequest(
            settings.model,
            settings.base_url,
            settings.timeout,
            scope,
            scope.trigger,
            part["run_id"],
        )
        model, (value, reason) = scope.plan.judge.answer(question, asking)
        span_id = "" if part["kind"] == WHOLE_RUN else part["span_id"]
        place = part["run_id"], part["kind"], part["subject"], span_id
        return Score(*place, name, "model", model, value, reason or None)

    def _as_answer(self, score: Score) -> tuple[bool, str]:
        settings, limits = self.judge, self.judge.limits
        if isinstance(limits, Band) or limits.low <= score.value <= limits.high:
            return True, ""
        if settings.question:
            said = f'answered no to "{one_line(settings.question, 100)}"'
        else:
            points = f"{score.value:g} of {settings.scale.high}"
            said = f"scored {one_line(settings.title, 40)} {points}; expected {limits}"
        reason = f". Its reason: {one_line(score.reason, 400)}" if score.reason else ""
        return False, f"{one_line(score.scorer)} {said}{reason}"


def _by_name(limits: dict[str, Bounds | Band]) -> dict[str, Bounds | Band]:
    plain = {normalise_key(name): each for name, each in limits.items()}
    if len(plain) < len(limits):
        raise ValueError("a score is named twice. Keep one")
    if len(plain) > 1 and any(isinstance(each, Band) for each in plain.values()):
        raise ValueError("a score that is compared with a baseline needs a rule of its own")
    return plain


class ScoreAssertion(Assertion):
    """Limits on stored scores, by name: a quantity, or `yes` or `no`.

    Scores come from `crewtrace score`, from feedback and from `judge` rules. Where people scored an
    output, their mean counts, and otherwise the models' mean. With `task` or `agent`, it reads the
    scores given to those. A run with no such score is undecided, unless `when: {scored: NAME}`
    leaves it out. See [Judges](judges.md).

    ```yaml
    score: {accuracy: at least 4, approved: yes}
    ```
    """

    family = "quality"
    score: Annotated[dict[Name, Limits], Field(min_length=1), AfterValidator(_by_name)]

    @property
    def needs_baseline(self) -> bool:
        return any(isinstance(limits, Band) for limits in self.score.values())

    @property
    def needs_turn_search(self) -> bool:
        return True

    @property
    def score_names(self) -> set[str]:
        return set(self.score)

    def compile(self, scope: Scope) -> Check:
        known = score_precedence.known(scope.plan)
        checks = [_bounded(scope, known, name, limits) for name, limits in self.score.items()]
        return replace(all_hold(checks, scope), relative=checks[0].relative)


class Scored(Assertion):
    """The run has a score of each of these names, whatever its value.

    Under `when`, it narrows a rule to the runs that were rated, and the result says how many those
    are. See [Collect feedback](sessions.md#collect-feedback).

    ```yaml
    when: {scored: thumbs}
    score: {thumbs: yes}
    holds: in 90% of runs
    ```
    """

    family = "quality"
    scored: Annotated[Names, Field(min_length=1)]

    @property
    def score_names(self) -> set[str]:
        return set(map(normalise_key, self.scored))

    def compile(self, scope: Scope) -> Check:
        known = score_precedence.known(scope.plan)
        return all_hold([_rated(scope, known, normalise_key(name)) for name in self.scored], scope)


def _rated(scope: Scope, known: str, name: str) -> Check:
    plan, shown = scope.plan, one_line(name, 40)
    table = score_precedence.effective_scores(scope, known, name)
    in_use = score_precedence.names_in_use(plan)
    if name not in in_use and names.closest_name(name, in_use):
        scope.name_check.unknown(name, "score", in_use)
    runs = scope.candidates()
    [(total,)] = plan.db.rows(f"SELECT count(*) FROM {runs.table} r WHERE {runs.condition}")
    [(rated,)] = plan.db.rows(
        f"SELECT count(DISTINCT run_id) FROM {table} WHERE value IS NOT NULL AND {runs.membership}"
    )
    note = f"rated for '{shown}': {rated:,} of {count(total, plan.per)}"
    scope.name_check.notes[note] = note

    def explain(runs: Runs) -> Iterator[Finding]:
        return (Finding(row["run_id"], None, f"there is no score '{shown}'") for row in runs.rows())

    has_one = f"{plan.count(table, 'value IS NOT NULL')} > 0"
    lost = missing_data.OF_GROUPS[missing_data.LOST]
    holds = f"CASE WHEN {has_one} THEN TRUE WHEN NOT {lost.present} THEN FALSE END"
    return Check(holds, literal(lost.message), explain)


def measures(scope: Scope) -> dict[str, str]:
    """Give a column for each score of whole runs, under the key that a `score` rule compares."""
    known = score_precedence.known(scope.plan)
    query = f"SELECT DISTINCT name FROM {known} WHERE kind = '{WHOLE_RUN}'"
    any_change = Band(0, math.inf, "")
    checks = (_bounded(scope, known, name, any_change) for (name,) in scope.plan.db.rows(query))
    return {check.relative.key: check.relative.value for check in checks if check.relative}


def _bounded(scope: Scope, known: str, name: str, limits: Bounds | Band) -> Check:
    plan, table = scope.plan, score_precedence.effective_scores(scope, known, name)
    score_precedence.note_agreement(scope, table, name, None if limits in (YES, NO) else limits)
    broken = "FALSE" if isinstance(limits, Band) else f"NOT ({limits.holds('value', 'value')})"

    def explain(runs: Runs) -> Iterator[Finding]:
        for row in runs.rows_in(table, "value, said", broken):
            shown = POINTS.show(row["value"])
            if limits in (YES, NO):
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
    check = _once_ended(scope, check)
    return _against_baseline(scope, check, f"{printable(name)} score", limits, table, "value")


def _unscored(scope: Scope, known: str, name: str) -> str:
    kinds = dict(scope.plan.db.rows(f"SELECT name, max(kind) FROM {known} GROUP BY name"))
    absent = f"there is no score '{one_line(name, 40)}'"
    if name not in kinds and (nearest := names.closest_name(name, kinds)):
        return f"{absent}: did you mean '{one_line(nearest, 40)}'?"
    if not scope.is_whole_run:
        absent += " for the part that the rule names"
    elif kinds.get(name, WHOLE_RUN) != WHOLE_RUN:
        absent += f" for the whole run (`{kinds[name]}` in the rule reads those given to one)"
    return (
        f"{absent}. Give one with `crewtrace score`, or with a `judge` rule of that name. "
        f"To judge only the rated runs, add `when: {{scored: {one_line(name, 40)}}}`"
    )


def _once_ended(scope: Scope, check: Check) -> Check:
    """Leave a scoped check unknown until the run ends, since a task or agent may run again."""
    if scope.is_whole_run:
        return check
    holds = scope.plan.column(check.holds)
    cases = "".join(f"WHEN {each.present} THEN {literal(each.message)} " for each in OF_RUN)
    return replace(
        check,
        holds=f"CASE WHEN NOT ({holds} AND {missing_data.any_of(OF_RUN)}) THEN {holds} END",
        doubt=f"CASE {cases}ELSE {check.doubt} END",
    )


def _against_baseline(
    scope: Scope, check: Check, key: str, limits: Bounds | Band, table: str, column: str
) -> Check:
    if not isinstance(limits, Band):
        return check
    mean = scope.plan.tally(table, f"avg({column})", "NULL")
    value = scope.plan.column(f"CASE WHEN ({check.holds}) AND {mean} >= 0 THEN {mean} END")
    negative = literal("a score below zero has no percentage. Bound it with `at least N`")
    return Check(
        f"CASE WHEN {value} IS NOT NULL THEN TRUE END",
        f"CASE WHEN {mean} < 0 THEN {negative} ELSE {check.doubt} END",
        check.explain,
        relative=Relative(key, value, POINTS, limits),
    )
