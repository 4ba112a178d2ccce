import json
import re
import subprocess
import sys
import time
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crewtrace import redaction
from crewtrace.errors import CrewtraceError
from crewtrace.redaction import redact, redact_attribute
from tests.support.secret_samples import CARRIERS, FORM, HEX, HOLDING, ORDINARY, PASSWORD, TOKEN

BODY = "A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6Q7r8"
PREFIXES = ["sk-", "sk-proj-", "sk-ant-api03-", "AIza", "gsk_", "xai-", "hf_", "ghp_", "xoxb-"]
KEYS = [prefix + BODY for prefix in PREFIXES] + [f"eyJ{BODY}.eyJ{BODY}.{BODY}"]
ARGUMENTS = "gen_ai.tool.call.arguments"


@pytest.fixture(autouse=True)
def _no_patterns_left_behind(monkeypatch):
    monkeypatch.setattr(redaction, "_remembered", {})
    monkeypatch.setattr(redaction, "_literals", ())
    yield
    monkeypatch.undo()
    redaction._redact_short.cache_clear()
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


@pytest.mark.parametrize("carry", CARRIERS.values(), ids=CARRIERS)
def test_every_kind_of_secret_is_found_however_it_is_carried(carry):
    cleaned = [(redact(carry(text)), secret) for text, secret in HOLDING]
    assert [clean for clean, secret in cleaned if secret in clean] == []
    assert [clean for clean, _ in cleaned if redact(clean) != clean] == []


@pytest.mark.parametrize("carry", CARRIERS.values(), ids=CARRIERS)
def test_text_that_only_resembles_a_secret_stays_however_it_is_carried(carry):
    texts = list(map(carry, ORDINARY))
    assert list(map(redact, texts)) == texts


@pytest.mark.parametrize(
    "shape",
    [
        "Server=db;Uid=sa;Pwd=§;Encrypt=yes",
        "https://b.example/a.pdf?X-Amz-Expires=60&X-Amz-Signature=§&v=2",
        "https://a.example/go?next=%2Fin%3Fid_token%3D§%26page%3D2&lang=en",
        "curl -u me:§ https://api.example",
        "[('accept', '*/*'), ('authorization', 'Bearer §')]",
        "- name: DB_PASS\n  value: §\n- name: DB_USER\n  value: app",
        '{\n\t"n": 1.50,"id_token" :"§", "é": "\\u00e9\\/"}',
    ],
)
def test_only_the_secret_is_replaced(shape):
    assert redact(shape.replace("§", TOKEN)) == shape.replace("§", "[REDACTED]")


def test_json_in_a_form_is_read():
    assert redact(FORM) == FORM.replace(PASSWORD, "[REDACTED]")


def test_a_tools_result_is_redacted_alike_alone_and_in_a_prompt():
    """A replay puts the recorded result into the prompt, and must find the recorded prompt."""
    for result, _ in HOLDING:
        replayed, recorded = (redact(f"Observation:\n{each}") for each in (redact(result), result))
        assert replayed == recorded


@pytest.mark.parametrize("secret", ["ab+cd/Ef 91==", 'é"b\\c&d/91 ü', "50%41/of'it\"9"])
def test_a_known_secret_is_found_in_any_encoding(secret):
    redaction.remember_secret(secret)
    for form in [
        *(quote(secret), quote(secret, safe=""), quote_plus(secret), quote(quote(secret))),
        re.sub("%..", lambda escape: escape[0].lower(), quote(secret, safe="")),
        *(json.dumps(secret)[1:-1].replace("/", "\\/"), json.dumps(json.dumps(secret))[3:-3]),
        repr(secret)[1:-1],
    ]:
        assert redact(f"403 for /v1?k={form}&page=2") == "403 for /v1?k=[REDACTED]&page=2"


def test_variables_named_as_webhooks_and_passwords_are_known(monkeypatch):
    monkeypatch.setenv("ALERTS_WEBHOOK_URL", f"https://alerts.example/in/{TOKEN}")
    monkeypatch.setenv("ORDERS_WEBHOOK_URL", "http://localhost:8000/orders")
    monkeypatch.setenv("MYSQL_PWD", PASSWORD)
    monkeypatch.setenv("PWD", "Shop2024x")
    redaction.configure()
    assert redact(f"no route to /in/{TOKEN} as {PASSWORD}") == (
        "no route to /in/[REDACTED] as [REDACTED]"
    )
    assert redact(kept := "http://localhost:8000/orders in Shop2024x") == kept


def test_a_webhook_is_redacted_alike_with_and_without_its_variable(monkeypatch):
    url = f"https://hooks.slack.com/services/T01AB2CD3/B04EF5GH6/{TOKEN}"
    without = redact(url)
    monkeypatch.setenv("SLACK_WEBHOOK_URL", url)
    redaction.configure()
    assert redact(url) == without == "https://hooks.slack.com/services/[REDACTED]"


def test_a_cases_name_has_a_lasting_digest_of_a_long_secret_and_none_of_a_short_one():
    def stored(name):
        return redact_attribute("crewtrace.case", name)

    assert stored(f"id_token={HEX}") == "id_token=[REDACTED:08fdfb91]"
    assert stored(f"id_token={TOKEN}") != stored(f"id_token={HEX}")
    assert stored(f"password={PASSWORD}") == "password=[REDACTED]"


_WORDS = [re.findall(r"\w+|\W", text) for text in [*dict(HOLDING), *ORDINARY]]
_NOISE = st.sampled_from(["", " ", "\n", '"', "'", "\\", ";", ":", "%22", "\ud800", "[REDACTED]"])


@st.composite
def _damaged(draw):
    words = [*draw(st.sampled_from(_WORDS)), draw(_NOISE), *draw(st.sampled_from(_WORDS))]
    for _ in range(draw(st.integers(0, 3))):
        words[draw(st.integers(0, len(words) - 1))] = draw(_NOISE)
    return "".join(words)


@settings(max_examples=300)
@given(_damaged())
def test_redacting_twice_changes_nothing_and_json_keeps_its_shape(text):
    for clean in (redact(text), redact_attribute(ARGUMENTS, text)):
        assert redact(clean) == redact_attribute(ARGUMENTS, clean) == clean
    document = json.dumps({"a": [text, "--password", text, 7], "b": text.split()})
    a, b = json.loads(redact(document)).values()
    assert (a[1], a[3], len(b)) == ("--password", 7, len(text.split()))


@pytest.mark.parametrize(
    "piece",
    [
        "a_token=",
        "a_token='",
        "pwd={",
        "a_token: b[",
        "|a_token|",
        "a_tokens:\n- ",
        "a:@tcp",
        "cookie=a;",
        "://a:",
        "/hooks/",
        "sig=-",
        "%25",
        "\\",
        " -p",
    ],
)
def test_time_is_linear_on_hostile_text(piece):
    def seconds(length):
        text = f"mysql id_token: @ {piece * (length // len(piece))}"
        start = time.process_time()
        redact(text)
        return time.process_time() - start

    assert seconds(32_000) < 48 * seconds(2_000) + 0.02  # quadratic would be 256 times


def test_importing_it_loads_only_the_standard_library():
    program = (
        "import sys; before = set(sys.modules); import crewtrace.redaction; "
        "print({n.partition('.')[0] for n in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "{'crewtrace'}\n"


def test_a_secret_can_be_known_for_a_while():
    redaction.remember_secret(TOKEN)
    with redaction.remembering([PASSWORD, TOKEN]):
        assert redact(f"{PASSWORD} {TOKEN}") == "[REDACTED] [REDACTED]"
    assert redact(f"{PASSWORD} {TOKEN}") == f"{PASSWORD} [REDACTED]"
