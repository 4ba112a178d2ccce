"""Every snippet of the pages on testing, run in order in one project."""

import re
import shlex
from pathlib import Path

import pytest

from crewtrace.testing.cassettes import file
from tests.support.cli import crewtrace
from tests.support.nested_pytest import inside, run_pytest

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def command(folder, line):
    if "4f2a9c" in line:
        [run] = crewtrace("runs", "--last", 1, "--format", "json").json()
        line = line.replace("4f2a9c", run["run_id"])
    program, *args = shlex.split(line, comments=True)
    if program == "pytest":
        session = run_pytest(folder, *args)
        code, printed = session.code, session.output
    else:
        result = crewtrace(*args)
        code, printed = result.code, result.stdout + result.stderr
    assert code == (1 if line.endswith("# exits 1") else 0), f"{line}\n{printed}"
    return printed


@pytest.mark.parametrize(
    "page",
    [
        "scripted-model.md",
        "replay.md",
        "isolation.md",
        "golden-sets.md",
        "conversations.md",
        "pytest.md",
    ],
)
def test_the_page_runs_as_written(page, tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "helpdesk.py").write_text(blocks("scripted-model.md")[0][1])
    printed = ""
    with inside(folder):
        for kind, block in blocks(page):
            if named := re.match(r"# (\S+)\n", block):
                (folder / named[1]).write_text(block)
            elif kind == "csv":
                (folder / "orders.csv").write_text(block)
            elif kind == "python":
                exec(block, {})
            elif kind == "sh":
                printed = "".join(command(folder, line) for line in block.splitlines())
            else:
                for line in block.splitlines():
                    assert " ".join(line.split()) in " ".join(printed.split())


def test_the_recording_in_the_reference_can_be_read(tmp_path):
    [(_, shown)] = blocks("reference/recordings.md")
    (path := tmp_path / "recording.yaml").write_text(shown)
    assert file.read(path).tool_calls[0].tool == "order_status"
