"""Finds values that text assigns to a sensitive name, in code, settings, headers, YAML and XML."""

from __future__ import annotations

import re
from collections.abc import Iterator

from crewtrace.redaction import credentials, names
from crewtrace.redaction.marks import TextSpan
from crewtrace.redaction.names import Kind, Name
from crewtrace.redaction.quotes import BLANKS, QUOTE, quoted

_JUDGED = 256  # characters of a bare value: reading all of each would take quadratic time
_SIGN = re.compile(
    rf"""(?P<closed>\\*["']\]?|\*\*|`)?[ \t]{{0,32}}"""
    rf"""(?P<sign>=>|:=(?= ?{QUOTE})|[:=])(?:\*\*(?= ))?[ \t]{{0,32}}"""
)
# A declaration with a type, and pydantic's way to give a default.
_DECLARED = re.compile(
    r"(?::[ \t]?[A-Za-z&][\w.]{0,40}(?:\[[\w., |\[\]]{1,80}\]|\[\])?(?: ?\| ?\w{1,20}){0,3} )?"
    rf" ?= ?(?:Field\((?:default=)?)?(?=\[?(?:b|SecretStr\()?{QUOTE})"
)
_CELL = re.compile(r"[*`]{0,2} {0,80}\| {0,8}`?([^\s|`\"'\\]{1,4096})`? {0,80}\|")
_ITEM = re.compile(
    rf"""(?:\r?\n|(?:\\{{1,8}}r)?\\{{1,8}}n) {{0,32}}- (?:{QUOTE})?([^\s"'\\]{{1,4096}})"""
    rf"""(?:{QUOTE})?(?<!:)"""
)
_LIST = re.compile(rf"[\[(]{BLANKS}(?=b?{QUOTE})")
_COMMA = re.compile(rf" ?,{BLANKS}")
_BARE = re.compile(r"""[^\s"'\\,;&<>(){}]*""")
_UNCLOSED = re.compile(rf"""{QUOTE}([^\s"'\\]{{6,{_JUDGED}}})(?:\n|\Z|\\*")""")
# A bare password goes on through punctuation, unless another field or a tag begins there.
_REST = re.compile(
    r"""(?:(?![,&](?:[\w.-]{1,64}[=:]|amp;)|</?\w{1,64}/?>)[,&<>(){}]{1,8}"""
    r"""(?![\].:]{1,8}(?!\w))[^\s"'\\,;&<>(){}]+)*"""
)
_BRACED = re.compile(r"\{((?:[^}\n]|\}\}){1,200})\}(?!\})")  # ODBC's quoting
_TO_SEMICOLON = re.compile(r"""[^\n;="'\\]{1,100}(?<! )(?= ?;)""")
_COOKIE = re.compile(r"""(?:\A|; ?)([^\s"'\\,;&<>(){}]+)""")
_COOKIES = re.compile(r"""(?:; ?(?![\w-]{0,16}(?i:cookie)[=:])[^\s"'\\,;&<>(){}]+){1,50}""")
_NEXT_WORD = re.compile(r"[\w+/-]{16,4096}=*", re.ASCII)
_ELEMENT = re.compile(r">([^<>\n]{1,4096})</")
_CALLED = re.compile(r"[A-Za-z_][\w.]*")
_VARIABLE = re.compile(r"[a-z_.]+|[a-z]+\d?(?:[_.][a-z]+\d?)+")
_BREAK = r"(?:\r?\n|(?:\\{1,8}r)?\\{1,8}n)"
_LINE_END = re.compile(rf"""[ \t]{{0,32}}(?:{_BREAK}|\\*["']| #|&\w{{1,64}}=|\Z)""")
_LINE_START = re.compile(r"(?:\A|\n|\\n)[ \t]*(?:- )?\Z")
# YAML's block scalar, whose indicator may have been masked already.
_BLOCK = re.compile(
    rf"""(?:[|>][+-]?|\[REDACTED\])"""
    rf"""(?:{_BREAK} +[^\s"'\\]{{6,}}(?<!:)(?={_BREAK}|\\*["']|\Z))+"""
)


def values(text: str) -> Iterator[TextSpan]:
    done = 0
    for name in names.found_in(text):
        if name.end > done:
            for span in _assigned(text, name):
                done = max(done, span[1])
                yield span


def secret_in(text: str, kind: Kind, value: TextSpan) -> list[TextSpan]:
    """Give the secret part of the value at this span, if it has one."""
    start = names.secret_start(kind, text[value[0] : value[1]])
    return [] if start is None else [(value[0] + start, value[1])]


def _assigned(text: str, name: Name) -> Iterator[TextSpan]:
    sign = _SIGN.match(text, name.end)
    if (declared := _DECLARED.match(text, name.end)) and (not sign or declared.end() > sign.end()):
        kind = Kind.PASSWORD if name.kind is Kind.CERTAIN else name.kind
        yield from _items(text, kind, declared.end() + text.startswith("[", declared.end()))
    if not sign:
        yield from _without_sign(text, name)
        return
    is_code = (sign["closed"] or "").endswith("]") or text.startswith("(", sign.end())
    if is_code and name.kind is Kind.CERTAIN:  # where variables and placeholders are usual
        name = name._replace(kind=Kind.PASSWORD)
    if string := quoted(text, sign.end()):
        yield from secret_in(text, name.kind, string[0])
    elif opening := _LIST.match(text, sign.end()):
        yield from _items(text, name.kind, opening.end())
    elif sign["sign"] == ":" and _ITEM.match(text, sign.end()):
        yield from _listed_in_yaml(text, name.kind, sign.end())
    elif cut_short := _UNCLOSED.match(text, sign.end()):
        if credentials.is_password(cut_short[1]):
            yield from secret_in(text, name.kind, cut_short.span(1))
    else:
        yield from _bare(text, name, sign)


def _without_sign(text: str, name: Name) -> list[TextSpan]:
    """Give an XML element's text, or a next cell or word that is plainly a credential."""
    if cell := _CELL.match(text, name.end):
        is_label = text[max(0, name.start - 8) : name.start].rstrip(" *`").endswith("|")
        is_secret = _is_plainly_secret(cell[1]) if is_label else credentials.is_random(cell[1], 20)
        return secret_in(text, name.kind, cell.span(1)) if is_secret else []
    element = text[name.start - 1 : name.start] == "<" and _ELEMENT.match(text, name.end)
    if element and not credentials.is_filler(element[1].strip()):
        return secret_in(text, name.kind, element.span(1))
    if name.kind is Kind.CERTAIN and text.startswith(" ", name.end):
        if string := quoted(text, name.end + 1):
            return [string[0]] if credentials.is_password(text[slice(*string[0])]) else []
        word = _NEXT_WORD.match(text, name.end + 1)
        return [word.span()] if word and credentials.is_random(word[0]) else []
    return []


def _items(text: str, kind: Kind, position: int) -> Iterator[TextSpan]:
    while string := quoted(text, position):
        yield from secret_in(text, kind, string[0])
        if not (comma := _COMMA.match(text, string[1])):
            return
        position = comma.end()


def _listed_in_yaml(text: str, kind: Kind, position: int) -> Iterator[TextSpan]:
    while item := _ITEM.match(text, position):
        if _is_plainly_secret(item[1]):
            yield from secret_in(text, kind, item.span(1))
        position = item.end()


def _is_plainly_secret(value: str) -> bool:
    """Tell a credential from the next heading of a table, a column's type or an item of prose."""
    return "(" not in value and (
        credentials.is_random(value, 12) or credentials.is_short_token(value)
    )


def _bare(text: str, name: Name, sign: re.Match[str]) -> Iterator[TextSpan]:
    start, before = sign.end(), text[name.start - 1 : name.start]
    is_password = name.kind in (Kind.CERTAIN, Kind.PASSWORD)
    block = sign["sign"] == ":" and _BLOCK.match(text, start)
    if block and credentials.is_password(block[0].split()[-1]):
        yield block.span()
        return
    if is_password and sign[0] == "=" and (field := _connection_field(text, start, before)):
        yield from secret_in(text, name.kind, field)
        return
    if name.kind is Kind.AUTHORIZATION and (parameters := names.PARAMETERS.match(text, start)):
        yield parameters.span()
        return
    after_scheme = names.scheme_end(text, start)
    if name.kind is Kind.CERTAIN and text[start:after_scheme].lower() not in ("basic ", "token "):
        after_scheme = start
    end = _bare_end(text, after_scheme, after_scheme + _JUDGED)
    is_whole = end < after_scheme + _JUDGED
    if is_password and is_whole and start < end and _is_setting(text, name, sign):
        end = _end_of(_REST, text, end, start + _JUDGED)
    if not _is_prose(text, name, sign, end):
        for first, last in secret_in(text, name.kind, (start, end)):
            yield first, _bare_end(text, last, len(text))
    if name.kind is Kind.COOKIE:
        yield from _further_cookies(text, _bare_end(text, end, end + 4096))


def _connection_field(text: str, start: int, before: str) -> TextSpan | None:
    """Give a value of a connection string, which may hold spaces, and anything in braces."""
    braced = _BRACED.match(text, start)
    if braced and (before == ";" or text.startswith(";", braced.end())):
        return None if re.fullmatch(r"[a-z_.]+", braced[1]) else braced.span(1)  # an f-string's
    field = before == ";" and _TO_SEMICOLON.match(text, start)
    return field.span() if field and field[0][0] not in "${<" else None


def _is_setting(text: str, name: Name, sign: re.Match[str]) -> bool:
    """Tell whether the value is a setting's, which unlike code may hold brackets and commas."""
    before, spelling = text[name.start - 1 : name.start], text[name.start : name.end]
    if before in ("?", "&") or text.startswith(("${", "$("), sign.end()):
        return False
    if sign[0] == "=":
        return spelling.isupper() or spelling[0] == "-" or before == ";"
    return sign[0] == ": " and _starts_line(text, name)


def _is_prose(text: str, name: Name, sign: re.Match[str], end: int) -> bool:
    """Tell "password: required" and `pwd = entered` from "password: hunter2" and YAML."""
    spelling, value = text[name.start : name.end], text[sign.end() : end]
    if name.kind is not Kind.CERTAIN and _is_code(text, name, sign, end):
        return True
    if sign["closed"] in ("**", "`") and credentials.is_location(value):  # a link
        return True
    if sign["sign"] != ":":
        return False
    if spelling == "PASS":  # a test's result
        return True
    word = value.strip(".*[]")
    if not word.isalpha() or credentials.is_random(word, 8) or credentials.is_token(word):
        return False
    is_key = not spelling.istitle() and spelling != "secret" and _starts_line(text, name)
    is_yaml = is_key and word == value and _LINE_END.match(text, end) and word.isascii()
    is_type = re.fullmatch(r"(?:[A-Z][a-z]+)*(?:Str|String|Type|Token|Key|Secret|Password)", word)
    return not is_yaml or bool(is_type) or len(word) < 5 or credentials.is_filler(word)


def _is_code(text: str, name: Name, sign: re.Match[str], end: int) -> bool:
    """Tell whether the value is a call or a variable."""
    value = text[sign.end() : end]
    if text.startswith("(", end):
        return bool(_CALLED.fullmatch(value))
    if "=" not in sign["sign"] or not _VARIABLE.fullmatch(value):
        return False
    is_file_line = _starts_line(text, name) and _LINE_END.match(text, end)
    is_setting = sign[0] == "=" and (is_file_line or not text[name.start : name.end].islower())
    return not is_setting and not (value.isalpha() and credentials.is_token(value))


def _starts_line(text: str, name: Name) -> bool:
    return bool(_LINE_START.search(text[max(0, name.start - 40) : name.start]))


def _further_cookies(text: str, position: int) -> Iterator[TextSpan]:
    end = _end_of(_COOKIES, text, position, position + 8192)
    for cookie in _COOKIE.finditer(text, position, end):
        yield from secret_in(text, Kind.COOKIE, cookie.span(1))


def _bare_end(text: str, start: int, limit: int) -> int:
    return _end_of(_BARE, text, start, limit)


def _end_of(pattern: re.Pattern[str], text: str, start: int, limit: int) -> int:
    match = pattern.match(text, start, max(start, limit))
    return match.end() if match else start
