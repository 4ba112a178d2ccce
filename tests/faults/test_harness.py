import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the harness needs Linux")

SOME = r"[1-9][\d,]*"
KEPT = f"{SOME} spans and {SOME} runs acknowledged, none lost or doubled"


@pytest.fixture(scope="module")
def short_run():
    """In a process of its own, since it forks."""
    command = [sys.executable, "-m", "benchmarks.faults"]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("part", "evidence"),
    [
        ("kills", f"{KEPT}.*{SOME} people.* migration {SOME}.* erasure: swap {SOME}.* sidecar"),
        ("planted", "spans are lost.*spans are doubled"),
        ("forks", KEPT),
        ("full-disk", f"{KEPT}.*refused: crew runs {SOME}"),
        ("read-only", KEPT),
        ("damage", f"{SOME} frames hit.*{KEPT}"),
        ("shell", KEPT),
        ("clock", KEPT),
        ("limits", f"{SOME} limits hold"),
    ],
    ids=lambda value: value if " " not in value else "",
)
def test_the_short_run_passes(short_run, part, evidence):
    found = re.search(rf"^{part}: (.+?) \(.*\n((?:  .*\n|\n)*)", short_run.stdout, re.M)
    assert found, short_run.stdout + short_run.stderr
    verdict, text = found.groups()
    if verdict == "not run":
        pytest.skip(text)
    assert verdict == "ok", text
    assert re.search(evidence, text, re.S), text
