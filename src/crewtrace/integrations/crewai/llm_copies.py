"""Copies an LLM with another model or other settings. Agents may share the original."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from crewai import LLM
from crewai.llm import SUPPORTED_NATIVE_PROVIDERS
from crewai.utilities import llm_utils

from crewtrace.integrations.crewai.definition import MODEL_SETTINGS
from crewtrace.integrations.llm_clients.models import is_native

_ADDRESSES = ("base_url", "api_base", "endpoint")
_CAN_BUILD_ALIKE = hasattr(llm_utils, "create_llm_like")  # older versions of CrewAI cannot


def with_settings(llm: Any, settings: Mapping[str, Any]) -> Any:
    llm, rest = llm_utils.create_llm(llm), dict(settings)
    # Only its author knows how a class of the user's is built. It gets the name as it is.
    if "model" in rest and (type(llm) is LLM or is_native(type(llm))):
        llm = _on_model(llm, rest.pop("model"), rest.get("provider"))
    else:
        llm = copy.copy(llm)
    for name, value in rest.items():
        if name != "provider":
            setattr(llm, name, value)
    return llm


def _on_model(llm: Any, model: str, provider: str | None) -> Any:
    """Build the model with the LLM's settings, and on the same provider with its key and server."""
    prefix, slash, bare = model.partition("/")
    has_address = any(map(vars(llm).get, _ADDRESSES))
    if not _CAN_BUILD_ALIKE and slash and (type(llm) is LLM or not has_address):
        provider = None  # older versions say "openai" of every LiteLLM model
    if provider is None and slash and prefix in (*SUPPORTED_NATIVE_PROVIDERS, _provider(llm)):
        provider, model = prefix, bare
    elif provider is None and has_address:
        provider = _provider(llm)  # or CrewAI would guess one from the name, and send prompts there
    # A LiteLLM name has its provider in it.
    named = f"{provider}/{model.removeprefix(f'{provider}/')}" if provider else model
    if not _CAN_BUILD_ALIKE:
        return _built_by_hand(llm, named, provider)
    try:
        return llm_utils.create_llm_like(named, llm)
    except ImportError:  # of LiteLLM, to which CrewAI passes a name that OpenAI does not use
        if provider != "openai":
            raise
        return llm_utils.create_llm_like(model, llm)


def _provider(llm: Any) -> str:
    prefix, slash, _ = llm.model.partition("/")
    return str(prefix if slash and type(llm) is LLM else llm.provider)


def _built_by_hand(llm: Any, named: str, provider: str | None) -> Any:
    prefix, slash, bare = named.partition("/")
    is_same = _provider(llm) == (prefix if slash else LLM._infer_provider_from_model(named))
    if is_same and type(llm) is LLM:
        llm = copy.copy(llm)
        llm.model = named
        return llm
    kept = [*MODEL_SETTINGS, "timeout", *(("api_key", "api_version", *_ADDRESSES) * is_same)]
    settings = {name: own for name in kept if (own := vars(llm).get(name)) is not None}
    is_direct = provider in SUPPORTED_NATIVE_PROVIDERS
    route = {"model": bare, "provider": provider} if is_direct else {"model": named}
    return LLM(**settings | route)
