"""Reads which model an LLM object stands for, and the keys that it holds."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from crewtrace.redaction import remember_secret

_CONVENTIONAL_NAMES = {
    "azure": "azure.ai.inference",
    "azure_ai": "azure.ai.inference",
    "azure_openai": "azure.ai.openai",
    "aws": "aws.bedrock",
    "bedrock": "aws.bedrock",
    "claude": "anthropic",
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
    "vertex_ai": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_ADDRESSES = (
    (re.compile(r"//api\.openai\.com/"), "openai"),
    (re.compile(r"//openrouter\.ai/"), "openrouter"),
    (re.compile(r"/openai/deployments/|\.openai\.azure\.com/"), "azure.ai.openai"),
    (re.compile(r"/model/[^/]+/(converse|invoke)"), "aws.bedrock"),
    (re.compile(r":11434/|/api/embed(dings)?$"), "ollama"),
)
_MODEL_IN_PATH = re.compile(r"(?:^|/)models/([^/:]+):|/(?:model|deployments)/([^/]+)/")
_SECRET_FIELDS = ("api_key", "aws_access_key_id", "aws_secret_access_key", "aws_session_token")


def model_of(llm: object) -> str | None:
    model = llm if isinstance(llm, str) else getattr(llm, "model", None)
    return model if isinstance(model, str) else None


def provider_of(llm: Any) -> str | None:
    """Name an LLM's provider, or return None when only CrewAI's default says "openai"."""
    provider = getattr(llm, "provider", None)
    if isinstance(llm, str) or getattr(llm, "is_litellm", False):
        prefix, slash, _ = (model_of(llm) or "").partition("/")
        provider = prefix if slash else None
    elif provider == "openai":
        provider = _native_provider(llm.__class__)  # only `LLM(...)` sets the field
    if getattr(llm, "use_vertexai", False):
        provider = "vertex_ai"
    return _CONVENTIONAL_NAMES.get(provider, provider) if isinstance(provider, str) else None


def provider_at(url: str) -> str | None:
    """Name the provider whose host or path this is, for a request that no LLM class makes."""
    return next((provider for mark, provider in _ADDRESSES if mark.search(url)), None)


def model_at(url: str) -> str | None:
    """Return the model that a URL names, as Google's, Bedrock's and Azure's do."""
    found = _MODEL_IN_PATH.search(url)
    return unquote(found[1] or found[2]) if found else None


def is_native(class_or_function: object) -> bool:
    return str(getattr(class_or_function, "__module__", "")).startswith("crewai.llms.providers.")


@lru_cache(maxsize=64)
def _native_provider(cls: type) -> str | None:
    """Name the package of `crewai.llms.providers` that the class comes from."""
    package = next((base.__module__.split(".")[3] for base in cls.__mro__ if is_native(base)), None)
    return "openai" if package == "openai_compatible" else package


def remember_keys(llm: object) -> None:
    fields = getattr(llm, "__dict__", {})  # a miss through pydantic's __getattr__ is slow
    for name in _SECRET_FIELDS:
        if key := fields.get(name):
            remember_secret(key.get_secret_value() if hasattr(key, "get_secret_value") else key)
