"""Writes suggestions as the text of a rule file."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterator, Sequence

from crewtrace.redaction import redact
from crewtrace.suggest.candidate import Suggestion
from crewtrace.suggest.pipeline import Mined
from crewtrace.suggest.sample import SampledRun
from crewtrace.suggest.support import Support
from crewtrace.text import count, listing, one_line, short_id

_WIDTH = 100
_MOST_RUNS_NAMED = 5
_KEYWORDS = {"true", "false", "null", "yes", "no", "on", "off"}
_NEAR_MISSES = (
    "  # Near-misses. Runs that break these are often bugs: see one with `crewtrace show RUN`.\n"
    "  # Uncomment a rule to enforce it."
)


def rule_file(mined: Mined, further: Sequence[str] = ()) -> str:
    """Write the rule file. `further` holds the text of more rules, to follow the suggested ones."""
    taken: set[str] = set()
    blocks = [*(_block(each, "  ", taken) for each in mined.rules), *further]
    if mined.near_misses:
        blocks += [_NEAR_MISSES, *(_block(each, "  # ", taken) for each in mined.near_misses)]
    return (
        f"# Suggested from {count(mined.runs, 'run')} of {count(mined.cases, 'case')}, the most "
        "important first.\n# They say what the crew did. Keep those that say what it must do.\n"
        "rules:\n" + "\n\n".join(blocks) + "\n"
    )


def rule_text(suggestion: Suggestion) -> str:
    """Write one rule, to be put under `rules:`."""
    return _block(suggestion, "", set())


def inline(value: object, in_brackets: bool = False) -> str:
    """Write YAML on one line, so that a `#` before it comments all of it out."""
    if isinstance(value, dict):
        pairs = (f"{inline(key, True)}: {inline(item, True)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(inline(item, True) for item in value) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    plain = r"[A-Za-z]([\w .$-]*\w)?" if in_brackets else r"[A-Za-z]([\w .,'$-]*\w)?"
    if re.fullmatch(plain, value, re.ASCII) and value.lower() not in _KEYWORDS:
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())


def _block(suggestion: Suggestion, margin: str, taken: set[str]) -> str:
    candidate, support = suggestion
    sentence = name = " ".join(_visible(candidate.sentence).split())
    while name in taken:
        name = f"{sentence} ({len(taken)})"
    taken.add(name)
    comment = _visible(f"{_support_text(support)} {candidate.remark}")
    wrapped = textwrap.wrap(comment, _WIDTH - len(margin) - 4, break_on_hyphens=False)
    lines = [*(f"# {line}" for line in wrapped), *_keys(candidate.body)]
    return f"{margin}{inline(name)}:" + "".join(f"\n{margin}  {line}" for line in lines)


def _keys(body: dict[str, object]) -> Iterator[str]:
    for key, value in body.items():
        line = f"{key}: {inline(value)}"
        if isinstance(value, list) and len(line) > _WIDTH - 6:
            yield from (f"{key}:", *(f"  - {inline(item)}" for item in value))
        else:
            yield line


def _support_text(support: Support) -> str:
    if not support.broken:
        return f"Held in all {count(support.runs, 'run')} ({count(support.cases, 'case')})."
    runs = listing([_run(run) for run in support.broken], _MOST_RUNS_NAMED)
    blame = support.to_blame
    where = f" only in experiment {one_line(redact(blame), 40)}," if blame else ""
    return (
        f"Held in {len(support.held):,} of {count(support.runs, 'run')}. Broken{where} by {runs}."
    )


def _run(run: SampledRun) -> str:
    case = run.stored.case_id
    return short_id(run.id) + (f" (case {one_line(redact(case), 24)})" if case else "")


def _visible(text: str) -> str:
    """Replace the characters that YAML refuses even in a comment, or ends a line at."""
    return "".join(character if character.isprintable() else "?" for character in text)
