"""Finds secrets by their own shape: providers' keys, bearer tokens and private keys."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator

from crewtrace.redaction.marks import TextSpan

# Every key shape holds a run of 20 of these characters.
_CHARACTERS = (string.ascii_letters + string.digits + "_-.").encode()
_AS_RUNS = bytes(ord("a") if byte in _CHARACTERS else ord(" ") for byte in range(256))
_SHAPES = (
    r"sk-(?=[\w-]{0,40}[A-Z0-9])"
    r"(?:[\w-]{0,40}[A-Za-z0-9]{16}|(?:proj|ant|or|lf|svcacct|admin|test|live)-[\w-]{10})[\w-]*"
    r"|(?:gsk_|xai-|pplx-|hf_|r8_|fw_|csk-|npm_|gh[pousr]_|[sr]k_(?:live|test)_)[A-Za-z0-9]{20,}"
    r"|(?:nvapi-|tvly-|pcsk_|lsv2_|github_pat_|glpat-|xox[abeprs]-|ya29\.)[\w-]{20,}"
    r"|AIza[\w-]{30,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b|ABSK[A-Za-z0-9+/=]{40,}"
    r"|eyJ[\w-]{8,500}\.eyJ[\w-]{8,}\.[\w-]*"
)
_STARTS = (
    r"sk-|gsk_|xai-|pplx-|hf_|r8_|fw_|npm_|gh[pousr]_|[sr]k_(?:live|test)_|nvapi-|tvly-|pcsk_|lsv2_"
    r"|github_pat_|glpat-|xox[abeprs]-|ya29\.|AIza|AKIA|ASIA|ABSK|eyJ"
)
PREFILTER = rf"PRIVATE KEY|(?:{_STARTS})[\w+/=-]{{8}}|(?i:bearer )"

_ANYWHERE = re.compile(_SHAPES, re.ASCII)
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_KEY = re.compile(rf"{_WORD_START}(?:{_SHAPES})", re.ASCII)
_BEARER = re.compile(r"(?i:bearer) +((?=[\w.~+/-]*\d|[\w.~+/-]{24})[\w.~+/-]{8,}=*)", re.ASCII)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----.*?(?:-----END [A-Z ]{1,45}-----|\Z)",
    re.DOTALL,
)


def may_hold_key(text: str, lower: bytes) -> bool:
    runs, end = lower.translate(_AS_RUNS) + b" ", 0
    while (start := runs.find(b"a" * 20, end)) >= 0:
        end = runs.find(b" ", start)
        if _ANYWHERE.search(text, start, end) or "ABSK" in text[start:end]:
            return True
    return False


def provider_keys(text: str) -> Iterator[TextSpan]:
    return (match.span() for match in _KEY.finditer(text))


def bearer_tokens(text: str) -> Iterator[TextSpan]:
    return (match.span(1) for match in _BEARER.finditer(text))


def private_keys(text: str) -> Iterator[TextSpan]:
    return (match.span() for match in _PRIVATE_KEY.finditer(text))
