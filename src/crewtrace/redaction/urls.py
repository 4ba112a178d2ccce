"""Finds the secret parts of URLs: the user part, a signature or key, and a webhook's path."""

from __future__ import annotations

import re
from collections.abc import Iterator

from crewtrace.redaction import credentials
from crewtrace.redaction.marks import MARKS, TextSpan

_MARK = MARKS.pattern[1:-1]
_PARAMETERS = ("sig", "signature", "hmac", "key", "code", "appid")
_HOOK_PATH = r"/(?:hook\.|services/T|workflows/T|triggers/[TE]|hooks?/|webhook|bot\d|with/key/)"
_DRIVER = r"@(?:tcp[46]?|unix)\(|(?:oracle:(?:thin|oci8?):|sqlplus )"
PREFILTER = rf"://[^ @]+@|{_DRIVER}|(?i:{'|'.join(_PARAMETERS)})=|{_HOOK_PATH}"

USER_CUE = re.compile(r"://[^\s@]{1,600}@")
# Go's MySQL driver and Oracle's take addresses with no `//`.
DRIVER_CUES = ("@tcp", "@unix(", "oracle:", "sqlplus ")
_DRIVER_PASSWORD = re.compile(
    r"(?<=\w):(?<!\[REDACTED:)(?!//)([^\s:\"'\\]{1,400})@(?:tcp[46]?|unix)\("
    r"|(?:oracle:(?:thin|oci8?):|sqlplus (?:-\w+ ){0,3})[\w$#]{1,128}/([^\s\"'\\]{1,400})@"
)
_PASSWORD = re.compile(r"://[^\s/:@\"'\\]{0,200}:(?<!\[REDACTED:)([^\s/\"'\\]{1,400})@")
# Drivers take a slash in a password. On the web, it would begin the path.
_SLASHED_PASSWORD = re.compile(
    r"://(?<!http://)(?<!https://)[\w.-]{0,200}:(?!\d+/|[${<])([^\s@\"'\\]{1,400})@(?=\w)"
)
_USER = re.compile(rf"://([\w.~%+=-]{{12,600}})(?::(?:{_MARK})?)?@")

PARAMETER_CUE = re.compile(f"=(?:{'|'.join(f'(?<={name}=)' for name in _PARAMETERS)})".encode())
_PARAMETER = re.compile(
    r"(?:(?:(?<![a-z0-9])|(?<=\\[nrt]))(?:sig|signature|hmac)"
    r"|(?:(?<=[?&])|(?<=&amp;))(?:key|code|appid))"
    rf"=((?:[\w%+/=~.-]|{_MARK})+)",
    re.IGNORECASE | re.ASCII,
)

WEBHOOK_CUE = re.compile(_HOOK_PATH)
_PATH = rf"(?:[\w@%/-]|{_MARK})"
_WEBHOOK = re.compile(
    # With no host, since clients' errors often give the path alone.
    rf"/(?:services|workflows|triggers)/([TE][A-Z0-9]{{2,20}}/[A-Z0-9]{{2,20}}/"  # Slack
    rf"(?:\d+/)?(?:\w{{12}}|{_MARK}){_PATH}*)"
    rf"|/api/(?:v\d+/)?webhooks/\d+/({_PATH}{{16,}})"  # Discord
    rf"|/webhook(?:b2)?/([\w@%-]{{1,100}}/IncomingWebhook/{_PATH}+)"  # Teams
    rf"|/hooks/catch/(\d+/{_PATH}+)"  # Zapier
    r"|/bot\d{5,}:([\w-]{20,})"  # Telegram
    r"|/with/key/([\w-]{16,})"  # IFTTT
    r"|/hook\.[\w.]{0,20}(?:make|integromat)(?:\.celonis)?\.com/([\w-]{16,})"  # Make
    rf"|/(?:hooks?|webhook|webhookb2|webhook-test)/(?P<other>{_PATH}+)",
    re.ASCII,
)
_ORIGIN = re.compile(r"https?://[^\s/?#]+[/?]")
_SEPARATOR = re.compile(r"[/?&=#]")


def passwords(text: str) -> Iterator[TextSpan]:
    for pattern in (_PASSWORD, _SLASHED_PASSWORD):
        for match in pattern.finditer(text):
            if match[1].lower() not in ("none", "null", "true", "false"):
                yield match.span(1)


def driver_passwords(text: str) -> Iterator[TextSpan]:
    for match in _DRIVER_PASSWORD.finditer(text):
        if not credentials.is_filler(match[match.lastindex or 0]):
            yield match.span(match.lastindex or 0)


def users(text: str) -> Iterator[TextSpan]:
    """Find tokens in the user's place, where Git hosts and Sentry take them."""
    return (match.span(1) for match in _USER.finditer(text) if credentials.is_random(match[1], 12))


def parameters(text: str) -> Iterator[TextSpan]:
    """Find signatures, and keys under names that tell of nothing outside a query."""
    for match in _PARAMETER.finditer(text):
        is_signature = match[0][0] in "sShH"
        if (credentials.is_token if is_signature else credentials.is_random)(match[1]):
            yield match.span(1)


def webhooks(text: str) -> Iterator[TextSpan]:
    for match in _WEBHOOK.finditer(text):
        if not match["other"] or random_parts(match["other"]):
            yield match.span(match.lastindex or 0)


def webhook_secret_start(url: str) -> int | None:
    """Give the start of the path of a URL that is known to be a webhook's, if that is secret."""
    origin = _ORIGIN.match(url)
    if origin and not re.search(r"\s", url) and random_parts(url[origin.end() :]):
        return origin.end()
    return None


def random_parts(path: str) -> list[str]:
    parts = _SEPARATOR.split(path)
    return [part for part in parts if credentials.is_random(part, 12) or MARKS.search(part)]
