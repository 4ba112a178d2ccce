"""Takes secrets out of text before it is written anywhere.

Nearly all text is clean, so a few substring searches decide whether the patterns run at all.
JSON is redacted value by value and stays valid. Redacting twice changes nothing.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import string
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar, cast

from crewtrace.errors import CrewtraceError

PATTERN_VARIABLE = "CREWTRACE_REDACT"
MARK = "[REDACTED]"
_MARKS = re.compile(r"(\[REDACTED(?::[0-9a-f]{8})?\])")
_SHORTEST_SECRET = 8
_MOST_REMEMBERED = 256
_PROCESS_KEY = os.urandom(16)

Mask = Callable[[str], str]
Function = TypeVar("Function", bound=Callable[..., Any])

# Every key shape holds a run of 20 of these characters.
_KEY_CHARACTERS = (string.ascii_letters + string.digits + "_-.").encode()
_AS_RUNS = bytes(ord("a") if byte in _KEY_CHARACTERS else ord(" ") for byte in range(256))
_KEY_SHAPES = (
    r"sk-(?=[\w-]{0,40}[A-Z0-9])"
    r"(?:[\w-]{0,40}[A-Za-z0-9]{16}|(?:proj|ant|or|lf|svcacct|admin|test|live)-[\w-]{10})[\w-]*"
    r"|(?:gsk_|xai-|pplx-|hf_|r8_|fw_|csk-|npm_|gh[pousr]_|[sr]k_(?:live|test)_)[A-Za-z0-9]{20,}"
    r"|(?:nvapi-|tvly-|pcsk_|lsv2_|github_pat_|glpat-|xox[abeprs]-|ya29\.)[\w-]{20,}"
    r"|AIza[\w-]{30,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b|ABSK[A-Za-z0-9+/=]{40,}"
    r"|eyJ[\w-]{8,500}\.eyJ[\w-]{8,}\.[\w-]*"
)
_KEY_STARTS = (
    r"sk-|gsk_|xai-|pplx-|hf_|r8_|fw_|npm_|gh[pousr]_|[sr]k_(?:live|test)_|nvapi-|tvly-|pcsk_|lsv2_"
    r"|github_pat_|glpat-|xox[abeprs]-|ya29\.|AIza|AKIA|ASIA|ABSK|eyJ"
)
_KEY_ANYWHERE = re.compile(_KEY_SHAPES, re.ASCII)
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_KEY = re.compile(rf"{_WORD_START}(?P<secret>{_KEY_SHAPES})", re.ASCII)
_AUTHORIZATION = re.compile(
    r"(?i:bearer) +(?P<secret>(?=[\w.~+/-]*\d|[\w.~+/-]{24})[\w.~+/-]{8,}=*)", re.ASCII
)
_URL_PASSWORD = re.compile(r"://[^\s/:@\"'\\]{0,200}:(?P<secret>[^\s/\"'\\]{1,400})@")
_PRIVATE_KEY = re.compile(
    r"(?P<secret>-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----"
    r".*?(?:-----END [A-Z ]{1,45}-----|\Z))",
    re.DOTALL,
)

# Whatever a field with one of these names holds is secret.
_SECRET_NAME = (
    r"(?:api|access|secret|private|account|subscription|signing|encryption)[_-]?key"
    r"|(?:api|access|auth|bearer|bot|refresh|session|security)[_-]?token"
    r"|secret|password|passwd|passphrase"
)
# These also name ordinary things, so the value must look like a credential too.
_DOUBTFUL_NAME = r"(?<![a-z_])(?:token|authorization|cookie)"
_NAME = rf"(?:(?P<certain>{_SECRET_NAME})|{_DOUBTFUL_NAME})"
_FIELD_NAME = re.compile(rf"{_NAME}\Z", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    rf"""{_NAME}\\*["']?[ \t]{{0,8}}(?P<sign>[:=])[ \t]{{0,8}}(?P<quote>\\{{0,7}}["'])?"""
    r"""(?P<secret>(?(quote)[^\n]{0,2000}?(?=(?<!\\)(?P=quote))"""
    r"""|(?:(?:basic|token) )?[^\s"'\\,;&<>(){}]+))""",
    re.IGNORECASE,
)
_NAME_ENDINGS = ("key", "token", "secret", "pass", "authorization", "cookie")
_NAME_HINTS = [
    (ending, re.compile(rf"""{ending}(?:word|wd|phrase)?\\*["']?\s*[:=]"""))
    for ending in _NAME_ENDINGS
]
_CREDENTIAL = re.compile(r"(?i:basic|token) \S{12,}\Z|(?=.*\d)(?=.*[A-Za-z])(?!0x)\S{16,}(?:;|\Z)")
_NO_VALUE = frozenset({"", "none", "null", "true", "false"})
_SECRET_VARIABLE = re.compile(
    rf"(?:(?P<certain>{_SECRET_NAME}|_pass)|(?:^|_)(?:key|token|pat))(?:_\d+)?\Z", re.IGNORECASE
)

# Replaced whole, never changed in place: other threads are reading them.
_literals: tuple[str, ...] = ()
_remembered: dict[str, None] = {}
_patterns: tuple[re.Pattern[str], ...] = ()
_configured = False
# The last messages that needed no change, less their closing bracket, and what was sought in them.
_clean_history: tuple[str, object] = ("", None)
_clearers: list[Callable[[], None]] = []


def cached_until_secrets_change(function: Function) -> Function:
    cached = lru_cache(maxsize=2048)(function)
    _clearers.append(cached.cache_clear)
    return cast(Function, cached)


def _forget() -> None:
    for clear in _clearers:
        clear()


def configure(patterns: Iterable[str | re.Pattern[str]] = ()) -> None:
    """Take the user's patterns, and read the environment's secrets and patterns afresh."""
    global _patterns, _configured
    for name in list(os.environ):
        if match := _secret_variable(name):
            value = os.environ.get(name, "")
            if match["certain"] or (_CREDENTIAL.match(value) and not value.startswith("/")):
                remember_secret(value)
    lines = [line.strip() for line in os.environ.get(PATTERN_VARIABLE, "").splitlines()]
    compiled = compile_patterns([*patterns, *filter(None, lines)])
    if compiled != _patterns:
        _patterns = compiled
        _forget()
    _configured = True


@lru_cache(maxsize=1024)
def _secret_variable(name: str) -> re.Match[str] | None:
    return _SECRET_VARIABLE.search(name)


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
    global _literals
    if not isinstance(value, str) or (value := value.strip()) in _remembered:
        return
    if len(value) < _SHORTEST_SECRET or value in MARK:
        return
    if value.isalpha() and value.islower() and len(value) < 16:  # a word
        return
    _remembered[value] = None
    for oldest in list(_remembered)[:-_MOST_REMEMBERED]:
        _remembered.pop(oldest, None)
    forms = {form for secret in list(_remembered) for form in (secret, json.dumps(secret)[1:-1])}
    _literals = tuple(sorted(forms, key=len, reverse=True))
    _forget()


def signs_of_a_secret(end_of_name: str) -> str | None:
    """An RE2 pattern for bytes, which is found in whatever redacting would change.

    `end_of_name` matches what follows a field's name. None when the user has set patterns,
    since RE2 may read those differently.
    """
    if not _configured:
        configure()
    names = f"(?:{'|'.join(_NAME_ENDINGS)})(?:word|wd|phrase)?"
    signs = [
        "PRIVATE KEY",
        r"://[^ /:@]*:[^ /]+@",
        rf"(?:{_KEY_STARTS})[\w+/=-]{{8}}",
        rf"""(?i:bearer |{names}\\*["']?[\t-\r\x1c- ]*(?:[:=]|{end_of_name}))""",
        *("".join(f"\\x{byte:02x}" for byte in os.fsencode(secret)) for secret in _literals),
    ]
    return None if _patterns else "|".join(signs)


def redact(text: str) -> str:
    if not _configured:
        configure()
    return _redact_short(text) if len(text) <= 80 else _redact(text, _plain_mark)


def redact_attribute(key: str, text: str) -> str:
    """Like `redact`, for a value whose name may show that all of it is secret."""
    role = _role(key)
    if role == "identifier":
        return text
    if role == "arguments":
        if not _configured:
            configure()
        return _redact(text, _telling_mark)
    return MARK if role == "credential" and _is_secret_field(key, text) else redact(text)


def redact_history(messages: str) -> str:
    """Like `redact`, for a JSON list that may be the one before it with more items added."""
    global _clean_history
    (earlier, sought_then), sought = _clean_history, (_literals, _patterns)
    unread = messages
    if sought == sought_then and messages.startswith(f"{earlier},"):
        unread = f"[{messages[len(earlier) + 1 :]}"
    if redact(unread) != unread:
        return redact(messages)
    _clean_history = messages[:-1], sought
    return messages


@lru_cache(maxsize=4096)
def _role(key: str) -> str:
    if key in ("crewtrace.run.id", "crewtrace.kind", "vcs.ref.head.revision"):
        return "identifier"
    if key.endswith(("arguments", "tool.parameters", "input.value", "entity.input")):
        return "arguments"
    return "credential" if _FIELD_NAME.search(key) else "text"


@cached_until_secrets_change
def _redact_short(text: str) -> str:
    return _redact(text, _plain_mark)


def _plain_mark(_secret: str) -> str:
    return MARK


def _telling_mark(secret: str) -> str:
    """Keeps calls that differ only in a secret different, for the rules that find loops."""
    # A short secret could be guessed from a plain digest, so its key dies with this process.
    key = _PROCESS_KEY if len(secret) < 24 else b""
    digest = hashlib.blake2s(secret.encode(errors="replace"), key=key, digest_size=4)
    return f"[REDACTED:{digest.hexdigest()}]"


def _redact(text: str, mask: Mask) -> str:
    suspects = _patterns_worth_running(text)
    if not suspects and not _patterns and not any(map(text.__contains__, _literals)):
        return text
    if text.lstrip()[:1] in ("{", "[", '"'):
        with suppress(ValueError, RecursionError):
            parsed = json.loads(text)
            clean = _redact_json(parsed, mask)
            return text if clean == parsed else json.dumps(clean, ensure_ascii=text.isascii())
    for secret in _literals:
        if secret in text:
            text = text.replace(secret, mask(secret))
    for pattern in suspects:
        text = pattern.sub(lambda match: _masked(match, mask), text)
    for pattern in _patterns:
        pieces = _MARKS.split(text)
        pieces[::2] = [pattern.sub(lambda m: m[0] and mask(m[0]), piece) for piece in pieces[::2]]
        text = "".join(pieces)
    return text


def _patterns_worth_running(text: str) -> list[re.Pattern[str]]:
    found = []
    raw = text.encode("ascii", "replace")  # one byte a character, so positions agree
    if "PRIVATE KEY" in text:
        found.append(_PRIVATE_KEY)
    if "@" in text and _URL_PASSWORD.search(text):
        found.append(_URL_PASSWORD)
    runs, end = raw.translate(_AS_RUNS) + b" ", 0
    while (start := runs.find(b"a" * 20, end)) >= 0:
        end = runs.find(b" ", start)
        if _KEY_ANYWHERE.search(text, start, end) or "ABSK" in text[start:end]:
            found.append(_KEY)
            break
    lower = raw.lower().decode()
    if "bearer " in lower:
        found.append(_AUTHORIZATION)
    if ":" in text or "=" in text:
        for ending, hint in _NAME_HINTS:
            if ending in lower and hint.search(lower):
                found.append(_ASSIGNMENT)
                break
    return found


def _masked(match: re.Match[str], mask: Mask) -> str:
    secret = match["secret"]
    if secret.startswith("[REDACTED") or secret.lower() in _NO_VALUE:
        return match[0]
    if match.re is _ASSIGNMENT:
        # "password: required" is prose, and "password: hunter2" is not.
        is_prose = match["sign"] == ":" and not match["quote"] and secret.strip(".*[]").isalpha()
        if is_prose or not (match["certain"] or _CREDENTIAL.match(secret)):
            return match[0]
    start, end = (position - match.start() for position in match.span("secret"))
    return match[0][:start] + mask(secret) + match[0][end:]


def _is_secret_field(name: str, value: str) -> bool:
    match = _FIELD_NAME.search(name)
    if match is None or value.lower() in _NO_VALUE or _MARKS.fullmatch(value):
        return False
    return bool(match["certain"] or _CREDENTIAL.match(value))


def _redact_json(value: Any, mask: Mask, name: str = "") -> Any:
    if isinstance(value, dict):
        return {_redact(key, mask): _redact_json(item, mask, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_json(item, mask, name) for item in value]
    if value is None or isinstance(value, bool):
        return value
    text = str(value)
    clean = mask(text) if _is_secret_field(name, text) else _redact(text, mask)
    return value if clean == text else clean
