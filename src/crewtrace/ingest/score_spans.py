"""Reads the spans that carry a score, which are no part of any run."""

from __future__ import annotations

import unicodedata
from typing import NamedTuple

from crewtrace import conventions as names
from crewtrace.ingest.content import is_withheld
from crewtrace.ingest.rows import run_id_of
from crewtrace.ingest.span_fields import text_of
from crewtrace.model.score import LARGEST_VALUE, WHOLE_RUN, Score, Source
from crewtrace.model.span import Span
from crewtrace.yaml_file import normalise_key


class TimedScore(NamedTuple):
    scored_ns: int
    score: Score


def read(span: Span) -> TimedScore | None:
    """Give the span's score, or None if it is an ordinary span."""
    said = span.attributes
    if names.SCORED_ID not in said:
        return None
    scored, name, scorer, reason = (
        text_of(said, key) or ""
        for key in (names.SCORED_ID, names.EVALUATION_NAME, names.SCORER, names.SCORE_REASON)
    )
    value = said.get(names.EVALUATION_VALUE)
    if not (scored and name and isinstance(value, int | float) and abs(value) <= LARGEST_VALUE):
        return None
    name, scorer = (unicodedata.normalize("NFC", text) for text in (name, scorer))
    span_id = text_of(said, names.SCORED_SPAN_ID) or ""
    source: Source = "model" if said.get(names.SCORE_SOURCE) == "model" else "person"
    identity = run_id_of(scored), WHOLE_RUN, "", span_id, normalise_key(name)
    shown = None if is_withheld(reason) else reason or None
    return TimedScore(span.start_ns, Score(*identity, source, scorer, float(value), shown))
