"""The guides that work on the demo's store, each followed in a folder of its own."""

import re
import shutil
from pathlib import Path

import pytest

from crewtrace.rules.packs import pack_path
from tests.examples.pages import ROOT, sections, typed
from tests.support.nested_pytest import inside

OPENING = "crewtrace demo\nexport CREWTRACE_STORE=.crewtrace-demo\n"
GUIDES = [
    page.name for page in sorted(ROOT.glob("docs/*.md")) if OPENING in page.read_text("utf-8")
]
IDS_AND_TIMES = r"\b[0-9a-f]{6,12}\b|\d\d:\d\d:\d\d|\b[\d.]+m?s\b"


@pytest.fixture(scope="module")
def demo_store(tmp_path_factory):
    """What `crewtrace demo` leaves. The command itself would import CrewAI under another $HOME."""
    from crewtrace.demo.experiments import EDITED_PROMPT, PROMPT, run_experiment

    store = tmp_path_factory.mktemp("demo")
    for name, prompt in {"baseline": PROMPT, "unchanged": PROMPT, "edited": EDITED_PROMPT}.items():
        run_experiment(store, name, prompt)
    shutil.copyfile(pack_path("underwriting"), store / "underwriting.yaml")
    return store


def output_of(line):
    command, _, file = line.partition(" > ")
    printed = typed(command)
    if file:
        Path(file).write_text(printed.stdout, "utf-8")
    return printed.stdout + printed.stderr


def words(text):
    return " ".join(re.sub(IDS_AND_TIMES, "…", text).split())


@pytest.mark.parametrize("guide", GUIDES)
def test_the_guide_runs_and_prints_as_written(guide, demo_store, tmp_path, monkeypatch):
    shutil.copytree(demo_store, tmp_path / ".crewtrace-demo")
    monkeypatch.setenv("CREWTRACE_STORE", ".crewtrace-demo")
    monkeypatch.setenv("COLUMNS", "80")
    blocks = [block for section in sections(f"docs/{guide}").values() for block in section]
    with inside(tmp_path):
        Path("rules").mkdir()
        printed = ""
        for block in blocks:
            if block.language == "text":
                for excerpt in block.text.split("...\n"):
                    assert words(excerpt) in words(printed)
            elif block.language != "sh":
                Path(re.match(r"# (\S+)\n", block.text)[1]).write_text(block.text, "utf-8")
            elif block.text != OPENING:
                printed = "".join(map(output_of, block.text.splitlines()))
