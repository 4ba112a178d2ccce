"""Defines the assertion on what a run, task or agent answered."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from crewtrace.rules import missing_data, outputs, user_code
from crewtrace.rules.assertions import verbatim
from crewtrace.rules.assertions.base import Assertion, Check
from crewtrace.rules.assertions.combinators import all_hold
from crewtrace.rules.assertions.comparisons import has_words
from crewtrace.rules.assertions.conditions import Condition, each_row
from crewtrace.rules.assertions.python_checks import Answer, answered
from crewtrace.rules.assertions.schemas import Schema, Shape
from crewtrace.rules.assertions.values import Value, without_origins
from crewtrace.rules.content import Content
from crewtrace.rules.fields import Name
from crewtrace.rules.normalise import INVISIBLE, SPACES
from crewtrace.rules.outputs import Part
from crewtrace.rules.plan import SPAN_ORDER
from crewtrace.rules.scope import Scope
from crewtrace.text import listing, one_line

_IN_ORDER = f"{SPAN_ORDER}, number"


class Expected(Value):
    shape: Schema | None = Field(default=None, alias="schema")
    each: Annotated[Part, BeforeValidator(lambda part: str(part).strip().lower())] | None = None
    of: Name | None = None
    verbatim: bool = False

    @classmethod
    def from_shorthand(cls, value: object) -> object:
        return value if isinstance(value, dict) else Value.from_shorthand(value)

    @model_validator(mode="after")
    def _asks_something(self) -> Expected:
        if self.of and self.each != "item":
            raise ValueError("`of` names the list that `each: item` goes through")
        if self.verbatim and not verbatim.can_test(self):
            raise ValueError(
                "`verbatim` goes with `contains`, `excludes`, `matches` or a text under `equals`"
            )
        if not self.model_fields_set - {"each", "of", "verbatim"}:
            raise ValueError(
                "`each` needs something to hold for each, such as `words: at most 130`"
            )
        return self


class Output(Assertion):
    """What the run gave, or with a scope, what that task or agent gave.

    It takes the keys of any [value](#values), and these:

    | key | meaning |
    | --- | --- |
    | `schema` | A Pydantic class (`module:Class`), a JSON Schema, or the file that holds one. |
    | `each` | Apply the other keys to each Markdown `section`, non-blank `line`, or JSON `item`. |
    | `of` | With `each: item`, the field that holds the list, if the output is not itself one. |
    | `verbatim` | `true` compares [the exact characters](reference/rules.md#text), case included. |

    A section runs from one heading to the next, and `words` leaves its heading out. Text before
    the first heading is a section too. JSON may stand in a code fence. A run that failed without
    an output fails. Under `each: item`, an empty list holds.

    ```yaml
    task: write_digest
    output: {each: section, words: at most 130, matches: 'https?://'}
    ```
    """

    family = "output"
    reads_each_turn = True
    output: Annotated[Expected, AfterValidator(without_origins)]

    def compile(self, scope: Scope) -> Check:
        expected = self.output
        whole = outputs.outputs(scope)
        given = f"(SELECT * FROM {whole} WHERE text IS NOT NULL)"
        source = outputs.parts(given, expected.each, expected.of) if expected.each else given
        entire, text = (outputs.text_of(each, scope.is_banning) for each in (whole, source))
        scope.check_fields([(expected.of,)] if expected.of else [], "output field", entire)
        scope.check_fields(expected.paths(), "output field", text)
        checks = [each_row(scope, entire.table, list(self._of_whole(entire)), _open_ends(scope))]
        tests = verbatim.conditions if expected.verbatim else Value.conditions
        conditions = list(tests(expected.model_copy(update={"words": None}), text, ""))
        if expected.words:
            conditions.append(has_words(outputs.body_of(text), "", expected.words))
        if conditions:
            checks.append(each_row(scope, text.table, conditions, (), _IN_ORDER))
        if expected.shape:
            checks.append(answered(scope, _against(expected.shape, scope, text)))
        return all_hold(checks, scope)

    def _of_whole(self, output: Content) -> Iterator[Condition]:
        why = output.why_lost("")
        exists = "CASE WHEN text IS NOT NULL THEN TRUE WHEN status = 'error' THEN FALSE END"
        yield Condition(exists, lambda _: " is missing, because of an error", doubt=why)
        each, path = self.output.each, self.output.of
        if each:
            yield Condition("CASE WHEN NOT cut THEN TRUE END", str, doubt=why)
        if each == "item":
            items = output.field(path) if path else output
            absent = f" has no list at {one_line(path)}" if path else " is not a JSON list"
            yield Condition(
                items.somewhere(f"{items.type} = 'ARRAY'"),
                lambda _: f"{absent}. `of` names the field that holds one",
                doubt=items.why_lost(f"'s {one_line(path)}" if path else ""),
            )
        elif each:
            has_text = rf"regexp_matches(text, '[^\s{SPACES}{INVISIBLE}]')"
            yield Condition(has_text, lambda _: f" is empty: it has no {each}", doubt=why)


def _open_ends(scope: Scope) -> Sequence[missing_data.MissingData]:
    """List the missing data that may hide an output. A task or agent may run again."""
    if not scope.is_whole_run:
        return (*missing_data.OF_RUN, scope.without_top)
    absent = scope.plan.count(f"(SELECT run_id FROM {outputs.outputs(scope)} WHERE text IS NULL)")
    return [
        missing_data.MissingData(f"({each.present} AND {absent} > 0)", each.message)
        for each in missing_data.OF_RUN
    ]


def _against(shape: Shape, scope: Scope, text: Content) -> Iterator[Answer]:
    doubt = f"CASE WHEN {text.lost} THEN label || {text.why_lost('')} END"
    columns = f"label, {text.json} AS json, {doubt} AS doubt"
    for runs in scope.candidates().batches():
        source = text.table.sql(f"run_id, {_IN_ORDER}, {columns}", runs.membership)
        for row in runs.rows_in(source, columns, order=_IN_ORDER):
            place = row["run_id"], row["span_id"]
            try:
                problems = shape.problems(row["json"]) if row["json"] else ["it is not JSON"]
            except Exception as error:
                yield Answer(*place, None, f"the schema raised {user_code.described(error)}")
                continue
            if row["doubt"]:
                yield Answer(*place, None, row["doubt"])
            elif problems:
                label = one_line(row["label"])
                yield Answer(*place, False, f"{label} breaks the schema: {listing(problems, 3)}")
