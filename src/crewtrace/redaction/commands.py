"""Finds the values of a command's secret options, as a shell takes them or in a list."""

from __future__ import annotations

import re
from collections.abc import Iterator

from crewtrace.redaction import credentials, names
from crewtrace.redaction.marks import TextSpan
from crewtrace.redaction.names import Kind
from crewtrace.redaction.quotes import BLANKS, QUOTE, quoted

_APART = r"(?:\W|\\n){1,40}"  # two words of a command, or two items of a list
# A short option means something else to every program.
_PASSWORD_OPTIONS = {
    "mysql(?:dump|admin|import|show|check|sh)?|mariadb(?:-dump|-admin)?|7z": "-p",
    "sshpass|mongo(?:sh|dump|restore|export|import)?|cqlsh|cypher-shell": "-p",
    f"(?:docker|podman|registry|az|oc|cf){_APART}login": "-p",
    "sqlcmd|bcp|mosquitto_[ps]ub|unzip|zip": "-P",
    "redis-cli|valkey-cli": "-a",
    "ldap(?:search|add|modify|delete|whoami)": "-w",
}
_JOINED_ONLY = ("mysql", "mariadb", "7z")  # after `-p` and a space comes a database or file
_USER_OPTION = re.compile(r"--(?:proxy-)?user|-[a-zA-Z]{0,4}?[uU]")
_PROGRAMS = "|".join([*_PASSWORD_OPTIONS, "curl"])
# Any option. In protobuf, a string's first byte follows a tag, 0x0a, and its length.
PREFILTER = r"""(?:^|[\s"']|\x0a(?s:...?|.))--?[A-Za-z]"""

_OPTION = re.compile(r"""-(?<![^\s"']-)-?[A-Za-z][\w.-]{0,64}""")
_PROGRAM = re.compile(_PROGRAMS)
_WORD = re.compile(
    rf"(?:(?<![\w.-])|(?<=\\[nt]))(?P<program>{_PROGRAMS})(?:\.exe)?(?=[\s\\\"'])"
    r"""|(?<![^\s"'])(?P<option>--?[A-Za-z][\w.-]{0,64})"""
    r"""|&&| \| |; (?![\w-]{1,40}=)|["']\]|(?<![\\,\[{])(?:\n|\\n)(?![\s}"'-])"""
)
_GAP = re.compile(rf"=|(?P<listed>{QUOTE} ?,{BLANKS})|(?: +\\{{1,8}}(?:\n|n))? +")
_BARE = re.compile(r"""[^\s"'\\`]*[^\s"'\\`;,)]""")
_SWITCH = re.compile(r"-+(?:no|ask|without|use|show|skip|prompt|reset|has|print)-")
_COLON = re.compile(r"(?<!\[REDACTED):")
_PORTS = re.compile(r"[\d.]+:[\d:]+(?:/\w+)?")
_LONGEST = 8192


def may_be_in(text: str) -> bool:
    if not (found := set(_OPTION.findall(text))):
        return False
    if any(map(names.kind_of, found)):
        return True
    short = (*_PASSWORD_OPTIONS.values(), "-b")
    is_possible = any(each[:2] in short or _USER_OPTION.match(each) for each in found)
    return is_possible and bool(_PROGRAM.search(text))


def options(text: str) -> Iterator[TextSpan]:
    return (span for span, _is_listed in _found(text))


def listed_options(text: str) -> Iterator[TextSpan]:
    """Find only those of commands whose words are the items of a list."""
    return (span for span, is_listed in _found(text) if is_listed)


def _found(text: str) -> Iterator[tuple[TextSpan, bool]]:
    program, position = "", 0
    while word := _WORD.search(text, position):
        position = word.end()
        if not word["option"]:
            program = word["program"] or ""
        elif span := _secret(text, word, program):
            position = max(position, span[1])
            yield span, text[word.start() - 1 : word.start()] in ("'", '"')
            program = "" if program == "sshpass" else program  # the rest is another's command


def _secret(text: str, word: re.Match[str], program: str) -> TextSpan | None:
    option = word[0]
    if program == "curl" and (user := _USER_OPTION.match(option)):
        is_joined = user[0] == option[:2] and len(option) > 2
        if is_joined or user[0] == option:
            value = _value(text, word.start() + user.end())
            return value and _password_of_user(text, value)
    if program == "curl" and option == "-b":
        value = _value(text, word.end())
        return value and _named(text, Kind.COOKIE, value)
    if len(option) > 3 and (kind := names.kind_of(option)):
        value = None if _SWITCH.match(option) else _value(text, word.end(), is_apart=True)
        return value and _named(text, kind, value)
    if program and option[:2] == _password_option(program):
        is_apart = len(option) == 2 and _GAP.match(text, word.end())
        if is_apart and program.startswith(_JOINED_ONLY):
            return None
        value = _value(text, word.start() + 2)
        password = text[value[0] : value[1]] if value else ""
        return None if _is_no_password(password) or _PORTS.fullmatch(password) else value
    return None


def _password_option(program: str) -> str | None:
    known = _PASSWORD_OPTIONS.items()
    return next((option for programs, option in known if re.fullmatch(programs, program)), None)


def _value(text: str, position: int, is_apart: bool = False) -> TextSpan | None:
    """Give the value after an option: joined to it, after `=`, or the next word."""
    if gap := _GAP.match(text, position):
        position = gap.end()
    elif is_apart:
        return None
    if string := quoted(text, position):
        return string[0]
    bare = None if gap and gap["listed"] else _BARE.match(text, position, position + _LONGEST)
    return bare.span() if bare else None


def _named(text: str, kind: Kind, value: TextSpan) -> TextSpan | None:
    given = text[value[0] : value[1]]
    if _is_no_password(given) or re.fullmatch(r"[A-Z]+|\[[A-Za-z_]+\]", given):  # usage text
        return None
    if kind in (Kind.CERTAIN, Kind.TOKEN, Kind.BARE_TOKEN):
        kind = Kind.PASSWORD  # an option's value is never prose
    start = names.secret_start(kind, given)
    if start is None and kind is Kind.KEY and ":" in given:  # --auth user:password
        return _password_of_user(text, value)
    return None if start is None else (value[0] + start, value[1])


def _password_of_user(text: str, value: TextSpan) -> TextSpan | None:
    user, password, *_ = *_COLON.split(text[value[0] : value[1]], maxsplit=1), ""
    if credentials.is_random(user):  # a key in the user's place
        return value
    return None if _is_no_password(password) else (value[1] - len(password), value[1])


def _is_no_password(word: str) -> bool:
    return word.startswith("-") or credentials.is_filler(word) or not any(map(str.isalnum, word))
