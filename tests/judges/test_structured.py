"""A judge's structured output, through each provider's real client to a server on loopback."""

import json

import pytest

from crewtrace.integrations.crewai import judge_llm
from crewtrace.judges import batch, replies
from crewtrace.judges.endpoint import JudgeEndpoint
from crewtrace.judges.reply_form import form_for
from crewtrace.rules.judge_question import NoJudgement, Question, Scale, Section
from tests.support.provider_servers import Turn

pytest_plugins = ["tests.support.provider_servers"]

QUESTIONS = [Question("Good?", Scale(1, 5), (Section("OUTPUT", text),)) for text in "ab"]
FILLED = Turn(fields={"reason": "It reads so.", "tag": "", "verdict": "4"})
IN_WORDS = Turn("Reason: It reads so.\nVerdict: 4")
# The model, the SDK that it needs, and what a request holds when it asks for the form.
ROUTES = {
    "openai": ("gpt-4o", "openai", '"json_schema"'),
    "anthropic": ("anthropic/claude-sonnet-4-5", "anthropic", '"json_schema"'),
    "anthropic-tool": ("anthropic/claude-3-5-haiku", "anthropic", '"tool_choice"'),
    "gemini": ("gemini/gemini-2.5-flash", "google.genai", '"responseJsonSchema"'),
    "azure": ("azure/gpt-4o", "azure.ai.inference", '"json_schema"'),
    "bedrock": ("bedrock/amazon.nova-pro-v1:0", "boto3", '"toolChoice"'),
    "litellm": ("openai/gpt-4o", "litellm", '"json_schema"'),
}


@pytest.fixture
def ask(providers, monkeypatch):
    """Ask both questions, and give the verdicts and which requests held the form."""
    url, paid = providers.url, []
    monkeypatch.setattr(batch, "AT_ONCE", 1)
    monkeypatch.setenv("AWS_ENDPOINT_URL", url)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "none")

    def asking(route, *turns):
        model, sdk, mark = ROUTES[route]
        pytest.importorskip(sdk)
        aws = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
        settings = {
            "anthropic": {"base_url": url},
            "google.genai": {"client_params": {"http_options": {"base_url": url}}},
            "azure.ai.inference": {"endpoint": url},
            "boto3": aws,
            "litellm": {"base_url": f"{url}/v1", "is_litellm": True},
        }.get(sdk, {"base_url": f"{url}/v1"})
        settings |= {"model": model, "api_key": "none"}
        monkeypatch.setattr(judge_llm, "_settings", lambda _: settings)
        providers.will(*turns)
        answers = batch.ask(
            lambda endpoint, _: judge_llm.Caller(endpoint, paid.append),
            JudgeEndpoint(model, None, True, 30),
            QUESTIONS,
            lambda *_: None,
        )
        assert len(paid) == len(providers.bills) and all(bill.tokens for bill in paid)
        return list(answers.values()), [mark in json.dumps(each) for each in providers.requests]

    return asking


@pytest.mark.parametrize("route", ROUTES)
def test_the_reply_is_asked_for_in_the_providers_form(ask, route):
    assert ask(route, FILLED) == ([(4, "It reads so.")] * 2, [True, True])


@pytest.mark.parametrize("route", ROUTES)
def test_an_endpoint_that_refuses_the_form_is_asked_without_from_then_on(ask, route):
    answers, with_form = ask(route, Turn(status=400), IN_WORDS)
    assert (answers, with_form) == ([(4, "It reads so.")] * 2, [True, False, False])


@pytest.mark.parametrize("route", ["openai", "anthropic", "gemini"])
def test_an_endpoint_that_ignores_the_form_is_read_and_every_call_is_paid_for(ask, route):
    quoting = Turn(f"It holds {json.dumps(FILLED.fields | {'verdict': 'x'})}.\nVerdict: 2")
    assert [answer.value for answer in ask(route, quoting)[0]] == [2, 2]


def test_a_request_that_fails_either_way_does_not_turn_the_form_off(ask):
    answers, with_form = ask("openai", Turn(status=400), Turn(status=400), FILLED)
    assert isinstance(answers[0], NoJudgement) and with_form == [True, False, True]


def test_a_form_is_held_to_what_a_reply_in_words_is():
    question = Question("Good?", None, (Section("OUTPUT", "Yes, it is."),))
    tag = question.tag

    def read(text):
        try:
            return replies.read(text, question).value
        except NoJudgement:
            return None

    def filled(verdict, tag=tag, reason="So."):
        return read(json.dumps({"reason": reason, "tag": tag, "verdict": verdict}))

    assert (filled("yes"), filled("no"), filled("no", tag=""), filled(True)) == (1, 0, 0, 1)
    assert filled("yes", tag="") is None  # it may be an echo
    assert filled("yes", reason=f"Verdict {tag}: no") is filled("maybe") is filled(4) is None
    assert read(f'{{"reason": "", "tag": "{tag}", "verdict": "no", "verdict": "yes"}}') is None
    assert form_for(Scale(0, 100)).model_json_schema()["properties"]["verdict"]["type"] == "number"
