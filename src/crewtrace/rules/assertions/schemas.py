"""Loads the `schema` of an output: a Pydantic class, or a JSON Schema."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, PlainSerializer, PlainValidator, ValidationError, ValidationInfo
from pydantic_core import from_json

from crewtrace.errors import CrewtraceError
from crewtrace.rules import user_code
from crewtrace.text import one_line
from crewtrace.yaml_file import YamlFile


@dataclass(frozen=True)
class Shape:
    fingerprint: str
    problems: Callable[[str], list[str]]  # of valid JSON text


def _shape(value: object, info: ValidationInfo) -> Shape:
    folder = (info.context or {})["folder"]
    if isinstance(value, dict):
        return _json_schema(value)
    if isinstance(value, str) and value.strip().lower().endswith((".json", ".yaml", ".yml")):
        try:
            return _json_schema(YamlFile(user_code.beside(value.strip(), folder)).data)
        except CrewtraceError as error:
            raise ValueError(str(error)) from None
    named = user_code.resolve(value, folder)
    model = named.target
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise ValueError(f"{one_line(named.reference)} is not a Pydantic class")

    def problems(text: str) -> list[str]:
        try:
            model.model_validate_json(text)
        except ValidationError as error:
            return [_at(each["loc"], each["msg"]) for each in error.errors()]
        return []

    return Shape(named.fingerprint(), problems)


def _json_schema(schema: Any) -> Shape:
    import jsonschema
    from referencing import Registry

    if not isinstance(schema, dict):
        raise ValueError("a JSON Schema is a mapping")
    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"not a valid JSON Schema: {_at(error.path, error.message)}") from None
    if not schema.keys() & kind.VALIDATORS.keys():
        raise ValueError("this JSON Schema allows anything. Give it `type` and `properties`")
    validator = kind(schema, registry=Registry())  # an empty registry fetches no $ref

    def problems(text: str) -> list[str]:
        try:
            data = from_json(text, allow_inf_nan=False)
        except ValueError as error:  # DuckDB lets trailing commas and NaN through
            return [f"it is not JSON: {error}"]
        return [_at(e.absolute_path, e.message) for e in validator.iter_errors(data)]

    return Shape(json.dumps(schema, sort_keys=True), problems)


def _at(path: Any, message: str) -> str:
    return one_line(": ".join(filter(None, [".".join(map(str, path)), message])), 120)


Schema = Annotated[
    Shape,
    PlainValidator(_shape, json_schema_input_type=str | dict[str, Any]),
    PlainSerializer(lambda shape: shape.fingerprint),
]
