import re
from importlib.metadata import version
from pathlib import Path

from crewtrace.testing.cassettes import file
from tests.examples.pages import follow, typed

TOKENS = r"[\d,]+ of [\d,]+ tokens"


def test_unchanged_asks_nothing_and_an_edit_to_the_last_task_pays_for_it_alone(example):
    notes = example("release-notes")
    original = Path("notes.py").read_text()
    made_with = {file.read(path).crewai for path in Path().glob("recordings/notes/*.yaml")}
    if is_stale := made_with != {version("crewai")}:
        typed(notes.record)

    unchanged, _, edited, *_ = follow(notes.readme["Release notes"], TOKENS if is_stale else "…")

    before, after = (
        int(re.search(r"of ([\d,]+) tokens", each.stdout)[1].replace(",", ""))
        for each in (unchanged, edited)
    )
    assert 0 < after - before < 50
    assert Path("notes.py").read_text() == original
