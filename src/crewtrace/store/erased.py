"""Remembers which runs were erased, so that a late span or score cannot bring one back."""

from __future__ import annotations

import hashlib
import logging
import time
from collections.abc import Collection, Iterable, Sequence

from crewtrace import conventions as names
from crewtrace.ingest.rows import run_id_of
from crewtrace.ingest.span_fields import text_of
from crewtrace.model.span import Span
from crewtrace.store.protocol import Store
from crewtrace.store.sql_text import is_among
from crewtrace.text import count

_log = logging.getLogger("crewtrace")


def owner(span: Span) -> str:
    """Give the id of the run that a span or a score names, or else that of its trace."""
    stated = text_of(span.attributes, names.SCORED_ID) or text_of(span.attributes, names.RUN_ID)
    return run_id_of(stated) if stated else span.trace_id


def remember(db: Store, ids: Iterable[str]) -> None:
    now = time.time_ns()
    rows = [{"digest": _digest(each), "erased_ns": now} for each in ids]
    db.put("stored_erased", rows, key=["digest"])


def among(db: Store, ids: Collection[str]) -> set[str]:
    """Give those of the ids of runs and traces that were erased."""
    by_digest = {_digest(each): each for each in ids}
    rows = db.rows(f"SELECT digest FROM stored_erased WHERE {is_among(by_digest, 'digest')}")
    return {by_digest[digest] for (digest,) in rows}


def left_out(db: Store, spans: Sequence[Span]) -> Sequence[Span]:
    """Give the spans without those of erased runs."""
    if not db.rows("SELECT 1 FROM stored_erased LIMIT 1"):
        return spans
    owners = list(map(owner, spans))
    gone = among(db, set(owners))
    kept = [span for span, its in zip(spans, owners, strict=True) if its not in gone]
    if gone:
        _log.warning(
            "crewtrace: left out %s of erased runs.", count(len(spans) - len(kept), "span")
        )
    return kept


def _digest(id_: str) -> str:
    return hashlib.sha256(f"erased {id_}".encode()).hexdigest()[:32]
