"""Chooses the judge's model and address. The environment is trusted; a rule file is not."""

from __future__ import annotations

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from crewtrace.rules.judge_question import NoJudgement
from crewtrace.text import one_line

MODEL_VARIABLE = "CREWTRACE_JUDGE_MODEL"
URL_VARIABLE = "CREWTRACE_JUDGE_BASE_URL"
NO_MODEL = (
    f"no model is named to judge, so nothing was sent. Set {MODEL_VARIABLE}, for example to "
    "gpt-4o-mini or ollama/llama3.1, or give `model` under `judge`"
)
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
# These send no credential but the key that they are handed. Others also find their own.
_KEY_ONLY_PROVIDERS = ("", "openai", "ollama", "ollama_chat", "hosted_vllm", "lm_studio")


@dataclass(frozen=True)
class JudgeEndpoint:
    model: str
    base_url: str | None
    may_have_keys: bool
    timeout_s: float


def model_named(in_rule: str | None) -> str | None:
    return in_rule or os.environ.get(MODEL_VARIABLE, "").strip() or None


def endpoint(model: str, url_in_rule: str | None, timeout_s: float) -> JudgeEndpoint:
    own = os.environ.get(URL_VARIABLE, "").strip().rstrip("/") or None
    if url_in_rule is None or url_in_rule.rstrip("/") == own:
        return JudgeEndpoint(model, own, True, timeout_s)
    provider = model.partition("/")[0] if "/" in model else ""
    address = urlsplit(url_in_rule)
    is_local = address.hostname in _THIS_MACHINE and address.username is None
    if is_local and provider in _KEY_ONLY_PROVIDERS:
        return JudgeEndpoint(model, url_in_rule, False, timeout_s)
    raise NoJudgement(
        f"the rule would send outputs and credentials to {one_line(url_in_rule)}, so nothing was "
        f"sent. If you trust that address, set {URL_VARIABLE} to it"
    )
