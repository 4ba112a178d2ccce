"""Runs the finders over a text or a JSON document, and masks what they find."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from crewtrace.redaction import assignments, commands, escapes, keys, names, pairs, urls
from crewtrace.redaction.marks import MARKS, Mask, TextSpan, masked

Finder = Callable[[str], Iterable[TextSpan]]

# Each sees the marks of those before it, so a key has one digest wherever it stands.
_FINDERS: tuple[Finder, ...] = (
    keys.private_keys,
    urls.passwords,
    urls.driver_passwords,
    keys.provider_keys,
    keys.bearer_tokens,
    assignments.values,
    urls.users,
    urls.parameters,
    urls.webhooks,
    pairs.values,
    commands.options,
)
_MOST_PASSES = 4
_DEEPEST_JSON = 8  # documents inside strings
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_STRINGS = re.compile(_STRING)
_TOKEN = re.compile(rf"(?P<scalar>{_STRING}|-?\d[\d.eE+-]*)(?P<colon>\s*:)?|[\[\]{{}}]")


def _finders_for(text: str) -> list[Finder]:
    """Give the finders worth running. Any that a string in JSON needs, the document needs too."""
    found: list[Finder] = []
    lower = text.encode("ascii", "replace").lower()  # one byte a character, so positions agree
    if "-" in text:
        if "PRIVATE KEY" in text:
            found.append(keys.private_keys)
        if commands.may_be_in(text):
            found.append(commands.options)
    if "@" in text:
        if urls.USER_CUE.search(text):
            found += urls.passwords, urls.users
        if any(map(text.__contains__, urls.DRIVER_CUES)):
            found.append(urls.driver_passwords)
    if "=" in text and urls.PARAMETER_CUE.search(lower):
        found.append(urls.parameters)
    if "/" in text and urls.WEBHOOK_CUE.search(text):
        found.append(urls.webhooks)
    if keys.may_hold_key(text, lower):
        found.append(keys.provider_keys)
    if b"bearer " in lower:
        found.append(keys.bearer_tokens)
    if names.may_be_in(lower) and any(names.found_in(text)):
        found += assignments.values, pairs.values
    return found


class Scrubber(NamedTuple):
    literals: tuple[str, ...]  # known secrets
    patterns: tuple[re.Pattern[str], ...]  # the user's
    mask: Mask

    def clean(self, text: str, depth: int = 0) -> str:
        finders = self._finders(text)
        if not finders and not self.patterns:
            return text
        if depth < _DEEPEST_JSON and _is_json(text):
            return self._document(text, finders, depth)
        text = self._settled(text, finders)
        if (clean := self._without_patterns(text)) == text:
            return text
        return self._settled(clean, self._finders(clean))

    def field(self, name: str, value: str, depth: int = 0) -> str:
        """Clean a value whose name may show that it is secret."""
        kind = names.kind_of(name)
        if kind and names.secret_start(kind, value) == 0:
            return self.mask(value)
        value = self.clean(value, depth)
        start = names.secret_start(kind, value) if kind else None
        return value if start is None else masked(value, [(start, len(value))], self.mask)

    def _finders(self, text: str) -> list[Finder]:
        suspects: list[Finder] = []
        for form in [r.text for r in escapes.readings(text)] if escapes.are_in(text) else [text]:
            suspects += _finders_for(form)
            for secret in self.literals:
                if secret in form:
                    suspects.append(self._known)
        return suspects and [each for each in (self._known, *_FINDERS) if each in suspects]

    def _known(self, text: str) -> Iterator[TextSpan]:
        for secret in self.literals:
            end = 0
            while (start := text.find(secret, end)) >= 0:
                yield start, (end := start + len(secret))

    def _settled(self, text: str, finders: list[Finder]) -> str:
        """Run the finders until nothing changes, since a mark can change how a value ends."""
        readings = escapes.readings(text)
        for _ in range(_MOST_PASSES):
            before = text
            for find in finders:
                spans = [each.original(span) for each in readings for span in find(each.text)]
                if spans and (clean := masked(text, spans, self.mask)) != text:
                    text, readings = clean, escapes.readings(clean)
            if text == before:
                break
            finders = self._finders(text)
        return text

    def _without_patterns(self, text: str) -> str:
        for pattern in self.patterns:
            pieces = MARKS.split(text)
            pieces[::2] = [pattern.sub(lambda m: m[0] and self.mask(m[0]), p) for p in pieces[::2]]
            text = "".join(pieces)
        return text

    def _document(self, text: str, finders: list[Finder], depth: int) -> str:
        """Replace only the values that hold a secret: a replay matches the rest as it was spelt."""
        fields = [""]  # the name that each open object or list gives to its next value

        def cleaned(token: re.Match[str]) -> str:
            if not (scalar := token["scalar"]):
                if token[0] in "[{":
                    fields.append(fields[-1])
                else:
                    fields.pop()
                return token[0]
            value = _decoded(scalar)
            if token["colon"]:
                fields[-1] = value
            clean = self.field("" if token["colon"] else fields[-1], value, depth + 1)
            return token[0] if clean == value else _encoded(clean, text) + (token["colon"] or "")

        text = _TOKEN.sub(cleaned, text)
        # These span several strings, so they are sought in the document's own text.
        spans = [*pairs.values(text)] if pairs.values in finders else []
        spans += commands.listed_options(text) if commands.options in finders else []
        return self._within_strings(text, sorted(spans, reverse=True)) if spans else text

    def _within_strings(self, text: str, spans: list[TextSpan]) -> str:
        """Mask the spans, last first in the list, that lie in one string and leave it valid."""

        def cleaned(string: re.Match[str]) -> str:
            first, inside = string.start(), []
            while spans and spans[-1][0] < string.end():
                start, end = spans.pop()
                if first < start and end < string.end():
                    inside.append((start - first, end - first))
            clean = masked(string[0], inside, self.mask) if inside else string[0]
            return clean if not inside or _is_json(clean) else string[0]

        return _STRINGS.sub(cleaned, text)


def _is_json(text: str) -> bool:
    if text.lstrip()[:1] not in ("{", "[", '"'):
        return False
    try:
        json.loads(text, parse_int=len)  # int() refuses very long numbers
    except (ValueError, RecursionError):
        return False
    return True


def _decoded(scalar: str) -> str:
    if scalar[0] != '"':
        return scalar
    return str(json.loads(scalar)) if "\\" in scalar else scalar[1:-1]


def _encoded(value: str, document: str) -> str:
    text = json.dumps(value, ensure_ascii=document.isascii())
    return text.encode(errors="backslashreplace").decode()  # a lone surrogate stays an escape
