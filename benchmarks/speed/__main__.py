"""Measure crewtrace beside each peer, and print a Markdown table. Exits 1 if a target is missed."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import checking, growing, importing, kickoffs, receiving

PARTS = {
    "kickoff": kickoffs.figures,
    "receive": receiving.figures,
    "import": importing.figures,
    "check": checking.figures,
    "size": growing.figures,
    "endurance": kickoffs.growth,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    chosen = parser.parse_args().parts or list(PARTS)
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"no part {', '.join(sorted(unknown))}. Choose from {', '.join(PARTS)}")
    print("| work | crewtrace | beside | ratio | target |\n| --- | --- | --- | --- | --- |")
    missed = False
    with tempfile.TemporaryDirectory(prefix="crewtrace-speed-") as folder:
        for part in chosen:
            for figure in PARTS[part](Path(folder)):
                print(figure.row(), flush=True)
                missed |= not figure.is_met
    return int(missed)


sys.exit(main())
