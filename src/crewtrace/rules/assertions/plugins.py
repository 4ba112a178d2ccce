"""Loads assertions from other packages: functions `(run, value)` in an entry point group."""

from __future__ import annotations

import inspect
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

from pydantic import AfterValidator, Field, TypeAdapter

from crewtrace.rules import user_code
from crewtrace.rules.assertions.base import Assertion, Check
from crewtrace.rules.assertions.python_checks import by_function
from crewtrace.rules.scope import Scope
from crewtrace.yaml_file import normalise_key

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "crewtrace.assertions"


def installed() -> dict[str, type[Assertion]]:
    """Map keys to installed assertions. A package is imported only when a rule uses its key."""
    from importlib.metadata import entry_points

    return {normalise_key(entry.name): _assertion(entry) for entry in entry_points(group=GROUP)}


@cache
def _assertion(entry: EntryPoint) -> type[Assertion]:
    def validated(value: object) -> object:
        """Validate the value against the annotation of the function's second parameter."""
        try:
            function = entry.load()
            _, parameter, *_ = inspect.signature(function).parameters
            adapter = TypeAdapter[Any](get_type_hints(function).get(parameter, Any))
        except Exception as error:
            reason = user_code.described(error)
            raise ValueError(f"cannot use {entry.value} as `(run, value)`: {reason}") from None
        return adapter.validate_python(value)

    class Plugin(Assertion):
        value: Annotated[Any, AfterValidator(validated), Field(alias=normalise_key(entry.name))]

        def compile(self, scope: Scope) -> Check:
            function = entry.load()
            return by_function(scope, entry.name, lambda run: function(run, self.value))

    return Plugin
