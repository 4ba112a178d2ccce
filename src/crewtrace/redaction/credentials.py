"""Tests whether a value looks like a credential, whatever it is called."""

from __future__ import annotations

import re

from crewtrace.redaction.marks import MARKS

_LONG_AND_MIXED = re.compile(
    r"(?i:basic|token) \S{12,}\Z|(?=.*\d)(?=.*[A-Za-z])(?!0x)\S{16,}(?:;|\Z)"
)
_PLACEHOLDER = re.compile(
    r"\$[{(]|\$(?:[A-Z_][A-Z0-9_]*|[a-z_]+|env:\w+)\Z|\$?\Z|%\(|%\w+%\Z|%s\Z|\{\{|\{[\w.]*\}\Z"
    r"|<[^<>]*>\Z|<[a-zA-Z_-]*\Z|[*xX.•…_-]+\Z"
    r"|[\w-]{1,8}\.\.\.\Z|(?i:your)[ _-]|[A-Z]+(?:_[A-Z]+)+\Z"
    r"|(?:os|self|cls|env|process|settings|config|args|request)\.|[a-z_.]+\[(?:[a-z_.]*\])?\Z"
)
_LOCATION = re.compile(
    r"(?:\.{1,2}|~)/|/[a-z._-]+(?:/|\Z)|/(?:Users|Volumes)/|[A-Za-z]:(?:[\\/]|\Z)|arn:"
    r"|[a-z][a-z0-9+]*://|.*\.(?:json|ya?ml|txt|pem|key|crt|p12|pdf|png|jpe?g|csv|md|py|html)\Z"
    r"|[\w.+-]+@[\w.-]+\.[a-z]{2,}\Z|\d{4}-\d\d-\d\d"
)
_SWITCH = re.compile(r"[a-z](?=[A-Z0-9])|[A-Z](?=[0-9])|[0-9](?=[A-Za-z])")
_UNBROKEN = re.compile(r"[A-Za-z0-9]{16,}")
_PRINTABLE = re.compile(r"(?!0x)[!-~]+")
_PASSWORD = re.compile(r"(?![Tt]est[_A-Zs/]|\d+-?[a-z]+\Z)(?=.*[a-z])\S{6,}")
_NOT_A_WORD = re.compile(r"[A-Za-z]\d|\d[A-Za-z]|[!@#$%^&*+=?~]")
# What is written in a password's place by schemas, help, status lines and sentences.
_WORDS = re.compile(
    r"(?i:none|null|nil|true|false|yes|no|on|off|ok|n/a|str|string|secretstr|bytes|bool|boolean"
    r"|int|integer|number|text|any|object|optional|required|missing|empty|blank|unset|set|not"
    r"|hidden|masked|redacted|undefined|unknown|default|(?:in)?valid|(?:in)?correct|wrong|weak"
    r"|strong|expired|reset|(?:un)?changed|updated|enabled|disabled|accepted|rejected|denied"
    r"|pass(?:ed)?|fail(?:ed)?|pending|error|stdin|prompt|value|password|passwd|pwd|pw|token|secret"
    r"|flags?|options?|arguments?|parameters?|switch|is|was|to|and|or|for|with|when|if|in|as|at"
    r"|the|a|an|of|will|can|must|may|should|takes|sets|requires|instead|here|by|from|that|which|but)[.:!?]?"
)


def is_placeholder(value: str) -> bool:
    """Tell whether it only stands for a secret, as `${TOKEN}`, `<password>` and `****` do."""
    return bool(_PLACEHOLDER.match(value))


def is_location(value: str) -> bool:
    """Tell whether it is a path, a file's name, an address or a date."""
    return bool(_LOCATION.match(value))


def is_filler(value: str) -> bool:
    """Tell whether it is a placeholder, or a word such as "required" that is no password."""
    return bool(_WORDS.fullmatch(value)) or is_placeholder(value)


def is_long_and_mixed(value: str) -> bool:
    return bool(_LONG_AND_MIXED.match(value))


def is_random(value: str, shortest: int = 16) -> bool:
    """Tell whether it looks generated, unlike words and numbers that a person has joined."""
    if not _is_opaque(value, shortest):
        return False
    switches = len(_SWITCH.findall(value))
    if not _has_digit(value):
        return switches >= max(3, len(value) / 5)
    return switches >= max(4, len(value) / 6) or any(
        _has_digit(run) and not run.isdigit() for run in _UNBROKEN.findall(value)
    )


def is_token(value: str) -> bool:
    """Tell whether it could be a token: it is random, or too long and odd to be a word."""
    if not _is_opaque(value, 8):
        return False
    if value.isdigit() or (value.isalpha() and (value.islower() or value.isupper())):
        return len(value) >= 20
    is_mixed = _has_digit(value) and any(map(str.isalpha, value))
    return (is_mixed and len(value) >= 12) or is_random(value, 8) or bool(MARKS.search(value))


def is_password(value: str) -> bool:
    """Tell whether it is spelt like a password, unlike a word, a quantity or an id (BP-1042)."""
    is_odd = _PASSWORD.fullmatch(value) and _NOT_A_WORD.search(value.rstrip("?"))
    return is_random(value, 12) or bool(is_odd and not (is_filler(value) or is_location(value)))


def is_short_token(value: str) -> bool:
    """Tell whether it is spelt like a password with a digit, unlike a word such as `summer2024`."""
    is_numbered_word = re.fullmatch(r"[a-z_-]+\d+", value)
    is_mixed = _is_opaque(value, 8) and _has_digit(value)
    return is_mixed and not is_numbered_word and is_password(value)


def _is_opaque(value: str, shortest: int) -> bool:
    is_fit = len(value) >= shortest and _PRINTABLE.fullmatch(value)
    return bool(is_fit) and not (is_placeholder(value) or is_location(value))


def _has_digit(value: str) -> bool:
    return any(map(str.isdigit, value))
