"""A remote agent that speaks A2A, and a local one whose model hands work to it."""

from contextlib import contextmanager

import pytest

from tests.support.crews import agent
from tests.support.json_server import answering
from tests.support.model_server import say_json


@contextmanager
def payer(state="completed"):
    """Gives its endpoint, and the messages that it has been sent."""
    pytest.importorskip("a2a")
    received = []

    def answer(_path, request):
        if not request:
            return {
                "name": "Payer",
                "description": "Pays",
                "url": url,
                "version": "1",
                "protocolVersion": "0.3.0",
                "preferredTransport": "JSONRPC",
                "defaultInputModes": ["text/plain"],
                "defaultOutputModes": ["text/plain", "application/json"],
                "capabilities": {"streaming": False},
                "skills": [{"id": "pay", "name": "pay", "description": "Pays", "tags": ["pay"]}],
            }
        received.append(request["params"]["message"]["parts"][0]["text"])
        artifact = {"artifactId": "a", "parts": [{"kind": "text", "text": "paid 500"}]}
        task = {"kind": "task", "id": "t", "contextId": "c", "artifacts": [artifact]}
        return {
            "jsonrpc": "2.0",
            "id": request["id"],
            "result": {**task, "status": {"state": state}},
        }

    with answering(answer) as url:
        yield f"{url}/.well-known/agent-card.json", received


def delegating(world, endpoint):
    from crewai.a2a import A2AClientConfig

    replies = [
        say_json(a2a_ids=[endpoint], message="pay 500", is_a2a=True),
        say_json(a2a_ids=[], message="it is settled", is_a2a=False),
    ]
    llm = world.llm(lambda _: replies.pop(0) if len(replies) > 1 else replies[0])
    return agent(llm, a2a=A2AClientConfig(endpoint=endpoint, timeout=10))
