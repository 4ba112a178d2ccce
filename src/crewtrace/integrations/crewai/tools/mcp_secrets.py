"""Teaches redaction the spellings that an MCP server's secrets take in its tools' names.

CrewAI builds each name from the server's command or address. It changes the letter case and the
punctuation and may cut the name short, after which no finder would know the secret.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable

from crewai.utilities.string_utils import sanitize_tool_name

from crewtrace.redaction import known, remember_secret, secrets_in
from crewtrace.redaction.marks import MARKS


def remember_respelt(name: str, prefix: str, source: str) -> None:
    """Have a tool's name redacted where its prefix, made from a command or URL, has a secret."""
    secrets = [part for secret in secrets_in(source) for part in MARKS.split(secret)[::2]]
    _remember(name, _underscored(prefix), map(_underscored, secrets))  # as CrewAI's errors quote it
    offered = sanitize_tool_name(name)
    unhashed = offered if offered == _sanitized(name) else offered.rpartition("_")[0]
    _remember(unhashed, _sanitized(prefix), (_sanitized(secret).strip("_") for secret in secrets))


def _remember(shown: str, prefix: str, secrets: Iterable[str]) -> None:
    """Find the secrets in the prefix, and remember what `shown` has in the same places."""
    for secret in filter(None, secrets):
        for found in re.finditer(rf"{re.escape(secret)}(?![^\W_])", prefix):
            start, end = found.span()
            if start < len(shown):
                # A short piece could be any word, so it goes with the words before it.
                while start and not known.is_distinctive(shown[start:end]):
                    start = shown.rfind("_", 0, start - 1) + 1
                remember_secret(shown[start:end])


def _underscored(text: str) -> str:
    return re.sub(r"[./ ]", "_", text)


def _sanitized(text: str) -> str:
    return sanitize_tool_name(text, sys.maxsize)
