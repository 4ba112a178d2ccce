"""`crewtrace check` as a whole process: beside pydantic-evals, a bare scan, and bare imports."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from crewtrace.store.access import FOR_READING

from benchmarks.speed.measuring import CREWTRACE, PROGRAMS, Cost, Figure, agree, cost, in_turn
from benchmarks.speed.peers import python_of
from benchmarks.speed.stores import DISTINCT_RUNS, lines, store_of

RUNS = 100_000
THREE_RULES = [Path(__file__).with_name("three_rules.yaml")]
TEN_RULES = [*THREE_RULES, Path(__file__).with_name("seven_more_rules.yaml")]
# What the ten rules read, to decide and to explain. Hashing makes DuckDB read each value.
_READ = {
    "stored_spans": "run_id span_id kind subject status start_ns end_ns outcome arguments "
    "arguments_digest error agent task step input_tokens output_tokens",
    "stored_runs": "run_id trace_id root_span_id case_id experiment status start_ns end_ns "
    "input_tokens output_tokens usage_complete tools_complete llm_complete output output_cut "
    "outline outline_digest",
}
_SCAN = """
import duckdb, sys
connection = duckdb.connect()
connection.execute(f"ATTACH '{sys.argv[1]}' AS store ({sys.argv[2]}); USE store")
print([connection.execute(query).fetchall() for query in sys.argv[3:]])
"""


def check(store: Path, rules: list[Path], *options: str) -> Cost:
    command = [*CREWTRACE, "check", *rules, "--store", store, "--format", "json", *options]
    return cost(command, exits=(0, 1))


def figures(folder: Path) -> Iterator[Figure]:
    yield _beside_span_queries(folder)
    yield from _beside_a_scan(store_of(folder, RUNS))
    yield _beside_imports(store_of(folder, 10))


def _beside_span_queries(folder: Path) -> Figure:
    files = [lines(folder, DISTINCT_RUNS)[0]] * (RUNS // DISTINCT_RUNS)
    [ours] = in_turn(3, lambda: check(store_of(folder, RUNS), THREE_RULES))
    theirs = cost([python_of("pydantic-evals"), PROGRAMS / "span_queries.py", *files])
    violated = {rule["name"]: rule["violated"] for rule in json.loads(ours.output)["rules"]}
    agree("the runs that break each rule", crewtrace=violated, peer=json.loads(theirs.output))
    return Figure(
        f"3 rules on {RUNS:,} runs",
        f"{ours.wall_s:.2f} s",
        f"pydantic-evals {theirs.wall_s:.0f} s",
        theirs.wall_s / ours.wall_s,
        at_least=20,
    )


def _beside_a_scan(store: Path) -> Iterator[Figure]:
    scans = [
        f"SELECT count(*), bit_xor(hash({', '.join(columns.split())})) FROM {table}"
        for table, columns in _READ.items()
    ]
    scan = [sys.executable, "-c", _SCAN, store / "traces.duckdb", FOR_READING, *scans]
    ours, floor = in_turn(15, lambda: check(store, TEN_RULES), lambda: cost(scan))
    applied = {rule["applied"] for rule in json.loads(ours.output)["rules"]}
    agree("the runs that each rule applied to", crewtrace=applied, stored={RUNS})
    work = f"10 mixed rules on {RUNS:,} runs"
    ratio = ours.wall_s / floor.wall_s
    yield Figure(work, f"{ours.wall_s:.2f} s", f"one scan {floor.wall_s:.2f} s", ratio, at_most=3)
    yield Figure("their peak memory", f"{ours.peak_mb:.0f} MB", "1 GB", ours.peak_mb / 1e3, 1)


def _beside_imports(store: Path) -> Figure:
    imports = [sys.executable, "-c", "import duckdb, typer; from pydantic import BaseModel"]
    ours, floor = in_turn(11, lambda: check(store, THREE_RULES), lambda: cost(imports))
    agree("the runs checked", crewtrace=json.loads(ours.output)["runs"], stored=10)
    return Figure(
        "`check` on 10 runs",
        f"{ours.wall_s:.2f} s",
        f"importing duckdb, typer and pydantic {floor.wall_s:.2f} s",
        ours.wall_s / floor.wall_s,
        at_most=2,
    )
