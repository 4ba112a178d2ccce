"""What was acknowledged, kept outside the store, and the audit of a store against it."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from benchmarks.faults.processes import expect
from crewtrace.store.database import reading
from crewtrace.store.sql_text import is_in

# Every run in the harness has two model calls and one tool call.
_PARTIAL = "FROM runs WHERE status = 'ok' AND (llm_calls != 2 OR tool_calls != 1)"
_COUNTED = "(SELECT run_id, count(*) AS found FROM spans WHERE run_id IS NOT NULL GROUP BY 1) s"
_BROKEN = {
    "spans are doubled": "FROM spans GROUP BY trace_id, span_id HAVING count(*) > 1",
    "runs are doubled": "FROM runs GROUP BY run_id HAVING count(*) > 1",
    "captured runs are ok but not whole": f"{_PARTIAL} AND coalesce(user_id, '') NOT LIKE 'user-%'",
}
# With no transactions and several spools, these may show while a write is under way.
_HALF_WRITTEN = {
    # Another tool's top span does not say how many spans are to come.
    "runs are ok but not whole": _PARTIAL,
    "runs disagree with their spans": f"FROM stored_runs r LEFT JOIN {_COUNTED} USING (run_id)"
    " WHERE r.spans != coalesce(found, 0)",
    "spans have no run": "FROM spans WHERE run_id NOT IN (SELECT run_id FROM stored_runs)",
}


class Promise(NamedTuple):
    """That a span is stored and ended, a run whole, a score stored, or a run gone for good."""

    kind: Literal["span", "run", "score", "erasure"]
    case: str = ""
    trace_id: str = ""
    span_id: str = ""
    value: str | float | None = None  # the MD5 of a span's output, or a score


class Ledger:
    """An entry is made only after the acknowledgement, so a kill can only leave one out."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.touch()

    def span(self, case: str, trace_id: str, span_id: str, output: str | None) -> None:
        self._add(Promise("span", case, trace_id, span_id, _md5(output)))

    def run(self, case: str) -> None:
        self._add(Promise("run", case))

    def score(self, trace_id: str, value: float) -> None:
        self._add(Promise("score", trace_id=trace_id, value=value))

    def erasure(self, trace_id: str) -> None:
        self._add(Promise("erasure", trace_id=trace_id))

    def promises(self, last_bytes: int | None = None) -> list[Promise]:
        with self._path.open("rb") as file:
            if last_bytes:
                file.seek(max(0, self._path.stat().st_size - last_bytes))
            lines = file.read().splitlines()
        whole = (line for line in lines if line.startswith(b"[") and line.endswith(b"]"))
        return [Promise(*json.loads(line)) for line in whole]

    def _add(self, promise: Promise) -> None:
        with self._path.open("ab", 0) as file:
            file.write(b"\n" + json.dumps(promise).encode())  # a kill may have torn the last line


def audit(store: Path | str, promises: Sequence[Promise], *, is_quiet: bool = True) -> str:
    """Read the promises before this is called: each must then show, however fresh."""
    spans, runs, scores, erasures = (
        [promise for promise in promises if promise.kind == kind]
        for kind in ("span", "run", "score", "erasure")
    )
    with reading(store) as db:
        checks = _BROKEN | (_HALF_WRITTEN if is_quiet or db.is_snapshot else {})
        broken = {what: len(db.rows(f"SELECT 1 {sql}")) for what, sql in checks.items()}
        ended = {
            (trace_id, span_id, _md5(output))
            for trace_id, span_id, output in db.rows(
                "SELECT trace_id, span_id, output FROM spans"
                f" WHERE status = 'ok' AND {_of(spans, 'trace_id')}"
            )
        }
        cases = is_in("case_id", {run.case for run in runs})
        whole = Counter(db.rows(f"SELECT case_id FROM runs WHERE status = 'ok' AND {cases}"))
        given = Counter(db.rows(f"SELECT run_id, value FROM scores WHERE {_of(scores, 'run_id')}"))
        broken["rows of erased runs are there"] = sum(
            len(db.rows(f"SELECT 1 FROM {table} WHERE {_of(erasures, 'run_id')}"))
            for table in ("stored_runs", "stored_spans", "stored_scores")
            if erasures
        )
    broken["acknowledged spans are lost or changed"] = len({span[2:] for span in spans} - ended)
    broken["acknowledged runs are lost or incomplete"] = sum(whole[run.case,] != 1 for run in runs)
    broken["acknowledged scores are lost or doubled"] = sum(
        given[score.trace_id, score.value] != 1 for score in scores
    )
    problems = [f"{number:,} {what}" for what, number in broken.items() if number]
    expect(not problems, "; ".join(problems))
    kept = f"{len(spans):,} spans and {len(runs):,} runs acknowledged, none lost or doubled"
    if scores or erasures:
        kept += f"; {len(scores):,} scores kept, and {len(erasures):,} people stayed erased"
    return kept


def _of(promises: Sequence[Promise], column: str) -> str:
    return is_in(column, {promise.trace_id for promise in promises})


def _md5(text: str | None) -> str | None:
    return text and hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
