"""Replaces secrets in text with `[REDACTED]` marks."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterable

MARK = "[REDACTED]"
MARKS = re.compile(r"(\[REDACTED(?::[0-9a-f]{8})?\])")
_SHORTEST_UNGUESSABLE = 24
_PROCESS_KEY = os.urandom(16)

Mask = Callable[[str], str]  # from a secret to its mark
TextSpan = tuple[int, int]


def plain_mark(_secret: str) -> str:
    return MARK


def distinct_mark(secret: str) -> str:
    """Give a mark that differs by secret, so that rules do not take different calls for a loop."""
    # A short secret could be guessed from a plain digest, so its key dies with this process.
    return _digested(secret, _PROCESS_KEY if len(secret) < _SHORTEST_UNGUESSABLE else b"")


def stable_mark(secret: str) -> str:
    """Give the same mark in every process, with a digest only if the secret cannot be guessed."""
    is_phrase = " " in secret or not any(map(str.isdigit, secret))
    is_guessable = len(secret) < _SHORTEST_UNGUESSABLE or is_phrase
    return MARK if is_guessable and not secret.startswith("-----BEGIN") else _digested(secret, b"")


def _digested(secret: str, key: bytes) -> str:
    digest = hashlib.blake2s(secret.encode(errors="replace"), key=key, digest_size=4)
    return f"[REDACTED:{digest.hexdigest()}]"


def is_masked(text: str) -> bool:
    """Tell whether the text is marks, with at most punctuation around them."""
    return "[REDACTED" in text and not any(map(str.isalnum, MARKS.sub("", text)))


def masked(text: str, spans: Iterable[TextSpan], mask: Mask) -> str:
    """Replace each span with a mark. Spans that overlap share one."""
    merged: list[list[int]] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1][1] = max(end, merged[-1][1])
        elif start < end:
            merged.append([start, end])
    pieces: list[str] = []
    done = 0
    for start, end in merged:
        if not is_masked(secret := text[start:end]):
            pieces += text[done:start], mask(secret)
            done = end
    return "".join([*pieces, text[done:]])
