"""Recognises sensitive names, and which values are secret under each kind of name."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from crewtrace.redaction import credentials, urls
from crewtrace.redaction.marks import MARKS, is_masked


class Kind(Enum):
    CERTAIN = auto()  # api_key: any value
    PASSWORD = auto()  # DB_PASS: any value but a placeholder
    MAYBE_PASSWORD = auto()  # acme_pass: a value that is spelt as passwords are
    TOKEN = auto()  # notion_token: a value that is no word or number
    BARE_TOKEN = auto()  # token: a long one
    KEY = auto()  # STRIPE_KEY: a random one
    MAYBE_KEY = auto()  # maps_key: a random one that is no digest or UUID
    AUTHORIZATION = auto()
    COOKIE = auto()
    WEBHOOK = auto()


class Name(NamedTuple):
    start: int
    end: int
    kind: Kind


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


CERTAIN = (
    r"(?:api|access|secret|private|account|subscription|signing|encryption)[_-]?key"
    r"|(?:api|access|auth|bearer|bot|refresh|session|security)[_-]?token"
    r"|secret|password|passwd|passphrase"
)
# How telling names end, by the rarest letters that several share.
_ENDINGS = {
    "k": "key keys token tokens cookie cookies webhook",
    "p": "password passwords passwd passphrase passcode pass pwd pw pat",
    "cre": "secret secrets credential credentials creds",
    "u": "authorization auth signature",
    "jwt": "jwt",
}
_SUFFIXES = _words("value string base b64 prod dev test old new confirm confirmation url")
_ENDING = "|".join(" ".join(_ENDINGS.values()).split())
_SUFFIX = rf"[_-]?(?:\d\d?|{'|'.join(sorted(_SUFFIXES))})"
_FOLLOWING = r"""[ \t]*[:="'\\>,\r\n*`|]| [\w+/-]{16}"""
# Nearly every "tokens" is prose or a count, so it must be assigned something else.
_NO_COUNT = r"""(?:(?<!tokens)|(?=[\\"' ]{0,9}[:=](?! ?\d{1,7}\b)))"""

_CERTAIN = re.compile(rf"(?:{CERTAIN})\Z", re.IGNORECASE)
_PARTS = re.compile(rf"(?P<ending>{_ENDING})(?P<suffix>{_SUFFIX})?\Z", re.IGNORECASE)
_LAST_WORD = re.compile(r"([A-Z]?[a-z]+|[A-Z]+)\d*[\W_]*\Z")
_CHARACTERS = string.ascii_letters + string.digits + "_-."
_ESCAPE = re.compile(r"\\(?:[nrtbf]|u[0-9a-fA-F]{4})")
_LONGEST = 64

# The word before the ending often settles what a name is for.
_LOGINS = _words(
    "db database sql mysql mssql pg postgres postgresql mongo mongodb redis oracle rabbitmq amqp "
    "mqtt elastic smtp imap mail email gmail ftp sftp ssh vpn wifi ldap bind proxy http auth basic "
    "login account admin root user sudo become api app key keystore truststore cert vault"
)
_OTHER_PASSES = _words(
    "bus boarding season day week weekly month monthly annual travel transit rail train metro ski "
    "lift park parking gym guest visitor press hall lounge mountain battle game free first second "
    "third last next final single multi one two forward backward render compiler low high band by "
    "must should will did all test tests check checks qa"
)
_OTHER_TOKENS = _words(
    "page next prev previous continuation continue pagination paging cursor scroll sync delta "
    "resume idempotency request cancellation eos bos pad unk sep cls mask stop start end first "
    "last max min per input output from to base quote design color css theme"
)
_SECRET_TOKENS = _words("api access auth oauth bearer bot refresh session security secret")
_SECRET_KEYS = _words(
    "api access secret private master admin license licence app application client consumer "
    "service auth webhook hmac jwt ssh deploy shared storage functions integration write role aes"
)
_OTHER_KEYS = _words(
    "cache idempotency dedup dedupe partition sort range hash row primary foreign unique lookup "
    "index object file blob s public pub publishable site issue project item record entity group "
    "message thread document doc node parent crew task agent page next start last evaluated"
)

_NO_VALUE = frozenset({"", "none", "null", "true", "false"})
_SCHEME = re.compile(
    r"(?i:(bearer)|basic|token|api-?key|key|bot|digest|negotiate|ntlm|oauth|ssws|splunk"
    r"|sharedkey|[a-z]+-(?:api-?key|auth-key|key|token)) +(?=\S)"
)
PARAMETERS = re.compile(r"""(?i:digest|oauth) (?:\w+=\\*"[^"\n]*"(?:, ?)?|\w+=\w+, ?)+""")
_COUNT = re.compile(r"\d{1,3}(?:[./]\d+)?%?")
_DIGEST = re.compile(r"[0-9a-f-]+|[0-9A-Z-]+")


def prefilter(end_of_name: str) -> str:
    """Give an RE2 pattern for a sensitive name.

    After `tokens`, it needs more room than a count's.
    """
    end = f"(?i:{_SUFFIX})?(?:{_FOLLOWING}|{end_of_name})"
    others = _ENDING.replace("|tokens", "")
    return f"(?i:{others}){end}|(?i:tokens)(?:{end}(?s:.{{7}})|(?i:{_SUFFIX})?$)"


@lru_cache(maxsize=4096)
def kind_of(name: str) -> Kind | None:
    """Classify a name in any spelling: `DB_PASS`, `db-pass`, `dbPass` or `db.pass`."""
    name = name[-_LONGEST:]
    if _CERTAIN.search(name):
        return Kind.CERTAIN
    if not (parts := _PARTS.search(name)):
        return None
    before, ending = name[: parts.start()], parts["ending"].lower()
    suffix = (parts["suffix"] or "").lstrip("_-").lower()
    if ending == "webhook" or suffix == "url":
        return Kind.WEBHOOK if ending == "webhook" else None
    if suffix:
        kind = kind_of(name[: parts.end("ending")])
        return Kind.MAYBE_PASSWORD if kind in (Kind.CERTAIN, Kind.PASSWORD) else kind
    last = _LAST_WORD.search(before)
    word = last[1].lower() if last else ""
    is_camel = parts["ending"].istitle()
    is_joined = before[-1:].isalpha() and not is_camel  # as in "bypass" and "monkey"
    is_alone = not re.search(r"[A-Za-z_]\Z", before)
    match ending:
        case "token" if is_alone:
            return Kind.TOKEN if word and before[-1] != " " and _is_token(word) else Kind.BARE_TOKEN
        case "token":
            return Kind.TOKEN if _is_token(word) else None
        case "tokens" if word in _SECRET_TOKENS:
            return Kind.TOKEN
        case "tokens":
            return Kind.MAYBE_KEY if _is_token(word) else None
        case "pass" | "pwd" | "pw":
            return _password_kind(name, word, ending, is_joined)
        case "passcode":
            return Kind.PASSWORD
        case "passwords" | "secrets":
            return Kind.MAYBE_PASSWORD
        case "key" | "keys":
            return _key_kind(name, word, is_joined)
        case "authorization":
            is_header = is_alone or word in ("http", "proxy", "header", "x")
            return Kind.AUTHORIZATION if is_header else None
        case "cookie" | "cookies":
            return Kind.COOKIE if is_alone or word in ("http", "set", "session", "auth") else None
        case "signature":
            return Kind.KEY if word in ("amz", "goog") else None
        case "auth":
            return None if word in ("prior", "pre") else Kind.KEY
        case _:
            return None if is_joined else Kind.KEY


def _is_token(word: str) -> bool:
    return word not in _OTHER_TOKENS and not word.endswith("page")


def _password_kind(name: str, word: str, ending: str, is_joined: bool) -> Kind | None:
    if word in _LOGINS or (ending == "pwd" and not is_joined):
        return Kind.PASSWORD
    if is_joined or word in _OTHER_PASSES:
        return None
    return Kind.PASSWORD if word and name.isupper() else Kind.MAYBE_PASSWORD


def _key_kind(name: str, word: str, is_joined: bool) -> Kind | None:
    if word in ("api", "access", "secret", "private"):
        return Kind.TOKEN
    if word in _SECRET_KEYS:
        return Kind.KEY
    if not word or is_joined or word in _OTHER_KEYS:
        return None
    return Kind.KEY if name.isupper() and " " not in name else Kind.MAYBE_KEY


def secret_start(kind: Kind, value: str) -> int | None:
    """Give the place in a value from which it is secret under this kind of name, if it is."""
    if value.lower() in _NO_VALUE or is_masked(value):
        return None
    if kind is Kind.WEBHOOK:
        return urls.webhook_secret_start(value)
    if kind is Kind.CERTAIN:
        return 0
    if kind in (Kind.AUTHORIZATION, Kind.KEY, Kind.TOKEN) and (scheme := _SCHEME.match(value)):
        rest = value[scheme.end() :]
        if kind is Kind.AUTHORIZATION and PARAMETERS.match(value):
            return 0
        is_encoded = credentials.is_password(rest) or credentials.is_random(rest, 4)
        if not is_masked(rest) and (is_encoded or credentials.is_token(rest)):
            return scheme.end() if scheme[1] else 0
    return 0 if _is_secret(kind, value) else None


def _is_secret(kind: Kind, value: str) -> bool:
    match kind:
        case Kind.PASSWORD:
            is_count = _COUNT.fullmatch(value)
            return not (is_count or credentials.is_filler(value) or credentials.is_location(value))
        case Kind.MAYBE_PASSWORD:
            return credentials.is_password(value)
        case Kind.TOKEN:
            is_long = credentials.is_long_and_mixed(value) and not credentials.is_location(value)
            is_long = is_long and not credentials.is_placeholder(value)
            return is_long or credentials.is_token(value) or credentials.is_short_token(value)
        case Kind.KEY:
            return credentials.is_random(value)
        case Kind.MAYBE_KEY:
            return credentials.is_random(value, 20) and not _DIGEST.fullmatch(value)
        case Kind.COOKIE if any(map(_is_secret_cookie, value.split(";"))):
            return True
    return credentials.is_long_and_mixed(value) or credentials.is_random(value)


def _is_secret_cookie(pair: str) -> bool:
    value = pair.partition("=")[2].strip()
    return bool(MARKS.search(value)) or credentials.is_token(value)


def scheme_end(text: str, position: int) -> int:
    """Give the end of an authentication scheme, such as `Basic `, that starts at this position."""
    scheme = _SCHEME.match(text, position, position + _LONGEST)
    return scheme.end() if scheme else position


def _search_from(letters: str, endings: str) -> re.Pattern[bytes]:
    """Compile a search for endings that share these letters, which it skips to."""
    parts = (ending.partition(letters) for ending in endings.split())
    branches = (f"(?<={head}{letters}){tail}" if head else tail for head, _, tail in parts)
    ending = f"{letters}(?:{'|'.join(branches)}){_NO_COUNT}(?:{_SUFFIX})?"
    return re.compile(f"{ending}(?={_FOLLOWING})".encode())


# Together these are several times quicker than one pattern, which would be tried at every letter.
_SEARCHES = [_search_from(letters, endings) for letters, endings in _ENDINGS.items()]


def may_be_in(lower: bytes) -> bool:
    for search in _SEARCHES:  # noqa: SIM110 (a generator costs as much as the searches)
        if search.search(lower):
            return True
    return False


def found_in(text: str) -> Iterator[Name]:
    """Find the sensitive names that punctuation follows."""
    lower = text.encode("ascii", "replace").lower()
    for end in sorted({match.end() for search in _SEARCHES for match in search.finditer(lower)}):
        start = _word_start(text, end)
        kind = kind_of(text[start:end])
        if kind is None and text[start - 1 : start] == " ":  # as in "API key"
            start = _word_start(text, start - 1)
            kind = kind_of(text[start:end])
        if kind:
            yield Name(start, end, kind)


def _word_start(text: str, end: int) -> int:
    earliest = max(0, end - _LONGEST)
    start = earliest + len(text[earliest:end].rstrip(_CHARACTERS))
    escape = _ESCAPE.match(text, start - 1, end) if start else None
    # In `\ntoken`, the n is a line break's. In `\token`, the t is the name's.
    return escape.end() if escape and not _PARTS.fullmatch(text, start, end) else start
