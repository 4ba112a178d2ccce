"""Records a call's arguments as the tool's body receives them, after defaults and coercion."""

from __future__ import annotations

import inspect
import json
from collections import OrderedDict
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from typing import Any

from pydantic.fields import FieldInfo

from crewtrace import conventions as names
from crewtrace.integrations.crewai.tools import schemas
from crewtrace.integrations.patches import Function
from crewtrace.integrations.tool_identity import Identity
from crewtrace.tracing.serialize import Serialized
from crewtrace.tracing.spans import LiveSpan

_SCALARS = frozenset({str, int, float, bool, type(None)})
_MOST_KEPT = 1024

# What bodies received for the results in CrewAI's cache, by schema and by what was asked.
_behind_cache: OrderedDict[tuple[object, str], Any] = OrderedDict()


class Arguments:
    """Keeps a call's span up to date with the best that is known of its arguments."""

    def __init__(self, span: LiveSpan, identity: Identity, typed: Any) -> None:
        self.asked = typed  # by the model or the caller, and then edited by hooks
        self.received: dict[str, Any] | None = None  # by the body, once that is known
        self._span, self._identity = span, identity
        self._typed = self._recorded = _snapshot(typed)
        self._hooked: tuple[Any, Any] | None = None

    def expose_to_hooks(self, arguments: Any) -> None:
        """Follow the dict that hooks edit in place. CrewAI goes on with what they leave in it."""
        if self._hooked is None:
            self._hooked = arguments, _snapshot(arguments)

    def note_hooks_edits(self) -> None:
        if self._hooked and self.received is None:  # the body's own edits are not the hooks'
            arguments, before = self._hooked
            if not _is_same(arguments, before):
                self.asked = parsed(arguments)
                self._record(self.asked, None)

    def foresee(self, tool: Any, function: Function | None, is_cached: bool) -> None:
        """Work out what the body would get, for a call that has not reached it and may never.

        A schema that runs the user's code is not run, so only its fixed defaults are known.
        """
        if self.received is not None or not (tool or function) or not isinstance(self.asked, dict):
            return
        given: dict[str, Any] | None = self.asked
        if (schema := schemas.schema_of(tool)) and schemas.runs_code(schema):
            earlier = _behind_cache.get((schema, _spelt(self.asked))) if is_cached else None
            given = earlier or schemas.fixed_defaults(schema) | self.asked
        elif schema:
            given = schemas.validated(schema, self.asked)
        if given is not None:
            self.receive(tool, function or body_of(tool), given)

    def keep_for_cache(self, tool: Any) -> None:
        """Keep what the body received, for the calls that the cache will answer with its result."""
        if schemas.runs_code(schema := schemas.schema_of(tool)):
            _behind_cache[schema, _spelt(self.asked)] = self._recorded
            if len(_behind_cache) > _MOST_KEPT:
                _behind_cache.popitem(last=False)

    def receive(self, tool: Any, function: Function, given: dict[str, Any]) -> bool:
        """Note what `function` is being called with, and return whether that is new."""
        defaults: Mapping[str, Any] = _parameters(function)[1]
        if self._identity.address:  # CrewAI sends an MCP server no nulls
            given = {name: value for name, value in given.items() if value is not None}
            defaults = self._identity.defaults
        self.received = given | {name: v for name, v in defaults.items() if name not in given}
        return self._record(self.received, tool)

    def _record(self, arguments: Any, tool: Any) -> bool:
        if _is_same(arguments, self._recorded):
            return False
        self._recorded = _snapshot(arguments)
        self._span.set(
            {
                names.TOOL_ARGUMENTS: arguments,
                names.TOOL_TYPED_ARGUMENTS: self._typed,
                names.TOOL_GENERATED: schemas.generated(schemas.schema_of(tool), self.asked)
                or None,
            }
        )
        return True


def parsed(arguments: Any) -> Any:
    """Parse JSON arguments. Text that is no JSON object is kept, as a JSON string."""
    if not isinstance(arguments, str):
        return arguments
    try:
        value = json.loads(arguments)
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else json.dumps(arguments)


def body_of(tool: Any) -> Function:
    """Return the user's function behind a tool."""
    body: Function = getattr(tool, "__dict__", {}).get("func") or type(tool)._run
    return body


def by_name(function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Name the arguments of a call of `function`. Positional ones with no name go under `args`."""
    fields, _ = _parameters(function)
    unnamed = {"args": list(args[len(fields) :])} if len(args) > len(fields) else {}
    return {**dict(zip(fields, args, strict=False)), **unnamed, **kwargs}


def _snapshot(arguments: Any) -> Any:
    """Copy the arguments as they are now. Hooks and bodies edit them in place."""
    is_flat = type(arguments) is dict and _SCALARS.issuperset(map(type, arguments.values()))
    return arguments.copy() if is_flat else Serialized(arguments).data


def _spelt(arguments: Any) -> str:
    return json.dumps(_snapshot(arguments), sort_keys=True)


def _is_same(arguments: Any, snapshot: Any) -> bool:
    """Compare arguments with a snapshot as JSON, since Python takes 1 for True."""
    return _spelt(arguments) == json.dumps(snapshot, sort_keys=True)


def _parameters(function: Function) -> tuple[list[str], dict[str, Any]]:
    try:
        return _read_signature(getattr(function, "__func__", function))
    except (TypeError, ValueError):  # a built-in with no signature, or an unhashable callable
        return [], {}


@lru_cache(maxsize=512)
def _read_signature(function: Function) -> tuple[list[str], dict[str, Any]]:
    """Return the names of the positional parameters, and those defaults that are data."""
    parameters = list(inspect.signature(function).parameters.values())
    if parameters and parameters[0].name in ("self", "cls"):
        del parameters[0]
    fields = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    defaults = {
        p.name: p.default.default if isinstance(p.default, FieldInfo) else p.default
        for p in parameters
    }
    return fields, {name: value for name, value in defaults.items() if _is_data(value)}


def _is_data(value: object) -> bool:
    return value is None or isinstance(value, Enum | tuple | list | dict | str | int | float)
