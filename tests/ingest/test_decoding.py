import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crewtrace import conventions as names
from crewtrace.ingest import otlp_json
from crewtrace.ingest.content import Definitions
from crewtrace.ingest.formats import json_documents, read_file
from crewtrace.ingest.otlp_proto import decode
from crewtrace.ingest.rows import trace_rows
from crewtrace.ingest.span_rows import span_from
from crewtrace.model.span import Unreadable
from tests.store.building import hex_id, pairs, protobuf, request, span, with_base64_ids

KEYS = st.sampled_from([v for k, v in vars(names).items() if k.isupper() and isinstance(v, str)])
VALUES = st.recursive(
    st.one_of(
        st.text(max_size=8),
        st.sampled_from(['{"a": 1}', "[]", "chat", "tool", "crew"]),
        st.integers(-(2**63), 2**63 - 1),
        st.floats(allow_nan=False, allow_infinity=False),
        st.booleans(),
        st.binary(max_size=4),
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=3,
)
ONE, TWO = (json.dumps(request(span(name))) for name in ("one", "two"))


def read(data):
    parts = list(read_file(io.BufferedReader(io.BytesIO(data))))
    found = [one.name for part in parts if isinstance(part, list) for one in part]
    return found, [str(part) for part in parts if isinstance(part, Unreadable)]


@given(st.sampled_from(["llm", "tool", "crew", "flow"]), st.dictionaries(KEYS, VALUES, max_size=20))
def test_a_span_is_the_same_from_json_from_protobuf_and_from_its_row(kind, attributes):
    sent = span(
        "s",
        "parent",
        {names.KIND: kind, **attributes},
        error="boom",
        kind=3,
        flags=257,
        traceState="a=b",
        droppedEventsCount=2,
        events=[{"name": "e", "timeUnixNano": "5", "attributes": pairs(attributes)}],
        links=[{"traceId": hex_id("x", 32), "spanId": hex_id("y"), "attributes": pairs({"k": 0})}],
    )
    spans = otlp_json.decode(request(sent, resource={"service.name": "x"}))
    assert decode(protobuf(sent, resource={"service.name": "x"})) == (spans, 0)
    definitions = Definitions()
    (row,), _ = trace_rows(spans, definitions)
    assert [span_from(row, definitions.by_digest)] == spans


@pytest.mark.parametrize(
    "field",
    [
        {},
        {"flags": 1},
        {"traceState": "a=b"},
        {"events": [{}]},
        {"links": [{"traceId": hex_id("x", 32), "spanId": hex_id("y")}]},
        *({f"dropped{part}Count": 1} for part in ("Attributes", "Events", "Links")),
    ],
)
def test_a_field_that_few_spans_have_is_kept_on_its_own(field):
    sent = span("s", **field)
    spans, _ = decode(protobuf(sent))
    assert spans == otlp_json.decode(request(sent))
    assert bool(spans[0].extras) == bool(field)


def test_a_message_that_is_sent_in_parts_is_put_together():
    def field(number, *parts):
        return b"".join(bytes([number << 3 | 2, len(part)]) + part for part in parts)

    one = field(1, b"t" * 16) + field(2, b"s" * 8) + field(15, b"\x18\x02", field(2, b"boom"))
    by_scope = field(1, field(1, b"name"), field(2, b"1.0")) + field(2, one)
    resource = [field(1, field(1, key) + field(2, field(1, b"v"))) for key in (b"a", b"b")]
    [read], _ = decode(field(1, field(1, *resource) + field(2, by_scope)))
    assert (read.status_code, read.status_message) == (2, "boom")
    origin = {"resource": {"a": "v", "b": "v"}, "scope": "name", "scope_version": "1.0"}
    assert json.loads(read.origin) == origin


def test_text_that_is_not_utf8_is_unreadable_wherever_it_is():
    sound = protobuf(span("s", None, {"k": "value"}, error="broke"), resource={"r": "owner"})
    for word in (b"value", b"broke", b"owner"):
        with pytest.raises(Unreadable, match="not OTLP protobuf"):
            decode(sound.replace(word, b"\xff" * 5))


def test_ids_times_and_enums_may_be_spelt_in_any_usual_way():
    plain = span("s", "p", kind=2, error="boom")
    other = plain | {
        "traceId": plain["traceId"].upper(),
        "startTimeUnixNano": "1.75e18",
        "endTimeUnixNano": int(plain["endTimeUnixNano"]),
        "kind": "SPAN_KIND_SERVER",
        "status": {"code": "STATUS_CODE_ERROR", "message": "boom"},
    }
    expected = otlp_json.decode(request(plain))
    assert otlp_json.decode(request(other)) == expected
    assert otlp_json.decode(with_base64_ids(request(plain))) == expected


def test_half_a_character_and_nan_are_kept_as_valid_json():
    (decoded,) = otlp_json.decode(request(span("s", None, {"a": "x\ud83d", "b": float("nan")})))
    assert decoded.attributes == {"a": "x?", "b": {"$double": "nan"}}


@pytest.mark.parametrize(
    "data",
    [
        f"{ONE}\n{TWO}\n".encode(),
        f"\ufeff\r\n  {ONE} \r\n\r\n  {TWO}".encode(),
        f"{ONE}\r{TWO}\r".encode(),
        f"[\n{ONE},\n{TWO}\n]".encode(),
        "\n".join(json.dumps(json.loads(text), indent=2) for text in (ONE, TWO)).encode(),
        gzip.compress(f"{ONE}\n".encode()) + gzip.compress(f"{TWO}\n".encode()),
    ],
    ids=["lines", "BOM, CRLF and spaces", "CR", "array", "indented", "two gzip members"],
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    assert read(data) == (["one", "two"], [])


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (ONE[:50].encode(), "not valid JSON"),
        (b'{"resourceLogs": []}', "found 'resourceLogs'"),
        (b'{"resourceSpans": [7]}', "wrong type"),
        (b'{"a": "\xe9"}', "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (json.dumps(request(span("s", spanId="xyz"))).encode(), "not 16 hex digits"),
        (json.dumps(request(span("s", traceId="0" * 32))).encode(), "no traceId"),
        (json.dumps(request(span("s", startTimeUnixNano="-1"))).encode(), "startTimeUnixNano"),
    ],
    ids=range(8),
)
def test_a_bad_line_is_named_and_costs_only_itself(line, problem):
    found, (message,) = read(b"\n".join([ONE.encode(), b"", line, TWO.encode()]))
    assert found == ["one", "two"]
    assert message.startswith("line 3") and problem in message


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"", "empty"),
        (ONE.encode("utf-16"), "UTF-8"),
        (gzip.compress(ONE.encode())[:-20], "cut short"),
        (b'{\n\n "resourceSpans": [\n  oops', "line 4, column 3"),
    ],
    ids=range(4),
)
def test_an_unreadable_file_says_why(data, problem):
    found, (message,) = read(data)
    assert found == [] and problem in message


def test_a_line_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(json_documents, "MOST_BYTES", 100)
    assert "line 1: more than" in read(ONE.encode())[1][0]
