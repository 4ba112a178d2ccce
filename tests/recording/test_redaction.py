import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crewtrace import redaction
from crewtrace.errors import CrewtraceError
from crewtrace.redaction import redact, redact_attribute

BODY = "A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6Q7r8"
PREFIXES = ["sk-", "sk-proj-", "sk-ant-api03-", "AIza", "gsk_", "xai-", "hf_", "ghp_", "xoxb-"]
KEYS = [prefix + BODY for prefix in PREFIXES] + [f"eyJ{BODY}.eyJ{BODY}.{BODY}"]
ARGUMENTS = "gen_ai.tool.call.arguments"


@pytest.fixture(autouse=True)
def _no_patterns_left_behind(monkeypatch):
    yield
    monkeypatch.undo()
    redaction.configure()


@pytest.mark.parametrize("key", [*KEYS, "AKIA" + "Q7R8" * 4])
def test_a_providers_key_is_taken_out_of_prose(key):
    assert redact(f"Incorrect key {key}, sorry") == "Incorrect key [REDACTED], sorry"


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Bearer hunter2hunter2",
        "Authorization: Basic hunter2hunter2==",
        "postgresql://admin:hunter2@db/policies",
        "redis://:p@hunter2@cache",
        "LLM(model='x', api_key='my hunter2')",
        "GET /v1?access_token=hunter2&x=1",
        "DB_PASSWORD=hunter2",
        "password: hunter2",
        '{"clientSecret": "hunter2"}',
        '{"headers": {"X-Api-Key": ["hunter2"]}}',
        '{"token": "hunter2hunter2hunter2"}',
        json.dumps([{"content": json.dumps({"password": 'a"b hunter2'})}]),
        json.dumps('Action Input: {"password": "hunter2"}'),
        "-----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----",
        "-----BEGIN PRIVATE KEY-----\nhunter2 and then it was cut",
    ],
)
def test_a_credential_is_known_by_what_surrounds_it(text):
    clean = redact(text)
    assert "hunter2" not in clean
    assert redact(clean) == clean


@pytest.mark.parametrize(
    "text",
    [
        '{"max_tokens":500,"token":"ETH","next_page_token":"CAESBggKEAEYAQ123456"}',
        '{"prior_authorization": "PA-2024-00012345678", "authorization": "granted"}',
        '{"password": {"type": "string"}, "api_key": null, "key": "P-1001"}',
        "task-0123456789abcdef0123456789 risk-assessment-for-the-2024-season",
        "sk-learn-is-a-library-for-python 123e4567-e89b-12d3-a456-426614174000",
        "The bearer certificate is lost. Password: required. The secret is out.",
        "https://example.com:8080/a@b and mailto:someone@example.com",
    ],
)
def test_ordinary_text_is_left_exactly_as_it_was(text):
    assert redact(text) == redact_attribute(ARGUMENTS, text) == text


def test_an_attribute_named_as_a_secret_is_redacted_whole():
    assert redact_attribute("http.request.header.x-api-key", "plain") == "[REDACTED]"
    assert redact_attribute("gen_ai.request.max_tokens", "500") == "500"


def test_values_of_secret_variables_and_remembered_keys_are_redacted(monkeypatch):
    monkeypatch.setenv("SERPER_API_KEY", 'odd"shape-91')
    monkeypatch.setenv("OLLAMA_API_KEY", "placeholder")
    monkeypatch.setenv("MAX_TOKENS", "12345678")
    monkeypatch.setenv("SORT_KEY", "created_at")
    redaction.configure()
    assert redact("seen-on-an-llm-7") == "seen-on-an-llm-7"
    redaction.remember_secret("seen-on-an-llm-7")

    assert redact("seen-on-an-llm-7") == "[REDACTED]"
    assert json.loads(redact(json.dumps(['odd"shape-91!']))) == ["[REDACTED]!"]
    assert redact("placeholder 12345678 created_at") == "placeholder 12345678 created_at"


def test_users_patterns_apply_inside_json_and_never_to_the_mark(monkeypatch):
    monkeypatch.setenv("CREWTRACE_REDACT", "\\b\\d{16}\\b\r\n\r\nRED.*")
    redaction.configure([re.compile("^José$")])
    clean = redact(json.dumps({"card": 4111111111111111, "name": "José", "n": 3}))
    assert json.loads(clean) == {"card": "[REDACTED]", "name": "[REDACTED]", "n": 3}
    assert redact(clean) == clean


def test_a_bad_pattern_is_named():
    with pytest.raises(CrewtraceError, match=r"'\(ssn' is not a regular expression"):
        redaction.configure(["(ssn"])


def test_arguments_that_differ_only_in_a_secret_stay_different():
    first, again, other = (redact_attribute(ARGUMENTS, f'{{"password": "{p}"}}') for p in "aab")
    assert first == again != other
    assert redact_attribute(ARGUMENTS, first) == first


_PIECES = st.sampled_from([*KEYS, '"', "\\", "\n", "password=", "secret: ", "://a:b@", "é", "{"])
_TEXT = st.lists(_PIECES).map(" ".join)
_JSON = st.recursive(
    _TEXT | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(_TEXT | st.just("api_key"), inner),
    max_leaves=8,
)


@given(_JSON, st.booleans())
def test_json_stays_valid_and_holds_no_key(value, ensure_ascii):
    clean = redact(json.dumps([value], ensure_ascii=ensure_ascii))
    assert isinstance(json.loads(clean), list)
    assert BODY not in clean


@given(st.lists(st.lists(st.sampled_from(["fine", "also fine", *KEYS[:2]]), max_size=4)))
def test_a_history_is_redacted_alike_whatever_was_sent_before(histories):
    for said in histories:
        text = json.dumps([{"content": each} for each in said], separators=(",", ":"))
        assert redaction.redact_history(text) == redact(text)


def test_a_secret_named_later_is_taken_out_of_the_earlier_messages():
    first = '[{"content":"the word is Xylophone-77"}]'
    assert redaction.redact_history(first) == first
    redaction.remember_secret("Xylophone-77")
    assert "Xylophone" not in redaction.redact_history(first[:-1] + ',{"content":"and so on"}]')
