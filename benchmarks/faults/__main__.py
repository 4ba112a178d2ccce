"""Put a store through faults, and check it against a ledger of what was acknowledged.

Exits 1 if a promise is broken, or else 3 if this machine does not allow a part. Linux only.
"""

from __future__ import annotations

import argparse
import importlib
import os
import random
import resource
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from benchmarks.faults.processes import CannotRun, Failed, in_child

# Each is the module and function of a part. They import CrewAI, which must wait for its settings.
PARTS = {
    "kills": "duckdb_storm.everything",
    "planted": "duckdb_storm.planted",
    "forks": "mishaps.forks",
    "full-disk": "disks.full",
    "read-only": "disks.read_only",
    "damage": "mishaps.damage",
    "shell": "mishaps.shell",
    "clock": "mishaps.clock",
    "limits": "limits.limits",
}
LONG_PARTS = {"grpc": "duckdb_storm.over_grpc", "clickhouse": "clickhouse_storm.everything"}
KILLS = {"kills": 1000, "grpc": 300, "clickhouse": 300}  # in a long run
_LONGEST_PART_S = 4 * 3600


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    names = ", ".join(every := PARTS | LONG_PARTS)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {names}")
    parser.add_argument("--long", action="store_true", help="every part, and more of each")
    parser.add_argument("--kills", type=int, metavar="N", help="in each part that kills")
    parser.add_argument("--seed", type=int, default=0, help="for aims, contents and damage")
    asked = parser.parse_args()
    if unknown := set(asked.parts) - set(every):
        parser.error(f"no part {', '.join(sorted(unknown))}. Choose from {names}")
    if asked.kills is not None and asked.kills not in range(100, 15_001, 100):
        parser.error("--kills is a multiple of 100, up to 15000")
    sizes = {part: asked.kills or usual * asked.long for part, usual in KILLS.items()}
    with tempfile.TemporaryDirectory(prefix="crewtrace-faults-") as name:
        folder = Path(name)
        _keep_offline(folder)
        from benchmarks.faults.warming import warm

        warm(folder)
        verdicts = {
            _run(part, folder, asked.seed, sizes.get(part, asked.long))
            for part in asked.parts or (every if asked.long else PARTS)
        }
    return 1 if "FAILED" in verdicts else 3 if "not run" in verdicts else 0


def _keep_offline(folder: Path) -> None:
    for name in [name for name in os.environ if name.startswith(("CREWTRACE_", "OTEL_"))]:
        del os.environ[name]
    os.environ.update(
        CREWAI_DISABLE_TELEMETRY="true",
        CREWAI_DISABLE_VERSION_CHECK="true",
        CREWAI_TRACING_ENABLED="false",
        CREWAI_TESTING="true",
        CREWAI_STORAGE_DIR=str(folder / "crewai"),
        LITELLM_LOCAL_MODEL_COST_MAP="true",
    )


def _run(part: str, folder: Path, seed: int, size: int) -> str:
    """`size` is the number of kills, or for the other parts whether the run is long."""
    module, function = (PARTS | LONG_PARTS)[part].split(".")
    work = getattr(importlib.import_module(f"benchmarks.faults.{module}"), function)
    place = Path(tempfile.mkdtemp(dir=folder))
    began, cpu_before = time.monotonic(), _children_cpu_s()
    try:
        rng = random.Random(f"{seed} {part}")
        verdict, text = "ok", in_child(work, place, rng, size, within_s=_LONGEST_PART_S)
    except Failed as failure:
        verdict, text = "FAILED", str(failure)
    except CannotRun as reason:
        verdict, text = "not run", str(reason)
    took = f"{time.monotonic() - began:.0f} s, {_children_cpu_s() - cpu_before:.1f} s of CPU"
    print(f"{part}: {verdict} ({took})\n{textwrap.indent(text, '  ')}", flush=True)
    return verdict


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


sys.exit(main())
