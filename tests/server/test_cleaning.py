import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from crewtrace import conventions as names
from crewtrace import redaction
from crewtrace.ingest import otlp_proto
from crewtrace.server.sanitize import _doubtful, cleaned
from crewtrace.store.database import reading
from crewtrace.store.location import locate
from crewtrace.store.spool import SpoolWriter
from crewtrace.tracing.values import LONGEST_VALUE
from tests.support.secret_samples import CARRIERS, HOLDING, PASSWORD, TOKEN
from tests.support.sidecar import as_protobuf
from tests.support.traces import RunBuilder

KEY = "AKIA" + "A1" * 8
IDS = {"trace_id": b"t" * 16, "span_id": b"s" * 8}


def pair(key, **value):
    return {"key": key, "value": value}


def request(span=None, scope=None, resource=None, by_scope=None, by_resource=None):
    spans = [IDS | {"name": "first"}, IDS | {"kind": 1} | (span or {})]
    inner = {"scope": scope, "spans": spans, **(by_scope or {})}
    outer = {"resource": resource, "scope_spans": [inner], **(by_resource or {})}
    return TracesData(resource_spans=[outer]).SerializeToString()


SECRET = {"attributes": [pair("note", string_value=f"use {KEY}")]}
PLACES = [
    {"span": SECRET},
    {"scope": SECRET},
    {"resource": SECRET},
    {"span": {"events": [SECRET]}},
    {"span": {"links": [SECRET]}},
    {"span": {"name": KEY}},
    {"span": {"trace_state": KEY}},
    {"span": {"status": {"message": KEY}}},
    {"span": {"events": [{"name": KEY}]}},
    {"span": {"links": [{"trace_state": KEY}]}},
    {"scope": {"name": KEY}},
    {"scope": {"version": KEY}},
    {"by_scope": {"schema_url": KEY}},
    {"by_resource": {"schema_url": KEY}},
    {"span": {"attributes": [pair("a", array_value={"values": [{"string_value": KEY}]})]}},
    {"span": {"attributes": [pair("a", kvlist_value={"values": SECRET["attributes"]})]}},
    {"span": {"attributes": [pair("long", string_value="word " * 500 + KEY)]}},
]


@pytest.mark.parametrize("place", PLACES)
def test_a_secret_is_found_wherever_it_is(place):
    payload = cleaned(request(**place), "all").payload
    assert KEY.encode() not in payload
    assert b"[REDACTED]" in payload


FRAGMENTS = [
    *("sk-", "sk-proj-", "gsk_", "xai-", "pplx-", "hf_", "r8_", "fw_", "csk-", "npm_", "gho_"),
    *("rk_live_", "nvapi-", "tvly-", "pcsk_", "lsv2_", "github_pat_", "glpat-", "xoxb-", "ya29."),
    *(
        "AIza",
        "ABSK",
        "eyJa1b2c3d4.eyJa1b2c3d4.",
        "Bearer ",
        "db://me:",
        "-----BEGIN PRIVATE KEY-----",
    ),
    *("API_KEY=", 'password\\": \\"', "Cookie\t: ", "passphrase = ", "secret:", "é our own word "),
]
NAMES = ["note", "X-Api-Key", "db.passwd", "http.authorization", "gen_ai.tool.call.arguments"]


@pytest.mark.parametrize("name", NAMES)
def test_the_quick_look_misses_nothing_that_redacting_finds(name, monkeypatch):
    monkeypatch.setattr(redaction, "_literals", ("é our own word",))
    for fragment in ["", *FRAGMENTS]:
        text = f"{fragment}{'A1b2C3d4E5' * 9}" + '@db\\"'
        [_, span], _ = otlp_proto.decode(
            cleaned(request({"attributes": [pair(name, string_value=text)]}), "all").payload
        )
        assert span.attributes[name] == redaction.redact_attribute(name, text)
        assert span.attributes[name] != text or not fragment


def stored(key, **value):
    payload = cleaned(request({"attributes": [pair(key, **value)]}), "all").payload
    return otlp_proto.decode(payload)[0][1].attributes[key]


def texts(*items):
    return {"values": [{"string_value": item} for item in items]}


@pytest.mark.parametrize("carrier", ["as it is", "in JSON twice", "in a query"])
def test_the_quick_look_misses_no_kind_of_secret(carrier):
    sent = {f"note.{n}": CARRIERS[carrier](text) for n, (text, _) in enumerate(HOLDING)}
    pairs = {key: KeyValue(**pair(key, string_value=text)) for key, text in sent.items()}
    encoded = {each.SerializeToString() for each in pairs.values()}
    assert _doubtful(encoded) == encoded


def test_a_value_is_secret_by_its_name_or_by_its_neighbours():
    mark = redaction.MARK
    assert stored("app.notion_token", string_value=TOKEN) == mark
    for command, last in [
        (["login", "--password", PASSWORD], mark),
        (["mysql", "shop", f"-p{PASSWORD}"], f"-p{mark}"),
        (["docker", "login", "-p", PASSWORD], mark),
        (["x-api-key", TOKEN], mark),
        (["ssh", "-p", "2222"], "2222"),
    ]:
        assert stored("process.command_args", array_value=texts(*command)) == [*command[:-1], last]
    header = [pair("name", string_value="X-Api-Key"), pair("value", string_value=TOKEN)]
    assert stored("header", kvlist_value={"values": header}) == {"name": "X-Api-Key", "value": mark}


@pytest.mark.parametrize("trace_id", [b"", b"short", bytes(16)])
def test_a_span_with_no_valid_trace_id_is_left_out(trace_id):
    result = cleaned(request({"trace_id": trace_id}), "all")
    assert (result.spans, result.invalid) == (1, 1)


def test_a_name_can_show_that_its_value_is_secret():
    sent = request({"attributes": [pair("db.password", string_value="hunter2")]})
    assert b"hunter2" not in cleaned(sent, "all").payload


def test_the_users_patterns_apply():
    redaction.configure([r"^POL-\d+$"])
    try:
        sent = request({"attributes": [pair("policy", string_value="POL-123")]})
        assert b"POL-123" not in cleaned(sent, "all").payload
    finally:
        redaction.configure()


def test_a_clean_request_is_not_encoded_again():
    sent = as_protobuf(run := RunBuilder().finish())
    result = cleaned(sent, "all")
    assert result.payload is sent
    assert result.trace_ids == {bytes.fromhex(run.id)}


def test_a_long_value_is_cut_and_marked():
    long = json.dumps({"text": "word " * LONGEST_VALUE})
    earlier = pair(names.CUT, array_value={"values": [{"string_value": "other"}]})
    sent = request({"attributes": [pair(names.TOOL_ARGUMENTS, string_value=long), earlier]})
    attributes = otlp_proto.decode(cleaned(sent, "all").payload)[0][1].attributes
    assert json.loads(attributes[names.TOOL_ARGUMENTS])["text"].endswith(names.CUT_MARK)
    assert len(attributes[names.TOOL_ARGUMENTS]) <= LONGEST_VALUE
    assert attributes[names.CUT] == [names.TOOL_ARGUMENTS, "other"]


@pytest.mark.parametrize(
    ("content", "kept"),
    [
        ("all", {"ARGUMENT", "TOOL_ERROR", "PROMPT", "FOREIGN", "MODEL_ERROR", "EVENT"}),
        ("tools", {"ARGUMENT", "TOOL_ERROR"}),
        ("none", set()),
    ],
)
def test_content_is_kept_only_as_far_as_asked(content, kept):
    run = RunBuilder()
    run.tool("lookup", arguments={"q": "ARGUMENT"}, outcome="error", error="TOOL_ERROR")
    run.llm(
        error="MODEL_ERROR", attributes={names.INPUT_MESSAGES: "PROMPT", "input.value": "FOREIGN"}
    )
    event = {"name": "gen_ai.choice", "attributes": [pair("message", string_value="EVENT")]}
    foreign = {"events": [event], "attributes": [pair("acme.question", string_value="FOREIGN")]}
    payload = cleaned(as_protobuf(run.finish()) + request(foreign), content).payload
    words = ("ARGUMENT", "TOOL_ERROR", "PROMPT", "FOREIGN", "MODEL_ERROR", "EVENT")
    assert {word for word in words if word.encode() in payload} == kept


_KEYS = st.sampled_from([v for k, v in vars(names).items() if k.isupper() and isinstance(v, str)])
_VALUES = st.recursive(
    st.one_of(
        st.fixed_dictionaries(
            {
                "string_value": st.sampled_from(
                    ["", "llm", "tool", "chat", "[1]", "{}", "1e999", "\0"]
                )
            }
        ),
        st.fixed_dictionaries({"int_value": st.sampled_from([-(2**63), -1, 0, 2**63 - 1])}),
        st.fixed_dictionaries({"double_value": st.floats()}),
        st.sampled_from([{}, {"bool_value": True}, {"bytes_value": b"\xff"}]),
    ),
    lambda inner: (
        st.builds(lambda items: {"array_value": {"values": items}}, st.lists(inner, max_size=2))
        | st.builds(lambda value: {"kvlist_value": {"values": [pair("k", **value)]}}, inner)
    ),
    max_leaves=3,
)
_TIMES = st.sampled_from([0, 1, 10**18, 2**63 - 1, 2**63])
_SPAN_IDS = st.sampled_from([b"a" * 8, b"b" * 8, b"c" * 8, bytes(8), b"", b"abc"])
_SPANS = st.fixed_dictionaries(
    {
        "span_id": _SPAN_IDS,
        "parent_span_id": _SPAN_IDS,
        "kind": st.sampled_from([-1, 1, 99]),
        "start_time_unix_nano": _TIMES,
        "end_time_unix_nano": _TIMES,
        "attributes": st.lists(st.fixed_dictionaries({"key": _KEYS, "value": _VALUES}), max_size=6),
    }
)


def test_whatever_is_acknowledged_can_be_stored(tmp_path):
    spool, numbers, valid = SpoolWriter(locate(tmp_path)), itertools.count(1), []

    @given(st.lists(_SPANS, max_size=6))
    def receive(spans):
        trace_id = next(numbers).to_bytes(16, "big")
        spans = [{"trace_id": trace_id} | span for span in spans]
        sent = TracesData(resource_spans=[{"scope_spans": [{"spans": spans}]}]).SerializeToString()
        sound, invalid = otlp_proto.decode(sent)
        result = cleaned(sent, "all")
        assert (result.spans, result.invalid) == (len(sound), invalid)
        valid.extend(sound)
        spool.append(result.payload)

    receive()
    with reading(tmp_path) as db:
        stored = db.rows("SELECT trace_id, span_id FROM spans")
        assert db.rows("SELECT * FROM stored_damage") == []
    assert sorted(stored) == sorted({(span.trace_id, span.span_id) for span in valid})
