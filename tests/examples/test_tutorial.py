"""Every code block of the tutorial, on CrewAI's own scaffold, with a model on loopback."""

import re
import subprocess
from pathlib import Path

import pytest

from crewtrace.yaml_file import YamlFile
from tests.examples.pages import follow, sections, typed
from tests.support.cli import crewtrace
from tests.support.model_server import ScriptedLLM, say

TUTORIAL = sections("docs/tutorial.md")
JSON_CREWS = "A JSON crew"
# Figures follow CrewAI's wording. The first line counts warnings, and one of those is on time.
VARYING = r"(?<=on 3 runs: 1 failed).*|\w*\d[\w,.]*"


def write_at_length(request):
    """As many points as the task asks for, then a section for each."""
    prompt = "\n".join(message["content"] for message in request["messages"])
    if asked := re.search(r"(\d+) bullet points", prompt):
        return say("- A finding, with a few words on why it matters.\n" * int(asked[1]))
    topic = re.search(r"tide pools|sourdough|chess openings", prompt)
    section = f"## On {topic and topic[0]}\n{'A sentence of the report. ' * 8}\n"
    return say(section * max(prompt.count("- A finding"), 1))


@pytest.fixture
def server(monkeypatch):
    with ScriptedLLM(0) as server:
        settings = {
            "OPENAI_BASE_URL": server.base_url(write_at_length),
            "OPENAI_API_KEY": "unused",
            "MODEL": "openai/gpt-4o-mini",
            "GIT_CONFIG_GLOBAL": str(Path("gitconfig").resolve()),
        }
        Path("gitconfig").write_text("[user]\nname = test\nemail = test@example.com\n")
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        yield server


def gate_of_a_pull_request():
    """The workflow's step, in a fresh clone. Bash works out the command's arguments."""
    typed("git clone . ../clone")
    typed("cd ../clone")
    job = YamlFile(Path(".github/workflows/crewtrace.yml")).data["jobs"]["check"]
    [step] = [step["run"] for step in job["steps"] if step.get("id") == "check"]
    script = 'GITHUB_EVENT_NAME=pull_request; crewtrace() { printf "%s\\n" "$@"; }\n' + step
    return crewtrace(*subprocess.check_output(["bash", "-ec", script], text=True).splitlines())


def test_from_a_scaffold_to_a_blocked_pull_request(server):
    for heading, blocks in TUTORIAL.items():
        if heading != JSON_CREWS:
            asked = len(server.ledger)
            follow(blocks, VARYING)
            assert "Replay" not in heading or len(server.ledger) == asked

    blocked = gate_of_a_pull_request()
    assert blocked.code == 1
    assert re.search(r"(?m)^\+ .*40 bullet points", blocked.stdout)
    assert "tokens do not grow" in Path("report.html").read_text("utf-8")
    assert "<failure" in Path("junit.xml").read_text("utf-8")


def test_a_json_crew_is_a_target(server, monkeypatch):
    monkeypatch.setenv("CREWAI_DMN", "true")  # takes the wizard's defaults
    typed("crewai create crew briefing --provider openai")
    typed("cd briefing")
    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(Path("storage").resolve()))
    follow(TUTORIAL[JSON_CREWS])
    assert not Path("storage/memory").exists()
    assert server.ledger
