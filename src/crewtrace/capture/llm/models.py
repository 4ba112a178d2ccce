"""Which model an LLM object stands for, and the keys that it holds."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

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
_SECRET_FIELDS = ("api_key", "aws_access_key_id", "aws_secret_access_key", "aws_session_token")


def model_of(llm: object) -> str | None:
    model = llm if isinstance(llm, str) else getattr(llm, "model", None)
    return model if isinstance(model, str) else None


def provider_of(llm: Any) -> str | None:
    """None when only CrewAI's default says "openai"."""
    provider = getattr(llm, "provider", None)
    if isinstance(llm, str) or getattr(llm, "is_litellm", False):
        prefix, slash, _ = (model_of(llm) or "").partition("/")
        provider = prefix if slash else None
    elif provider == "openai":
        provider = provider if _extends_a_native_class(llm.__class__) else None
    elif getattr(llm, "use_vertexai", False):
        provider = "vertex_ai"
    return _CONVENTIONAL_NAMES.get(provider, provider) if isinstance(provider, str) else None


def is_native(class_or_function: object) -> bool:
    return str(getattr(class_or_function, "__module__", "")).startswith("crewai.llms.providers.")


@lru_cache(maxsize=64)
def _extends_a_native_class(cls: type) -> bool:
    return any(map(is_native, cls.__mro__))


def remember_keys(llm: object) -> None:
    fields = getattr(llm, "__dict__", {})  # a miss through pydantic's __getattr__ is slow
    for name in _SECRET_FIELDS:
        if key := fields.get(name):
            remember_secret(key.get_secret_value() if hasattr(key, "get_secret_value") else key)
