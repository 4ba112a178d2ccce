"""What was acknowledged, kept outside the store, and the audit of a store against it."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.faults.processes import expect
from crewtrace.store.database import reading
from crewtrace.store.sql_text import is_in

# Every run in the harness has two model calls and one tool call.
_BROKEN = {
    "spans are doubled": "FROM spans GROUP BY trace_id, span_id HAVING count(*) > 1",
    "runs are doubled": "FROM runs GROUP BY run_id HAVING count(*) > 1",
    "runs are ok but not whole": "FROM runs WHERE status = 'ok'"
    " AND (llm_calls, tool_calls) != (2, 1)",
    "runs disagree with their spans": "FROM stored_runs r FULL JOIN"
    " (SELECT run_id, count(*) AS found FROM spans WHERE run_id NOT NULL GROUP BY 1) USING (run_id)"
    " WHERE r.spans IS DISTINCT FROM found",
}


class Promise(NamedTuple):
    """That a span is stored, ended and with this output; with no span, that the run is whole."""

    case: str
    trace_id: str = ""
    span_id: str = ""
    output_md5: str | None = None


class Ledger:
    """An entry is made only after the acknowledgement, so a kill can only leave one out."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.touch()

    def span(self, case: str, trace_id: str, span_id: str, output: str | None) -> None:
        digest = output and hashlib.md5(output.encode(), usedforsecurity=False).hexdigest()
        self._add(Promise(case, trace_id, span_id, digest))

    def run(self, case: str) -> None:
        self._add(Promise(case))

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


def audit(store: Path, promises: Sequence[Promise]) -> str:
    """Read the promises before this is called: each must then show, however fresh."""
    spans = [promise for promise in promises if promise.span_id]
    cases = [promise.case for promise in promises if not promise.span_id]
    with reading(store) as db:
        broken = {what: len(db.rows(f"SELECT 1 {sql}")) for what, sql in _BROKEN.items()}
        ended = db.rows(
            "SELECT trace_id, span_id, md5(output) FROM spans"
            f" WHERE status = 'ok' AND {is_in('trace_id', {span.trace_id for span in spans})}"
        )
        whole = Counter(
            db.rows(f"SELECT case_id FROM runs WHERE status = 'ok' AND {is_in('case_id', cases)}")
        )
    broken["acknowledged spans are lost or changed"] = len({s[1:] for s in spans} - set(ended))
    broken["acknowledged runs are lost or incomplete"] = sum(whole[case,] != 1 for case in cases)
    problems = [f"{number:,} {what}" for what, number in broken.items() if number]
    expect(not problems, "; ".join(problems))
    return f"{len(spans):,} spans and {len(cases):,} runs acknowledged, none lost or doubled"
