"""An LLM's copy on another model keeps its key and server only where they belong."""

import pytest
from crewai import LLM

from crewtrace.integrations.crewai import definition
from crewtrace.integrations.crewai.llm_copies import with_settings

SERVER = "http://127.0.0.1:9/v1"  # never called


@pytest.mark.parametrize(
    ("declared", "server", "asked", "model", "is_kept"),
    [
        ("gpt-4o", None, "gpt-4o-mini", "gpt-4o-mini", True),
        ("gpt-4o", SERVER, "org/small", "org/small", True),
        ("gpt-4o", SERVER, "anthropic/claude-haiku-4-5", "claude-haiku-4-5", False),
        ("groq/large", None, "groq/small", "groq/small", True),
        ("groq/large", SERVER, "small", "groq/small", True),
        ("groq/large", None, "gpt-4o", "gpt-4o", False),
    ],
)
def test_a_key_and_a_server_stay_with_their_provider(
    monkeypatch, declared, server, asked, model, is_kept
):
    monkeypatch.setenv("OPENAI_API_KEY", "other")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "other")
    llm = LLM(model=declared, base_url=server, api_key="own", temperature=0.2)

    other = with_settings(llm, {"model": asked})
    assert (other.model, other.temperature, llm.model) == (model, 0.2, declared)
    assert (other.api_key == "own", other.base_url) == (is_kept, server if is_kept else None)

    stored = definition._model(llm)
    back = with_settings(other, {key: stored[key] for key in ("model", "provider")})
    assert back.model == declared
