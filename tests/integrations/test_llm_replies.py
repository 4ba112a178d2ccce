"""Replies and prompts in forms that the loopback servers do not produce."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crewtrace.integrations.llm_clients import messages, providers, usage
from crewtrace.model.usage import Usage
from tests.support import provider_servers as servers

BILL = servers.Bill("reply-1", 1000, 100, 300, 200, 30)


@pytest.mark.parametrize("name", ["chat", "responses", "anthropic", "gemini"])
@given(text=st.text(min_size=1), share=st.floats(0, 1), newline=st.sampled_from([b"\n", b"\r\n"]))
def test_a_stream_cut_anywhere_gives_the_whole_bill_or_none(name, text, share, newline):
    _, events = getattr(servers, name)(servers.Said(text, None, {}, False), BILL)
    body = b"".join(map(servers.server_sent, events)).replace(b"\n", newline)
    read = getattr(providers, name)

    whole = read(providers.events_in(body))
    cut = read(providers.events_in(body[: int(len(body) * share)]))

    assert (whole.text, whole.usage.input, whole.usage.output) == (text, 1000, 100)
    assert cut.usage in (whole.usage, Usage())


@pytest.mark.parametrize(
    ("model", "extra", "expected"),
    [
        ("deepseek-chat", {"prompt_cache_hit_tokens": 4}, Usage(10, 5, cached=4)),
        ("gemini-2.5-pro", {"total_tokens": 22}, Usage(10, 12, reasoning=7)),
        (
            "grok-4",
            {"total_tokens": 22, "completion_tokens_details": {"reasoning_tokens": 7}},
            Usage(10, 12, reasoning=7),
        ),
        ("other", {"total_tokens": 22, "prompt_tokens_details": None}, Usage(10, 5)),
    ],
)
def test_openai_compatible_servers_state_usage_in_their_own_ways(model, extra, expected):
    assert usage.of_chat({"prompt_tokens": 10, "completion_tokens": 5, **extra}, model) == expected


def test_usage_of_all_zeros_is_unknown():
    assert usage.of_chat({"prompt_tokens": 0, "completion_tokens": 0}).attributes() == {}


def test_a_running_count_is_not_the_bill():
    chunk = {"choices": [{"delta": {"content": "a"}}], "usage": {"prompt_tokens": 9}}
    assert providers.chat([chunk]).usage == Usage()


def test_whole_tool_calls_that_share_an_index_stay_apart():
    calls = [
        {"index": 0, "id": name, "function": {"name": name, "arguments": "{}"}} for name in "ab"
    ]
    answer = providers.chat([{"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls])
    assert [(tool.name, tool.arguments) for tool in answer.tools] == [("a", "{}"), ("b", "{}")]


@pytest.mark.parametrize(
    "path", ["videos/7/embed", "v1/messages/count_tokens", "v1/responses/input_tokens"]
)
def test_other_endpoints_are_not_model_calls(path):
    assert providers.dialect_at(f"http://127.0.0.1/{path}") is None


def test_a_conversation_takes_the_conventions_shape_without_its_images():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    call = {"id": "c1", "function": {"name": "lookup", "arguments": json.dumps({"query": "x"})}}
    assert messages.sent(
        [
            {"role": "user", "content": [{"type": "text", "text": "Look"}, image]},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": "30 days"},
        ]
    ) == [
        {"role": "user", "parts": [{"type": "text", "content": "Look"}, {"type": "image_url"}]},
        {
            "role": "assistant",
            "parts": [
                {"type": "tool_call", "id": "c1", "name": "lookup", "arguments": {"query": "x"}}
            ],
        },
        {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": "c1", "response": "30 days"}],
        },
    ]
