"""Time the web app's pages at 1,000 and 100,000 runs, and receiving while people browse.

    python -m benchmarks.web_app FOLDER

The stores are made in FOLDER and judged by three rules, once.
"""

from __future__ import annotations

import argparse
import re
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from shutil import copytree
from statistics import median, quantiles

from benchmarks.speed.stores import RUNS, store_of
from crewtrace.store.database import reading
from tests.support.sidecar import Sidecar, Viewer, until
from tests.support.traces import RunBuilder

RULES = Path(__file__).parent / "speed" / "three_rules.yaml"
FEW_RUNS, BROWSERS, SENT = 1000, 8, 100
_SEARCHED = {
    "stored_runs": "run_id trace_id user_id session_id case_id metadata inputs output state error",
    "stored_spans": "span_id error arguments output output_messages input_messages"
    " system_instructions",
}
_GROUPED = {
    "stored_runs": "run_id status error name user_id experiment git_commit metadata",
    "stored_spans": "run_id span_id kind subject status error",
    "stored_verdicts": "run_id rule verdict message",
}


def timed_ms(work: Callable[[], object], times: int) -> float:
    """Give the median, after one call that warms the caches."""
    work()
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        taken.append(1000 * (time.perf_counter() - began))
    return median(taken)


def scan(store: Path, columns: dict[str, str]) -> None:
    """Read every byte of these columns, and do next to nothing with them."""
    with reading(store) as db:
        for table, names in columns.items():
            found = " OR ".join(f"contains({name}, 'no such text')" for name in names.split())
            db.rows(f"SELECT count(*) FROM {table} WHERE {found}")


def pages(store: Path) -> dict[str, float]:
    with Viewer(store, "--rules", RULES) as app:
        until(lambda: "still to be judged" not in app.http.get("/rules").text, 1800)
    with Viewer(store) as app:

        def page(address: str, times: int = 9) -> float:
            return timed_ms(lambda: app.http.get(address).raise_for_status(), times)

        run = re.findall(r'runs/(\w+)" data-row', app.http.get("/").text)[-1]
        first_s = app.http.get("/overview").elapsed.total_seconds()  # it finds the models' history
        return {
            "the list": page("/"),
            "a run": page(f"/runs/{run}"),
            "the overview": page("/overview"),
            "the overview, at first": 1000 * first_s,
            "a search": page("/?search=no+such+text", 3),
            "a scan of what it reads": timed_ms(lambda: scan(store, _SEARCHED), 3),
            "failures": page("/failures", 3),
            "a scan of what that reads": timed_ms(lambda: scan(store, _GROUPED), 3),
        }


def receiving(store: Path) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        Sidecar(copytree(store, f"{folder}/s")) as sidecar,
    ):
        stop = threading.Event()

        def browse() -> None:
            while not stop.is_set():
                sidecar.http.get("/overview").raise_for_status()

        def send(label: str) -> None:
            taken = []
            for _ in range(SENT):
                run, began = RunBuilder().finish(), time.perf_counter()
                sidecar.send(run)
                taken.append(1000 * (time.perf_counter() - began))
                time.sleep(0.02)
            print(
                f"receiving, {label}: median {median(taken):.1f} ms,"
                f" 95th percentile {quantiles(taken, n=20)[-1]:.0f} ms, longest {max(taken):.0f} ms"
            )

        send("alone")
        browsers = [threading.Thread(target=browse) for _ in range(BROWSERS)]
        for each in browsers:
            each.start()
        send(f"while {BROWSERS} browsers reload the overview")
        stop.set()
        for each in browsers:
            each.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(exist_ok=True)
    few, many = (pages(store_of(folder, runs)) for runs in (FEW_RUNS, RUNS))
    print(f"{'ms':<28}{FEW_RUNS:>8,}{RUNS:>9,}")
    for name, ms in few.items():
        print(f"{name:<28}{ms:>8.0f}{many[name]:>9.0f}{many[name] / ms:>7.1f}x", flush=True)
    for page, bare in (
        ("a search", "a scan of what it reads"),
        ("failures", "a scan of what that reads"),
    ):
        print(f"{page} at {RUNS:,} runs: {many[page] / many[bare]:.1f} scans")
    receiving(store_of(folder, RUNS))


if __name__ == "__main__":
    main()
