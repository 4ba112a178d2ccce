"""Defines the types that keys in a rule file are declared with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from crewtrace.rules import quantity
from crewtrace.rules.names import did_you_mean
from crewtrace.rules.quantity import Band, Bounds, UnitOfMeasure
from crewtrace.text import one_line
from crewtrace.yaml_file import Location, normalise_key

Problem = tuple[Location, str]
_EMPTY = "this is empty. Give it a value, or remove it"
_INNER_KEYS = {
    "exact": "sequence: {exact: [a, b]}",
    "any_order": "sequence: {any_order: [a, b]}",
    "times": "calls: {tool: a, times: 2}",
    "same": "preceded_by: {tool: a, same: id}",
    "contains": "output: {contains: text}",
    "schema": "output: {schema: models:Quote}",
}


def problems_of(error: ValidationError, under: Location = ()) -> list[Problem]:
    return [
        ((*under, *each["loc"]), _in_plain_words(each["type"], each["msg"], each["loc"]))
        for each in error.errors()
    ]


def raise_all(problems: Iterable[Problem]) -> None:
    """Raise several problems from inside a validator, each at its own key."""
    details = [
        InitErrorDetails(
            type=PydanticCustomError("rule", "{text}", {"text": message}), loc=location, input=None
        )
        for location, message in problems
    ]
    if details:
        raise ValidationError.from_exception_data("rule", details)


def normalise_keys(
    mapping: dict[Any, Any], known: Iterable[str]
) -> tuple[dict[str, Any], list[Problem]]:
    """Normalise a mapping's keys, and report those that are unknown, repeated or empty."""
    known = set(known)
    plain: dict[str, Any] = {}
    problems: list[Problem] = []
    for typed, value in mapping.items():
        key = normalise_key(typed)
        if key not in known:
            problem = f"unknown key '{one_line(str(typed))}'. {did_you_mean(key, known)}"
            if key in _INNER_KEYS and "sequence" in known:
                problem = f"'{key}' goes inside another key, as in `{_INNER_KEYS[key]}`"
            elif key == "reference" and "rubric" in known:
                problem = "'reference' goes beside `judge`, not inside it"
        elif key in plain:
            problem = f"'{key}' is given twice. Keep one"
        elif value is None and key != "equals":
            problem = f"'{key}' has no value. Give it one, or remove it"
        else:
            plain[key] = value
            continue
        problems.append(((typed,), problem))
    return plain, problems


class Model(BaseModel):
    """A mapping in a rule file. Keys may be in any letter case, with spaces or hyphens."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def own_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def from_shorthand(cls, value: object) -> object:
        """Expand a shorthand to the full mapping that it stands for."""
        return value

    @model_validator(mode="wrap")
    @classmethod
    def _spell_out(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        value = cls.from_shorthand(value)
        if not isinstance(value, dict):
            return validate(value)
        plain, problems = normalise_keys(value, cls.own_keys())
        if not plain:
            raise_all(problems)
        try:
            model = validate(plain)
        except ValidationError as error:
            # A misspelt key is also a missing one, and once is enough.
            follows_on = "is missing" if problems else None
            problems += [p for p in problems_of(error) if not (follows_on and follows_on in p[1])]
        raise_all(problems)
        return model


def as_list(value: object) -> Sequence[object]:
    """Wrap a single item in a list, since its brackets may be left out."""
    if value in ([], ()):
        raise ValueError(_EMPTY)
    return value if isinstance(value, list | tuple) else [value]


ONE_OR_LIST = BeforeValidator(as_list, json_schema_input_type=Any)


def as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        raise ValueError("expected text. Quote it if it starts with { or [, or holds a colon")
    if not str(value).strip():
        raise ValueError(_EMPTY)
    return str(value)


def _quantity_of(unit: UnitOfMeasure, *, relative: bool) -> Any:
    def parse(value: object) -> Bounds | Band:
        parsed = quantity.parse(value, unit)
        if isinstance(parsed, Band) and not relative:
            raise ValueError(
                f"this cannot be compared with a baseline. Write `at most {unit.example}`"
            )
        return parsed

    return PlainValidator(parse, json_schema_input_type=str | float)


# Limits, not spellings, make up a rule's fingerprint: `60k` to `60,000` is no edit.
_AS_LIMITS = PlainSerializer(lambda q: f"{type(q).__name__} {q.low:.9g} {q.high:.9g}")

Text = Annotated[str, PlainValidator(as_text, json_schema_input_type=str | float | bool)]
Name = Annotated[str, PlainValidator(lambda v: as_text(v).strip(), json_schema_input_type=str)]
Names = Annotated[
    tuple[Name, ...],
    BeforeValidator(as_list, json_schema_input_type=str | list[str]),
]
Times = Annotated[Bounds, _quantity_of(quantity.COUNT, relative=False), _AS_LIMITS]
Number = Annotated[Bounds, _quantity_of(quantity.NUMBER, relative=False), _AS_LIMITS]
Count = Annotated[Bounds | Band, _quantity_of(quantity.COUNT, relative=True), _AS_LIMITS]
Dollars = Annotated[Bounds | Band, _quantity_of(quantity.DOLLARS, relative=True), _AS_LIMITS]
Seconds = Annotated[Bounds | Band, _quantity_of(quantity.SECONDS, relative=True), _AS_LIMITS]


def _in_plain_words(kind: str, message: str, location: Location) -> str:
    if kind == "missing":
        return f"'{location[-1]}' is missing"
    if kind in ("model_type", "dict_type"):
        return "expected keys with values here"
    if kind in ("tuple_type", "list_type"):
        return "expected a list here"
    if kind == "too_short":
        return _EMPTY
    if kind.startswith("bool_"):
        return "expected true or false"
    return message.removeprefix("Value error, ").replace("Input should be", "expected")
