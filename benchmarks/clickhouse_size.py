"""Bytes a span in ClickHouse, and what a billion would take.

python -m benchmarks.clickhouse_size [RUNS]
"""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed import workload
from crewtrace.store.database import reading
from crewtrace.store.direct_import import import_files


def main(runs: int = 4000) -> None:
    lines, spans = [], 0
    for run in workload.runs(runs):
        lines.append(workload.as_json(run))
        spans += len(run)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "spans.jsonl")).write_text("\n".join(lines))
        store, started = f"chdb://{folder}/store", time.process_time()
        added = import_files(store, [file], lambda _: None).added
        cpu_s = time.process_time() - started
        assert (added.spans, added.runs) == (spans, runs)
        with reading(store) as db:
            parts = "FROM system.parts WHERE active AND database = 'crewtrace' GROUP BY table"
            for (table,) in db.session.rows(f"SELECT table {parts}"):
                db.session.command(f"OPTIMIZE TABLE crewtrace.{table} FINAL")
            sizes = db.session.rows(
                f"SELECT table, sum(bytes_on_disk), sum(primary_key_bytes_in_memory) {parts}"
                " ORDER BY 2 DESC"
            )
    print(f"{spans:,} spans, {sum(map(len, lines)) / spans:,.0f} bytes each as OTLP/JSON")
    print(f"stored at {spans / cpu_s:,.0f} spans a CPU-second, the engine's work included")
    for table, on_disk, _ in sizes:
        print(f"{table:<20}{on_disk / spans:8.1f} bytes a span")
    on_disk, in_memory = (sum(row[n] for row in sizes) / spans for n in (1, 2))
    print(f"a billion spans: {on_disk:,.0f} GB on disk, {in_memory * 1000:,.0f} MB of index")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
