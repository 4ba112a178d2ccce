import re
from pathlib import Path

import pytest

from tests.examples.pages import commands, follow, typed

FLOW = Path("triage/flow.py")


@pytest.fixture
def claims(example):
    return example("claims")


def test_every_branch_replays_and_a_mistake_in_the_router_is_caught(claims):
    replaying, *breaking = claims.readme["Claim triage"]
    with_crewtrace, with_pytest = commands([replaying])
    original = FLOW.read_text()

    passed = claims.replay(with_crewtrace).stdout
    assert "5 cases: 5 passed" in passed and "no case took" not in passed
    assert "5 passed" in claims.replay(with_pytest).stdout

    _, failed, _ = follow(breaking)
    assert "no case took the branch large" in failed.stdout
    assert FLOW.read_text() == original


def test_recordings_in_another_crewai_s_words_say_so_and_are_made_again(claims):
    for path in Path().glob("recordings/claims/*.yaml"):
        text = re.sub(r"(?m)^crewai: .*", "crewai: 1.0.0", path.read_text())
        path.write_text(text.replace("Current Task:", "Your job:"))
    command = f"{commands(claims.readme['Claim triage'])[0]} -k window"
    claims.record += " -k window"

    stale = typed(f"{command}  # exits 1").stdout
    assert "- Your job: Look up policy P-1" in stale and "made with CrewAI 1.0.0" in stale
    assert "1 case: 1 passed" in claims.replay(command).stdout
