"""Whatever the model is shown decides whether a recorded call is the same call."""

from contextlib import nullcontext
from typing import Any, Literal

import pytest
from crewai.llms.base_llm import BaseLLM
from pydantic import Field, create_model

from crewtrace import CrewtraceError
from crewtrace.testing import recording, replaying
from crewtrace.testing.cassettes import matching
from crewtrace.testing.cassettes.reuser import reusing
from tests.support.model_server import by_turn, say

ANSWER = by_turn(say('{"total": 1}'))


def tool(name="refund", strict=False, **amount):
    schema = {"type": "object", "properties": {"amount": {"type": "number", **amount}}}
    function = {"name": name, "description": "Pay.", "parameters": schema, "strict": strict}
    return {"type": "function", "function": function}


def offering(*tools):
    return {"tools": list(tools)}


def saying(content="Hi", **fields):
    return {"messages": [{"role": "user", "content": content, **fields}]}


def picture(url, **more):
    image = {"type": "image_url", "image_url": {"url": url, **more}}
    return saying([{"type": "text", "text": "What is it?"}, image])


def after_a_call(call_id="a", arguments="{}", name="refund"):
    call = {"id": call_id, "type": "function", "function": {"name": "f", "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": call_id, "name": name, "content": "paid"}
    return {"messages": [{"role": "assistant", "content": None, "tool_calls": [call]}, result]}


def wanting(kind=int, **field):
    return {"response_model": create_model("Bill", total=(kind, Field(**field)))}


def encoded(last):
    return f"data:image/png;base64,{'iVBORw0K' * 2000}{last}"


SHOWN = {
    "an argument's type": (offering(tool()), offering(tool(type="integer"))),
    "an argument's description": (offering(tool()), offering(tool(description="In cents"))),
    "an argument's choices": (offering(tool(enum=[1, 2])), offering(tool(enum=[1, 3]))),
    "the order of tools": (offering(tool(), tool("pay")), offering(tool("pay"), tool())),
    "an image's address": (picture("https://a.test/cat.png"), picture("https://a.test/dog.png")),
    "an image's bytes": (picture(encoded("A")), picture(encoded("B"))),
    "an image's detail": (picture("x", detail="low"), picture("x", detail="high")),
    "a speaker's name": (saying(name="Ada"), saying(name="Bo")),
    "a tool call": (after_a_call(), after_a_call(arguments='{"id": 1}')),
    "a tool result's name": (after_a_call(), after_a_call(name="pay")),
    "an output field's type": (wanting(), wanting(Literal[1, 2])),
    "an output field's description": (wanting(), wanting(description="In cents")),
    "a response format": ({}, {"llm": {"response_format": {"type": "json_object"}}}),
    "instructions": ({"llm": {"instructions": "Be brief"}}, {"llm": {"instructions": "Ramble"}}),
    "a forced tool": ({}, {"llm": {"tool_choice": "none"}}),
    "words after a date": (
        saying("Current Date: 2031-04-01, so pay"),
        saying("Current Date: 2031-04-01, so refuse"),
    ),
}
SAMPLING = {
    "temperature": ({"llm": {"temperature": 0}}, {}),
    "seed": ({"llm": {"seed": 1}}, {"llm": {"seed": 2}}),
    "max_tokens": ({}, {"llm": {"max_tokens": 50}}),
    "stop": ({}, {"llm": {"stop": ["END"]}}),
    "reasoning_effort": ({}, {"llm": {"reasoning_effort": "high"}}),
    "a server's own": (
        {"llm": {"extra_body": {"top_k": 1}}},
        {"llm": {"extra_body": {"top_k": 2}}},
    ),
}
IGNORED = {
    "call ids": (after_a_call("a"), after_a_call("b")),
    "the date": (saying("Current Date: Friday, 2 May 2031"), saying("Current Date: 2031-06-09")),
    "the connection": ({}, {"llm": {"api_key": "other", "timeout": 9, "max_retries": 0}}),
    "a cache mark": (saying(), saying(cache_breakpoint=True)),
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "case.yaml"


@pytest.mark.parametrize("change", [*SHOWN, *SAMPLING, *IGNORED])
def test_what_makes_a_miss(change, world, file):
    before, after = (SHOWN | SAMPLING | IGNORED)[change]

    def requests_made(block, asked):
        arguments, earlier = saying() | asked, len(world.server.ledger)
        llm = world.llm(ANSWER, **arguments.pop("llm", {}))
        with block(file):
            llm.call(**arguments)
        return len(world.server.ledger) - earlier

    assert requests_made(recording, before) == 1
    assert file.stat().st_size < 2000
    assert requests_made(replaying, before) == requests_made(reusing, before) == 0
    assert requests_made(reusing, after) == (change not in IGNORED)
    with pytest.raises(CrewtraceError, match="no answer") if change in SHOWN else nullcontext():
        assert requests_made(replaying, after) == 0


class Prefixing(BaseLLM):
    inner: Any = None
    rules: str = ""

    def call(self, messages, *args, **kwargs):
        return self.inner.call([{"role": "system", "content": self.rules}, *messages])


def test_what_a_wrapper_adds_is_matched_too(world, file):
    def ask(rules):
        llm = Prefixing(model="gpt-4o-mini")
        llm.inner, llm.rules = world.llm(ANSWER), rules
        return llm.call(**saying())

    with recording(file):
        live = ask("Be brief")
    for block in (replaying, reusing):
        with block(file):
            assert ask("Be brief") == live
    with pytest.raises(CrewtraceError, match=r"- Be brief\n\+ Ramble"), replaying(file):
        ask("Ramble")
    assert len(world.server.ledger) == 1

    with recording(file):
        world.llm(ANSWER).call(**saying())
    with pytest.raises(CrewtraceError, match="Prefixing"), replaying(file):
        ask("Be brief")


def test_version_1_replays_on_what_it_holds_and_is_not_reused(world, file):
    file.write_text("""\
crewtrace_recording: 1
crewai: 1.15.44
model_calls:
- asked:
    model: gpt-4o-mini
    tools: {refund: (amount) Pay.}
    prompt:
    - user: "Current Date: <today>\\n<image_url>"
  outcome: {returns: A cat}
""")
    asked = picture("https://a.test/cat.png") | offering(tool(description="In cents"))
    asked["messages"][0]["content"][0]["text"] = "Current Date: the 2nd of May"
    with replaying(file):
        assert world.llm(ANSWER).call(**asked) == "A cat"
    with pytest.raises(CrewtraceError, match="Record it again"), reusing(file):
        pass


@pytest.mark.parametrize("date", ["2031-04-01T09:30:00", "April 01, 2031 09:30 AM", "01/04/31"])
def test_a_date_in_any_format_is_ignored(date):
    assert matching.normalised(f"Current Date: {date}\nPay 12") == "Current Date: <today>\nPay 12"
