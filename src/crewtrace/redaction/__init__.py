"""Takes secrets out of text before it is written anywhere.

Nearly all text is clean, so a few quick searches decide whether the finders run at all.
JSON is redacted value by value and stays valid. Redacting twice changes nothing.
This is imported into the crew's process before CrewAI, so it uses only the standard library.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from crewtrace.errors import CrewtraceError
from crewtrace.redaction import commands, escapes, keys, known, names, urls
from crewtrace.redaction.marks import MARK as MARK
from crewtrace.redaction.marks import Mask, distinct_mark, plain_mark, stable_mark
from crewtrace.redaction.scrubber import Scrubber

PATTERN_VARIABLE = "CREWTRACE_REDACT"
_MOST_REMEMBERED = 256


# Replaced whole, never changed in place: other threads are reading them.
_literals: tuple[str, ...] = ()
_remembered: dict[str, set[str]] = {}  # each secret, with its spellings
_patterns: tuple[re.Pattern[str], ...] = ()
_configured = False


def configure(patterns: Iterable[str | re.Pattern[str]] = ()) -> None:
    """Take the user's patterns, and read the environment's secrets and patterns afresh."""
    global _patterns, _configured
    for secret in known.in_variables(os.environ):
        remember_secret(secret)
    lines = [line.strip() for line in os.environ.get(PATTERN_VARIABLE, "").splitlines()]
    compiled = compile_patterns([*patterns, *filter(None, lines)])
    if compiled != _patterns:
        _patterns = compiled
        _redact_short.cache_clear()
    _configured = True


def compile_patterns(patterns: Iterable[str | re.Pattern[str]]) -> tuple[re.Pattern[str], ...]:
    try:
        return tuple(re.compile(pattern) for pattern in patterns)
    except re.error as error:
        raise CrewtraceError(
            f"the redaction pattern {error.pattern!r} is not a regular expression: {error}. "
            f"Correct it in {PATTERN_VARIABLE} or instrument(redact=...)."
        ) from None


def remember_secret(value: object) -> None:
    """Redact this exact text from now on. Placeholders such as "none" or "ollama" are ignored."""
    if not isinstance(value, str) or (value := value.strip()) in _remembered:
        return
    if not known.is_distinctive(value):
        return
    _remembered[value] = known.spellings(value)
    for oldest in list(_remembered)[:-_MOST_REMEMBERED]:
        _remembered.pop(oldest, None)
    _gather_literals()


@contextmanager
def remembering(secrets: Iterable[str]) -> Iterator[None]:
    """Redact these exact texts until the block ends."""
    added = {secret.strip() for secret in secrets} - _remembered.keys()
    for secret in added:
        remember_secret(secret)
    try:
        yield
    finally:
        for secret in added:
            _remembered.pop(secret, None)
        if added:
            _gather_literals()


def _gather_literals() -> None:
    global _literals
    _literals = tuple({form for forms in list(_remembered.values()) for form in forms})
    _redact_short.cache_clear()


def prefilter_pattern(end_of_name: str) -> str | None:
    """Give an RE2 pattern for bytes, which is found in whatever redacting would change.

    `end_of_name` matches what follows a field's name. None when the user has set patterns,
    since RE2 may read those differently.
    """
    if not _configured:
        configure()
    signs = [
        *(module.PREFILTER for module in (keys, urls, commands, escapes)),
        names.prefilter(end_of_name),
        *("".join(f"\\x{byte:02x}" for byte in os.fsencode(secret)) for secret in _literals),
    ]
    return None if _patterns else "|".join(signs)


def redact(text: str) -> str:
    return _redact_short(text) if len(text) <= 80 else _scrubber(plain_mark).clean(text)


def redact_attribute(key: str, text: str) -> str:
    """Redact an attribute's value, whose name may show that all of it is secret."""
    role = _role(key)
    if role == "text":
        return redact(text)
    if role == "arguments":
        return _scrubber(distinct_mark).clean(text)
    if role == "case":
        return redact_case(text)
    if role == "person":
        return redact_id(text)
    return text if role == "identifier" else _scrubber(plain_mark).field(key, text)


def redact_case(name: str) -> str:
    """Redact a case's name. A long secret leaves a digest that never changes."""
    return _scrubber(stable_mark).clean(name)


def redact_id(text: str) -> str:
    """Redact a user's or session's id, and keep it apart from every other by a digest."""
    if (clean := redact_case(text)) == text:
        return text
    return f"{clean}#{hashlib.blake2s(text.encode(errors='replace'), digest_size=8).hexdigest()}"


def secrets_in(text: str) -> list[str]:
    """Give the parts of the text that redacting would replace."""
    found: list[str] = []

    def note(secret: str) -> str:
        found.append(secret)
        return MARK

    _scrubber(note).clean(text)
    return found


_IDENTIFIERS = (
    *("crewtrace.run.id", "crewtrace.run.first_id", "crewtrace.score.run_id"),
    *("crewtrace.kind", "vcs.ref.head.revision"),
)
_ARGUMENTS = ("arguments", "tool.parameters", "input.value", "entity.input", "observation.input")
_PEOPLE = ("user.id", "session.id", "gen_ai.conversation.id")


@lru_cache(maxsize=4096)
def _role(key: str) -> str:
    if key in _IDENTIFIERS:
        return "identifier"
    if key in _PEOPLE:
        return "person"
    if key == "crewtrace.case":
        return "case"
    if key.endswith(_ARGUMENTS):
        return "arguments"
    return "credential" if names.kind_of(key) else "text"


@lru_cache(maxsize=2048)  # cleared whenever the secrets change
def _redact_short(text: str) -> str:
    return _scrubber(plain_mark).clean(text)


def _scrubber(mask: Mask) -> Scrubber:
    if not _configured:
        configure()
    return Scrubber(_literals, _patterns, mask)
