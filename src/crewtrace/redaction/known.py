"""Finds the secrets in environment variables, and lists the ways a known secret may be spelt."""

from __future__ import annotations

import json
import re
import string
from collections.abc import Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote

from crewtrace.redaction import credentials, names, urls
from crewtrace.redaction.marks import MARK
from crewtrace.redaction.names import Kind

_SHORTEST = 8
_VARIABLE = re.compile(
    rf"(?:(?P<certain>{names.CERTAIN}|_pass)|(?:^|_)(?:key|token|pat))(?:_\d+)?\Z", re.IGNORECASE
)
_WEBHOOK_VARIABLE = re.compile(r"webhook|(?:^|_)hook(?:_|$)", re.IGNORECASE)
_URL = re.compile(r"https?://([^\s./]*)[^\s/]*(\S*)")


def in_variables(variables: Mapping[str, str]) -> Iterator[str]:
    for name in filter(_may_hold_secret, list(variables)):
        value = variables.get(name, "").strip()
        if _WEBHOOK_VARIABLE.search(name) and (url := _URL.fullmatch(value)):
            # Its random parts, since a client's error may give the path with no host.
            parts = urls.random_parts(f"{url[1]}{url[2]}")
            yield from parts or ([value] if len(url[2]) > 2 * _SHORTEST else [])
        if _is_secret_variable(name, value):
            yield value


@lru_cache(maxsize=1024)
def _may_hold_secret(name: str) -> bool:
    is_telling = _VARIABLE.search(name) or _WEBHOOK_VARIABLE.search(name) or names.kind_of(name)
    return bool(is_telling) and name != "PWD"


def _is_secret_variable(name: str, value: str) -> bool:
    match = _VARIABLE.search(name)
    if match and (match["certain"] or (credentials.is_long_and_mixed(value) and value[0] != "/")):
        return True
    kind = names.kind_of(name)
    return kind not in (None, Kind.WEBHOOK) and names.secret_start(kind, value) == 0


def is_distinctive(secret: str) -> bool:
    """Tell whether the same text elsewhere is the secret, and no word or placeholder."""
    is_word = secret.isalpha() and secret.islower() and len(secret) < 16
    return len(secret) >= _SHORTEST and secret not in MARK and not is_word


def spellings(secret: str) -> set[str]:
    """Give the forms of a secret that `escapes` does not decode."""
    found = {secret, repr(secret)[1:-1]}
    for _ in range(3):  # JSON in JSON
        found |= {json.dumps(each, ensure_ascii=a)[1:-1] for each in found for a in (True, False)}
    if "%" in secret:  # which decoding would take for an escape
        found |= {each.replace("/", "\\/") for each in found}
    quoted = quote(secret, safe=string.punctuation + " ", errors="replace")
    for each in (quoted, re.sub("%[0-9A-F]{2}", lambda escape: escape[0].lower(), quoted)):
        found |= {each, each.replace(" ", "+")}
    return found
