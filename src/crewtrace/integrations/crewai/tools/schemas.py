"""Reads a tool's `args_schema` without running any of the user's code."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

_HOOKS = ("post_init", "custom_init", "computed_fields")  # methods that a core schema only names
_PLAIN_FACTORIES = (list, dict, set, tuple, str)


def schema_of(tool: Any) -> type[BaseModel] | None:
    """Return the model that CrewAI validates the tool's arguments with."""
    schema = getattr(tool, "args_schema", None)
    return schema if getattr(schema, "model_fields", None) else None


@lru_cache(maxsize=512)
def runs_code(schema: type[BaseModel] | None) -> bool:
    """Tell whether it has a validator, default factory or the like, which may have side effects."""
    if schema is None:
        return False
    methods = (schema.model_validate, schema.model_dump)
    is_overridden = any(method.__module__ != BaseModel.__module__ for method in methods)
    return is_overridden or _holds_code(schema.__pydantic_core_schema__)


def validated(schema: type[BaseModel], given: dict[str, Any]) -> dict[str, Any] | None:
    """Return what CrewAI would pass to the body, or None if it refuses. Ask `runs_code` first."""
    with suppress(Exception):
        return dict(schema.model_validate(given).model_dump())
    return None


def fixed_defaults(schema: type[BaseModel]) -> dict[str, Any]:
    fields = schema.model_fields.items()
    return {name: f.default for name, f in fields if not (f.is_required() or f.default_factory)}


def generated(schema: type[BaseModel] | None, given: Any) -> list[str]:
    """List the arguments that a default factory made up, such as a request id."""
    fields = schema.model_fields if schema else {}
    return [name for name, field in fields.items() if field.default_factory and name not in given]


def _holds_code(part: object) -> bool:
    if isinstance(part, list | tuple):
        return any(map(_holds_code, part))
    if not isinstance(part, dict):
        return callable(part) and not isinstance(part, type)
    if part.get("default_factory", list) not in _PLAIN_FACTORIES or any(map(part.get, _HOOKS)):
        return True
    # The functions under pydantic's own keys only write JSON Schema.
    return any(_holds_code(each) for key, each in part.items() if "pydantic" not in str(key))
