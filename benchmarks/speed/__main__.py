"""Measure crewtrace beside each peer, and print a Markdown table. Exits 1 if a target is missed."""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed import checking, growing, importing, kickoffs, receiving

# Each is given a folder for its files. Those that read stores share theirs.
WRITING = {
    "kickoff": kickoffs.figures,
    "receive": receiving.figures,
    "import": importing.figures,
    "endurance": kickoffs.growth,
}
READING = {
    "check.three": checking.three_rules,
    "check.ten": checking.ten_rules,
    "check.session": checking.session_rules,
    "check.small": checking.small_store,
    "size.rules": growing.ten_rules,
    "size.last": growing.last_ten,
    "size.show": growing.show,
    "size.fold": growing.fold,
}
ROWS = WRITING | READING


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    names = f"{', '.join(ROWS)}, or all of check or size"
    parser.add_argument("rows", nargs="*", metavar="ROW", help=names)
    parser.add_argument(
        "--stores",
        type=Path,
        metavar="FOLDER",
        help="keep the large stores here for the next run. Empty it when what is stored changes",
    )
    options = parser.parse_args()
    chosen = []
    for name in options.rows or ROWS:
        if not (rows := [row for row in ROWS if name in (row, row.partition(".")[0])]):
            parser.error(f"no row {name}. Choose from {names}")
        chosen += rows
    print("| work | crewtrace | beside | ratio | target |\n| --- | --- | --- | --- | --- |")
    missed = False
    with tempfile.TemporaryDirectory(prefix="crewtrace-speed-") as scratch:
        stores = options.stores or Path(scratch)
        stores.mkdir(parents=True, exist_ok=True)
        for row in dict.fromkeys(chosen):
            began = time.monotonic()
            for figure in ROWS[row](stores if row in READING else Path(scratch)):
                print(figure.row(), flush=True)
                missed |= not figure.is_met
            print(f"{row} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return int(missed)


sys.exit(main())
