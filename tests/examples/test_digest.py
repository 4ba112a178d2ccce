"""The README's commands. Two run all 30 days; the rest take one or two, to save time."""

import json
from pathlib import Path

import pytest

from tests.examples.pages import Block, commands, follow, sections, typed
from tests.support.cli import crewtrace
from tests.support.model_server import ScriptedLLM, call, say, say_json

TASKS = Path("newsdesk/config/tasks.yaml")
REMOVED = "-   Always include the URL for each figure."
SOURCED = "every figure has a source"


@pytest.fixture
def digest(example):
    return example("digest")


def keep_days(days):
    table = Path("days.csv")
    table.write_text("".join(table.read_text().splitlines(keepends=True)[: days + 1]))


def test_removing_a_line_blocks_and_the_first_screen_shows_it(digest):
    unchanged, removal, shown, undoing = digest.readme["News digest"]
    original = TASKS.read_text()
    assert not Path(".crewtrace").exists()

    _, blocked = follow([removal, shown])

    assert blocked.code == 1
    lines = blocked.stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert REMOVED in lines[:24]
    assert f"FAIL  {SOURCED}  (broken in 9 of 30 runs)" in lines[:24]
    assert "held in 21 of 30 cases, down from 29" in "".join(lines[:24])
    assert "PASS  the crew completes in budget  (30 runs)" in lines
    assert "PASS  the digest fits its schema  (30 runs)" in lines
    [show] = [line for line in lines if "crewtrace show" in line]
    assert "according to the keeper" in typed(show).stdout

    follow([undoing, Block("sh", f"{unchanged.text.strip()} -k apr-03")])
    assert TASKS.read_text() == original


def test_every_day_replays_and_29_have_their_sources(digest):
    command, _ = commands(digest.readme["From recordings"])
    digest.replay(f"{command} -o report.json")

    report = json.loads(Path("report.json").read_text())
    [rule] = [rule for rule in report["rules"] if rule["name"] == SOURCED]
    assert (rule["verdict"], rule["applied"], rule["violated"]) == ("pass", 30, 1)
    assert (rule["broken_cases"], rule["fixed_cases"]) == ([], [])
    ran = crewtrace("sql", "select distinct executions from tool_calls", "--format", "json")
    assert ran.json() == [{"executions": 0}]


def test_pytest_replays_and_a_changed_prompt_fails_with_a_diff(digest):
    _, command = commands(digest.readme["From recordings"])
    keep_days(2)
    assert "2 passed, 1 skipped" in digest.replay(command).stdout

    typed(commands(digest.readme["News digest"])[1])
    failed = typed(f"{command} -k apr-01  # exits 1")
    assert "- Always include the URL for each figure." in failed.stdout


def test_it_can_be_recorded_from_a_model_over_http(digest, monkeypatch):
    story = {"headline": "Ferry", "summary": "The ferry costs more.", "url": None}

    def model(request):
        if request["messages"][-1]["role"] == "tool":
            return say("The ferry costs more.")
        if request.get("tools"):
            return call("read_wire", date="2031-04-01")
        return say_json(date="2031-04-01", stories=[story])

    keep_days(1)
    monkeypatch.setenv("EXAMPLE_MODEL", "openai/gpt-4o-mini")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    with ScriptedLLM(0) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url(model))
        typed(digest.record)
    billed = sum(each.prompt_tokens + each.completion_tokens for each in server.ledger)
    [day] = json.loads(Path("baseline.json").read_text())["cases"].values()
    assert day["measurements"]["tokens"] == [billed]

    monkeypatch.delenv("OPENAI_API_KEY")
    typed(commands(digest.readme["From recordings"])[0])


def test_the_guide_to_experiments_runs_as_written(digest):
    guide = sections("docs/experiments.md")
    [mutated] = follow(guide["Would the suite notice?"])
    assert "-     Always include the URL for each figure." in mutated.stdout.partition("CAUGHT")[2]

    *_, bisected = follow(guide["Which edit broke it?"])
    assert "FOUND: Undoing 1 of 4 edits" in bisected.stdout

    _, variants = guide["Which model will do?"]
    suite = Path("digest.suite.yaml")
    suite.write_text(suite.read_text() + variants.text)
    compared = typed(
        "crewtrace test digest.suite.yaml -k apr-01 --variants --format json # exits 3"
    )
    assert [each["models"] for each in compared.json()["variants"]] == [
        *(["scripted"], ["scripted"], ["gpt-4o-mini"]),
    ]
