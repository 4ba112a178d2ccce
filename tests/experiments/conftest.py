import re
import shutil
import textwrap
from pathlib import Path

import pytest

from tests.support.cli import crewtrace
from tests.support.model_server import ScriptedLLM, call, say
from tests.support.nested_pytest import inside
from tests.support.warm_workers import warm_workers


class Shop:
    """A project whose model looks the policy up only if told to, and only when it is cool."""

    def __init__(self):
        self.requests = []
        self.has_changed = self.varies = False

    def answer(self, request):
        self.requests.append(request)
        text = " ".join(str(message.get("content")) for message in request["messages"])
        if "Sign the letter" in text:
            return say("Ann")
        if request["messages"][-1]["role"] == "tool":
            greeting = f" Ticket {len(self.requests)}." * self.varies
            return say(f"The policy: {request['messages'][-1]['content']}{greeting}")
        is_able = request["model"] != "gpt-4.1-nano" and request["temperature"] < 1
        if "Look up" in text and request.get("tools") and is_able and not self.has_changed:
            return call("policy", item=re.search(r"Refund the (\w+)", text)[1])
        return say("Of course.")

    def suite(self, target, rest):
        Path("suite.yaml").write_text(f"target: shop:{target}\n{textwrap.dedent(rest)}")

    def run(self, command, *flags):
        result = crewtrace(command, "suite.yaml", "--format", "json", *flags)
        assert result.stdout, result.stderr
        self.code, self.stderr = result.code, result.stderr
        return result.json()


@pytest.fixture
def shop(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)
    project = Shop()
    with inside(tmp_path), warm_workers(), ScriptedLLM(0) as server:
        monkeypatch.setenv("MODEL_URL", server.base_url(project.answer))
        yield project
