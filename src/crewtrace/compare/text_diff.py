"""Diffs a prompt by line, though it may be one long paragraph or have been wrapped anew."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher

# The full stop of a list's "1." ends no sentence. Chinese and Japanese put no space after theirs.
SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\s\d\.)(?<!^\d\.)\s+|(?<=[\u3002\uff01\uff1f])")
_LONG_LINE = 100
_WORDS_AROUND = 6
_GAP = "…"


def line_diff(old: str, new: str) -> tuple[str, ...]:
    """Return lines that start with "-", "+" or " ". A long line is taken a sentence at a time."""
    if old.split() == new.split():
        return () if old == new else (" (only spaces or line breaks changed)",)
    by_line = tuple(_diff(_lines(old), _lines(new)))
    by_sentence = tuple(_diff(_sentences(old), _sentences(new), are_sentences=True))
    return min(by_line, by_sentence, key=_words_changed)


def _lines(text: str) -> list[str]:
    lines = filter(None, map(str.strip, text.splitlines()))
    return [p for line in lines for p in (_sentences(line) if len(line) > _LONG_LINE else [line])]


def _sentences(text: str) -> list[str]:
    return list(filter(None, map(str.strip, SENTENCE_END.split(" ".join(text.split())))))


def _words_changed(lines: Iterable[str]) -> int:
    return sum(len(line[1:].split()) for line in lines if line[0] != " ")


def _diff(old: Sequence[str], new: Sequence[str], are_sentences: bool = False) -> Iterator[str]:
    for number, hunk in enumerate(SequenceMatcher(None, old, new).get_grouped_opcodes(1)):
        if number:
            yield f" {_GAP}"
        for action, old_start, old_end, new_start, new_end in hunk:
            gone, come = old[old_start:old_end], new[new_start:new_end]
            if action == "equal":
                yield from (f" {line}" for line in gone)
                continue
            if are_sentences and len(gone) != len(come) and (passage := _one_passage(gone, come)):
                yield from passage
                continue
            if len(gone) == len(come) == 1 and len(gone[0]) > 2 * _LONG_LINE:
                gone, come = _around_the_change(gone[0].split(), come[0].split())
            yield from (f"-{line}" for line in gone)
            yield from (f"+{line}" for line in come)


def _one_passage(gone: Sequence[str], come: Sequence[str]) -> list[str]:
    """Diff a passage cut from, or added to, words that YAML's `>` joined with no full stop."""
    old, new = " ".join(gone).split(), " ".join(come).split()
    short, long = sorted((old, new), key=len)
    head = _alike(short, long)
    end = len(long) - len(short) + head
    if not short or head == end or short[head:] != long[end:]:
        return []
    parts = [(" ", long[:head]), ("-" if long is old else "+", long[head:end]), (" ", long[end:])]
    return [sign + " ".join(words) for sign, words in parts if words]


def _around_the_change(old: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    head = _alike(old, new)
    tail = _alike(old[head:][::-1], new[head:][::-1])
    head, tail = max(head - _WORDS_AROUND, 0), max(tail - _WORDS_AROUND, 0)

    def excerpt(words: list[str]) -> list[str]:
        kept = words[head : len(words) - tail]
        return [" ".join([_GAP] * bool(head) + kept + [_GAP] * bool(tail))]

    return excerpt(old), excerpt(new)


def _alike(old: Sequence[str], new: Sequence[str]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))
