"""Reads the settings of an LLM object that bear on its answers.

Any field counts unless it is known not to, so that a setting new to us is a miss and never a hit.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from crewtrace.integrations.llm_clients import models
from crewtrace.testing.cassettes import details

# These put words before the model, as a message does.
_SHOWN = frozenset(
    {
        *("instructions", "system", "system_prompt", "system_instruction", "previous_response_id"),
        *("response_format", "prediction", "builtin_tools", "tools", "tool_choice", "tool_search"),
    }
)
_HOLDERS = ("additional_params", "extra_body")
# How the request gets there, who pays for it, and what CrewAI works out from the model's name.
_NO_BEARING = re.compile(
    r"(_|is_|supports_|aws_).*|(.*_)?(url|key|token|secret|password|headers|timeout|client)"
    r"|model|llm_type|provider|api_base|endpoint|region_name|location|project|organization"
    r"|credential_scopes|client_params|default_query|max_retries|num_retries|custom_openai"
    r"|stream|stream_options|callbacks|interceptor|prefer_upload|completion_cost|metadata|user"
    r"|context_window_size|additional_drop_params"
)


def shown(llm: object) -> dict[str, Any]:
    return {name: value for name, value in _fields(llm) if name in _SHOWN}


def sampling(llm: object) -> dict[str, Any]:
    """Give the other settings. Any but a number may hold a secret, and is given as a digest."""
    found = {name: value for name, value in _fields(llm) if name not in _SHOWN}
    found["stop"] = sorted(getattr(llm, "stop_sequences", None) or found.get("stop") or ()) or None
    cls: type = type(llm)
    found["source"] = _own_source(cls) or None
    kept = {name: _kept(value) for name, value in sorted(found.items()) if value is not None}
    provider = models.provider_of(llm)
    return {"provider": provider, **kept} if provider else kept


def is_users(class_or_function: object) -> bool:
    package = str(getattr(class_or_function, "__module__", "")).partition(".")[0]
    return package not in ("crewai", "crewtrace", "pydantic", "abc", "typing", "builtins")


def keeps_history(llm: object) -> bool:
    """Tell whether the provider adds earlier turns, which are in no message, to each request."""
    return any(getattr(llm, name, None) is True for name in ("auto_chain", "auto_chain_reasoning"))


def _fields(llm: object) -> Iterator[tuple[str, Any]]:
    declared = getattr(type(llm), "model_fields", {})
    held = {**getattr(llm, "__dict__", {}), **(getattr(llm, "__pydantic_extra__", None) or {})}
    held.pop("tools", None)  # Gemini's class keeps those of its last call there
    for name, value in _flattened(held):
        default = getattr(declared.get(name), "default", None)
        is_default = type(value) is type(default) and value == default
        is_empty = value is None or (isinstance(value, list | dict) and not value)
        if not (is_default or is_empty or _NO_BEARING.fullmatch(name)):
            yield name, value


def _flattened(fields: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if name in _HOLDERS and isinstance(value, dict):
            yield from _flattened(value)
        else:
            yield str(name), value


def _kept(value: Any) -> Any:
    if isinstance(value, bool | int | float):
        return value
    if callable(getattr(value, "call", None)):  # an LLM inside another: its key must not count
        value = [models.model_of(value), dict(_fields(value))]
    return details.digest(details.as_text(details.plain(value)))


@lru_cache(maxsize=64)
def _own_source(cls: type) -> str:
    """Give the code of the user's own LLM class, which may add anything to a request."""
    sources = []
    for base in filter(is_users, cls.__mro__):
        with suppress(OSError, TypeError):
            sources.append(inspect.getsource(base))
    return "".join(sources)
