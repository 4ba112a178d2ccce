"""`crewtrace check` as a whole process: beside pydantic-evals, a bare scan, and bare imports."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.speed.measuring import CREWTRACE, PROGRAMS, Cost, Figure, agree, cost, in_turn
from benchmarks.speed.peers import python_of
from benchmarks.speed.stores import RUNS, lines_of, store_of
from crewtrace.store.duckdb.connection import FOR_READING

THREE_RULES = [Path(__file__).with_name("three_rules.yaml")]
TEN_RULES = [*THREE_RULES, Path(__file__).with_name("seven_more_rules.yaml")]
# What the ten rules read, to decide and to explain. Hashing makes DuckDB read each value.
_READ = {
    "stored_spans": "run_id span_id kind subject status start_ns end_ns outcome arguments "
    "arguments_digest error agent task step input_tokens output_tokens",
    "stored_runs": "run_id trace_id root_span_id case_id experiment status start_ns end_ns "
    "input_tokens output_tokens usage_complete tools_complete llm_complete output output_cut",
}
_BY_SESSION = {
    "a lookup": "each_call: issue_refund, preceded_by: {tool: policy_lookup, same: policy_id}",
    "a count": "calls: {tool: issue_refund, times: at most 4}",
    "a budget": "tokens: at most 600k",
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


def three_rules(folder: Path) -> Iterator[Figure]:
    store = store_of(folder, RUNS)
    [ours] = in_turn(5, lambda: check(store, THREE_RULES))
    peer = [python_of("pydantic-evals"), PROGRAMS / "span_queries.py"]
    theirs = cost([*peer, lines_of(folder, RUNS)])
    violated = {rule["name"]: rule["violated"] for rule in json.loads(ours.output)["rules"]}
    agree("the runs that break each rule", crewtrace=violated, peer=json.loads(theirs.output))
    yield Figure(
        f"3 rules on {RUNS:,} runs",
        str(ours),
        f"pydantic-evals {theirs}",
        theirs.wall_s / ours.wall_s,
        at_least=20,
    )


def ten_rules(folder: Path) -> Iterator[Figure]:
    store = store_of(folder, RUNS)
    scans = [
        f"SELECT count(*), bit_xor(hash({', '.join(columns.split())})) FROM {table}"
        for table, columns in _READ.items()
    ]
    scan = [sys.executable, "-c", _SCAN, store / "traces.duckdb", FOR_READING, *scans]
    ours, floor = in_turn(15, lambda: check(store, TEN_RULES), lambda: cost(scan))
    report = json.loads(ours.output)
    agree("the runs checked", crewtrace=report["runs"], stored=RUNS)
    broken = sum(0 < rule["violated"] < rule["applied"] / 2 for rule in report["rules"])
    agree("the rules that some runs break and most keep", crewtrace=broken, written=10)
    work = f"10 mixed rules on {RUNS:,} runs"
    ratio = ours.wall_s / floor.wall_s
    yield Figure(work, str(ours), f"one scan {floor}", ratio, at_most=3)
    yield Figure("their peak memory", f"{ours.peak_mb:.0f} MB", "1 GB", ours.peak_mb / 1e3, 1)


def session_rules(folder: Path) -> Iterator[Figure]:
    store = store_of(folder, RUNS)
    for kind, rule in _BY_SESSION.items():
        files = {per: folder / f"{kind} per {per}.yaml" for per in ("session", "run")}
        for per, file in files.items():
            file.write_text(f"rules:\n  {kind}: {{per: {per}, {rule}}}\n")
        ours, by_run = in_turn(5, *(partial(check, store, [file]) for file in files.values()))
        agree("the runs checked", crewtrace=json.loads(ours.output)["runs"], stored=RUNS)
        ratio = ours.wall_s / by_run.wall_s
        yield Figure(f"{kind} by session, {RUNS:,} runs", str(ours), f"by run {by_run}", ratio, 2)


def small_store(folder: Path) -> Iterator[Figure]:
    store = store_of(folder, 10)
    imports = [sys.executable, "-c", "import duckdb, typer; from pydantic import BaseModel"]
    ours, floor = in_turn(11, lambda: check(store, THREE_RULES), lambda: cost(imports))
    agree("the runs checked", crewtrace=json.loads(ours.output)["runs"], stored=10)
    yield Figure(
        "`check` on 10 runs",
        str(ours),
        f"importing duckdb, typer and pydantic {floor}",
        ours.wall_s / floor.wall_s,
        at_most=2,
    )
