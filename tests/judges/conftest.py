import re

import pytest

from tests.support.model_server import ScriptedLLM, say


class Model:
    """A judge on loopback. `reply` maps a prompt to a verdict, or to the server's whole reply."""

    def __init__(self, server):
        self.prompts = []
        self.requests = []
        self.reply = lambda _prompt: "yes"
        self.url = server.base_url(self._answer)

    def _answer(self, request):
        self.requests.append(request)
        self.prompts.append(prompt := request["messages"][-1]["content"])
        reply = self.reply(prompt)
        if not isinstance(reply, str | int):
            return reply
        [tag] = re.findall(r"Verdict (\w+): <.*>\Z", prompt)
        return say(f"Reason: It reads so.\nVerdict {tag}: {reply}")


@pytest.fixture
def model(monkeypatch):
    with ScriptedLLM(0) as server:
        model = Model(server)
        monkeypatch.setenv("CREWTRACE_JUDGE_MODEL", "openai/grader")
        monkeypatch.setenv("CREWTRACE_JUDGE_BASE_URL", model.url)
        monkeypatch.delenv("OPENAI_API_KEY", raising=False)
        yield model
