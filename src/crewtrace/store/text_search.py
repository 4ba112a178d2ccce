"""Writes the SQL that finds text in runs, in any letter case."""

from __future__ import annotations

import json
import re

from crewtrace.store.sql_text import literal

LONGEST_SEARCH = 1000
_OF_RUNS = "run_id trace_id user_id session_id case_id metadata inputs output state error"
_OF_SPANS = "span_id error arguments output output_messages input_messages system_instructions"


def has_text(text: str, period: str) -> str:
    """Give a condition on `stored_runs`. `period` limits the scan of spans."""
    in_spans = f"SELECT run_id FROM stored_spans WHERE {period} AND ({_in_any(_OF_SPANS, text)})"
    return f"({_in_any(_OF_RUNS, text)} OR run_id IN ({in_spans}))"


def _in_any(columns: str, text: str) -> str:
    # Unlike lower(), a pattern makes no copy of the text that it reads.
    pattern = literal("".join(map(_spellings, text)))
    return " OR ".join(f"regexp_matches({name}, {pattern}, 'i')" for name in columns.split())


def _spellings(character: str) -> str:
    """Give a pattern for a character as it is, and as JSON may have escaped it."""
    plain = character if re.fullmatch("[A-Za-z0-9]", character) else rf"\x{{{ord(character):x}}}"
    cases = {character, character.lower(), character.upper()}
    escapes = {json.dumps(each)[1:-1] for each in cases if len(each) == 1} - cases
    patterns = [each.replace("\\", "\\\\") for each in sorted(escapes)]
    return f"(?:{'|'.join([plain, *patterns])})" if patterns else plain
