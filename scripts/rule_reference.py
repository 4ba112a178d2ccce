"""Writes the rule reference and the editors' JSON Schema from the assertion classes.

Run it after changing an assertion: python scripts/rule_reference.py
"""

from __future__ import annotations

import inspect
import itertools
import json
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BeforeValidator, PlainValidator, TypeAdapter
from pydantic.fields import FieldInfo

from crewtrace.rules.assertions.base import Assertion
from crewtrace.rules.assertions.order import Order
from crewtrace.rules.assertions.registry import owners
from crewtrace.rules.assertions.values import Value
from crewtrace.rules.fields import Model
from crewtrace.rules.rule import RuleSettings

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs/rule-reference.md"
SCHEMA = ROOT / "src/crewtrace/rules/rules.schema.json"
_NOTICE = "Written by `python scripts/rule_reference.py`. Edit the assertion classes instead."
_OBJECT = {"type": "object"}

Json = dict[str, Any]


def assertions() -> list[type[Assertion]]:
    return list(dict.fromkeys(owners().values()))


def keys_of(model: type[Model]) -> dict[str, FieldInfo]:
    return dict(zip(model.own_keys(), model.model_fields.values(), strict=True))


def reference() -> str:
    families = {
        family: list(members)
        for family, members in itertools.groupby(assertions(), lambda each: each.family)
    }
    index = ["| family | keys |", "| --- | --- |"]
    entries = []
    for family, members in families.items():
        keys = [member.own_keys()[0] for member in members]
        index.append(f"| {family} | {', '.join(f'[`{key}`](#{key})' for key in keys)} |")
        entries.append(f"## {family.capitalize()} assertions")
        for key, member in zip(keys, members, strict=True):
            entries += [f"### `{key}`", _docs(member)]
            if key == "sequence":
                entries.append(_table(Order))
    index.append(
        f"| [scope and policy](#scope-and-policy) | `{'`, `'.join(RuleSettings.own_keys())}` |"
    )
    blocks = [
        "# Rule reference",
        f"<!-- {_NOTICE} -->",
        "Every key of a rule. The guide is [Write rules](rules.md), and "
        "[the rule language](reference/rules.md) explains quantities, names and scopes.",
        "\n".join(index),
        *entries,
        *("## Values", _docs(Value), _table(Value)),
        *("## Scope and policy", _docs(RuleSettings), _table(RuleSettings)),
    ]
    return "\n\n".join(blocks) + "\n"


def _docs(model: type[Model]) -> str:
    return inspect.cleandoc(model.__doc__ or "")


def _table(model: type[Model]) -> str:
    rows = (f"| `{key}` | {field.description} |" for key, field in keys_of(model).items())
    return "\n".join(["| key | meaning |", "| --- | --- |", *rows])


class SchemaWriter:
    """Pydantic's own schemas know nothing of shorthands, so this follows the annotations."""

    def __init__(self) -> None:
        self.models: dict[str, Json] = {}

    def document(self) -> Json:
        keys: Json = {}
        needs: Json = {}
        for assertion in assertions():
            first, *others = assertion.own_keys()
            if keys_of(assertion)[first].is_required():
                needs |= {other: [first] for other in others}
            for key, schema in self.properties(assertion).items():
                keys[key] = {"description": _docs(assertion), **schema}
        closed = {**_OBJECT, "additionalProperties": False, "minProperties": 1}
        own = {key: {"$ref": f"#/definitions/assertions/properties/{key}"} for key in keys}
        rule = {**closed, "properties": own | self.properties(RuleSettings), "dependencies": needs}
        return {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "$comment": _NOTICE,
            "title": "crewtrace rules",
            **closed,
            "properties": {"rules": {**_OBJECT, "minProperties": 1, "additionalProperties": rule}},
            "definitions": {
                "assertions": {**closed, "properties": keys, "dependencies": needs},
                **self.models,
            },
        }

    def properties(self, model: type[Model]) -> Json:
        found = {}
        for key, field in keys_of(model).items():
            schema = self.of(field.annotation, field.metadata)
            if "$ref" in schema:  # draft 7 ignores whatever stands beside one
                schema = {"allOf": [schema]}
            found[key] = schema | ({"description": field.description} if field.description else {})
        return found

    def of(self, kind: Any, metadata: Any = ()) -> Json:
        origin, arguments = get_origin(kind), get_args(kind)
        if origin is Annotated:
            return self.of(arguments[0], [*arguments[1:], *metadata])
        if kind == tuple[Assertion, ...]:
            return {"$ref": "#/definitions/assertions"}
        for each in metadata:
            if isinstance(each, PlainValidator):
                return TypeAdapter(each.json_schema_input_type).json_schema()
        is_lenient = any(isinstance(each, BeforeValidator) for each in metadata)
        if origin in (Union, UnionType):
            [only] = (each for each in arguments if each is not NoneType)
            return self.of(only)
        if origin is tuple:
            item = self.of(arguments[0])
            several = {"type": "array", "minItems": 1, "items": item}
            return _either({"type": "array"}, several, item) if is_lenient else several
        if origin is dict:
            value = self.of(arguments[1])
            mapping = {**_OBJECT, "minProperties": 1, "additionalProperties": value}
            listed = {"type": "array", "items": value}
            return {"anyOf": [mapping, listed, value]} if is_lenient else mapping
        if inspect.isclass(kind) and issubclass(kind, Model):
            return self.of_model(kind)
        return TypeAdapter(kind).json_schema()

    def of_model(self, model: type[Model]) -> Json:
        if model.__name__ not in self.models:
            self.models[model.__name__] = {}  # a model may hold itself
            keys = self.properties(model)
            full: Json = {"properties": keys, "additionalProperties": False, "minProperties": 1}
            if required := [key for key, field in keys_of(model).items() if field.is_required()]:
                full["required"] = required
            # The model itself says which key each shorthand stands for.
            [of_text], [of_mapping] = (model.from_shorthand(short) for short in ("a", {"a": 1}))
            if of_mapping in keys:
                has_own_key = {"anyOf": [{"required": [key]} for key in keys]}
                full = _either(has_own_key, full, keys[of_mapping])
            self.models[model.__name__] = _either(_OBJECT, full, keys[of_text])
        return {"$ref": f"#/definitions/{model.__name__}"}


def _either(condition: Json, then: Json, otherwise: Json) -> Json:
    return {"if": condition, "then": then, "else": otherwise}


def generated() -> dict[Path, str]:
    schema = json.dumps(SchemaWriter().document(), indent=1, ensure_ascii=False)
    return {REFERENCE: reference(), SCHEMA: schema + "\n"}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
