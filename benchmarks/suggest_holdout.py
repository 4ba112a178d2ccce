"""How many suggested rules hold on runs that they were not mined from.

    python benchmarks/suggest_holdout.py traces.otlp.jsonl.gz --split experiment

The runs are split into folds. Each fold is held out in turn: rules are suggested from the rest,
and checked on it. Exits 1 if, over all folds, too few of the rules that applied held.
"""

from __future__ import annotations

import argparse
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from crewtrace.compare import check
from crewtrace.errors import CrewtraceError
from crewtrace.integrations.judge_client import connect
from crewtrace.rules import loader
from crewtrace.store.database import reading
from crewtrace.store.direct_import import import_files
from crewtrace.store.selection import Selection
from crewtrace.suggest.candidate import Rank
from crewtrace.suggest.pipeline import mine
from crewtrace.suggest.rule_file import rule_file

TARGET = 0.9
COLUMNS = {"experiment": "experiment", "case": "case_id", "run": "run_id"}


def folds(store: Path, split: str, number: int) -> dict[str, list[str]]:
    """A fold for each experiment, or cases or runs dealt at random into `number` folds."""
    with reading(store) as db:
        rows = db.rows(f"SELECT run_id, coalesce({COLUMNS[split]}, '') FROM stored_runs")
    groups = sorted({group for _, group in rows})
    if split != "experiment":
        random.Random(0).shuffle(groups)
    names = {g: g if split == "experiment" else f"fold {n % number}" for n, g in enumerate(groups)}
    return {
        name: [run for run, group in rows if names[group] == name]
        for name in sorted(set(names.values()))
    }


def held_out(store: Path, name: str, mined_from: list[str], checked: list[str]) -> Counter[str]:
    mined = mine(store, Selection(runs=tuple(mined_from)))
    if not mined.rules:
        raise CrewtraceError(f"without {name}, there are no rules: {mined.shortfall}")
    path = store.parent / "suggested.yaml"
    path.write_text(rule_file(mined), encoding="utf-8")
    request = check.CheckRequest(loader.load([path]))
    results = check.check_store(request, store, Selection(runs=tuple(checked)), connect)[0].rules
    tally: Counter[str] = Counter()
    for suggestion, result in zip(mined.rules, results, strict=True):
        if result.verdict != "untriggered":
            kinds = ["all", *(["behaviour"] if suggestion.candidate.rank < Rank.HEALTH else [])]
            tally.update(kinds)
            tally.update(f"{kind} held" for kind in kinds if result.verdict == "pass")
    print(f"{name}: {summary(tally)}; {len(results) - tally['all']} did not apply")
    for result in results:
        if result.verdict in ("fail", "undecided"):
            print(f"    {result.verdict}: {result.name} ({result.violated} of {result.applied})")
    return tally


def summary(tally: Counter[str]) -> str:
    share = tally["all held"] / (tally["all"] or 1)
    return (
        f"{tally['all held']} of {tally['all']} held ({share:.1%}), "
        f"{tally['behaviour held']} of {tally['behaviour']} without health and budgets"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="+", type=Path, help="anything that `import` reads")
    parser.add_argument("--split", choices=COLUMNS, default="experiment")
    parser.add_argument("--folds", type=int, default=4, help="for a split by case or run")
    arguments = parser.parse_args()
    total: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store")
        if problems := import_files(store, arguments.files, lambda _: None).problems:
            raise CrewtraceError("\n".join(problems))
        parts = folds(store, arguments.split, max(arguments.folds, 1))
        if len(parts) < 2:
            raise CrewtraceError(f"a split by {arguments.split} gives one fold. Try another")
        for name, checked in parts.items():
            rest = [run for other, runs in parts.items() if other != name for run in runs]
            total += held_out(store, name, rest, checked)
    print(f"together: {summary(total)}")
    return 0 if total["all held"] >= TARGET * total["all"] > 0 else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CrewtraceError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
