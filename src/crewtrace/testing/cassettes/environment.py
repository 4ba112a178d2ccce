"""Sets the variables under which CrewAI needs no key and calls nobody of its own accord."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_KEYED = "OPENAI ANTHROPIC GEMINI AZURE DEEPSEEK OPENROUTER CEREBRAS DASHSCOPE GROQ MISTRAL"
_QUIET = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}


@contextmanager
def offline_environment() -> Iterator[None]:
    with _defaults(_QUIET):
        import crewai  # noqa: F401 (it loads .env once, and a placeholder would keep a key out)

        # Some LLM classes refuse to be made without a key.
        with _defaults({f"{provider}_API_KEY": "replay" for provider in _KEYED.split()}):
            yield


@contextmanager
def _defaults(values: Mapping[str, str]) -> Iterator[None]:
    """Set the variables that are unset or empty, as CI leaves an absent secret, for a block."""
    before = {name: os.environ.get(name) for name in values if not os.environ.get(name)}
    os.environ.update({name: values[name] for name in before})
    try:
        yield
    finally:
        for name, value in before.items():
            if os.environ.get(name) != values[name]:
                continue
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
