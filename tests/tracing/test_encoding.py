"""What capture spools must be read as the same spans would be if they came as OTLP."""

import json
from dataclasses import astuple
from enum import Enum

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import SpanKind

from crewtrace import conventions as names
from crewtrace.ingest import otlp_proto
from crewtrace.model.span import LATEST_NS, Span, Unreadable
from crewtrace.store import capture_frames
from crewtrace.tracing.export import readable
from crewtrace.tracing.frame_payload import Envelope
from crewtrace.tracing.record import SpanRecord

RESOURCE = {"service.name": "claims\n"}
ENVELOPE = Envelope(RESOURCE, names.SCOPE_NAME)
TRACE, SPAN = "0a" * 16, "0b" * 8
SCALARS = [st.text(), st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats()]
VALUES = st.one_of(*SCALARS, *(st.lists(scalar, max_size=3).map(tuple) for scalar in SCALARS))
ATTRIBUTES = st.dictionaries(st.text(min_size=1), VALUES, max_size=4)
SPAN_IDS, TIMES = st.integers(1, 2**64 - 1).map("{:016x}".format), st.integers(1, LATEST_NS)
RECORDS = st.builds(
    SpanRecord,
    trace_id=st.integers(1, 2**128 - 1).map("{:032x}".format),
    span_id=SPAN_IDS,
    parent_id=st.none() | SPAN_IDS,
    name=st.text(),
    start_ns=TIMES,
    content=st.just("all"),
    span_kind=st.sampled_from(SpanKind),
    end_ns=st.none() | TIMES,
    error=st.none() | st.text(),
    attributes=ATTRIBUTES,
    events=st.lists(st.tuples(st.text(), TIMES, ATTRIBUTES), max_size=2).map(tuple),
)
STORED = (
    b'\0[{"service.name":"claims"},"app"]\n'
    b'[["0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a","0b0b0b0b0b0b0b0b","0c0c0c0c0c0c0c0c","GET",3,5,9,'
    b'"down",{"a":[1,2.0,true,"x"],"b":NaN},[["retry",7,{"n":1}]],'
    b'[["0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d0d","0e0e0e0e0e0e0e0e",{"why":"batch"}]]]]'
)


def spooled(*records):
    return capture_frames.decode(ENVELOPE.around(records))


def exactly(span):
    """As text, in which True, 1 and 1.0 differ. Only an exporter sets flags."""
    *fields, extras, origin = astuple(span)
    extras = {key: value for key, value in json.loads(extras or "{}").items() if key != "flags"}
    return repr((fields, extras, origin))


@given(st.lists(RECORDS, max_size=3))
def test_any_records_are_read_as_the_sdks_otlp_of_them_is(records):
    sent = encode_spans([readable(record, Resource(RESOURCE), "all") for record in records])
    expected, _ = otlp_proto.decode(sent.SerializeToString())
    assert [*map(exactly, spooled(*records))] == [*map(exactly, expected)]


def test_a_frame_that_users_have_stored_is_read():
    attributes = {"a": [1, 2.0, True, "x"], "b": {"$double": "nan"}}
    extras = {
        "events": [{"name": "retry", "time_ns": 7, "attributes": {"n": 1}}],
        "links": [{"trace_id": "0d" * 16, "span_id": "0e" * 8, "attributes": {"why": "batch"}}],
    }
    origin = '{"resource":{"service.name":"claims"},"scope":"app"}'
    told = TRACE, SPAN, "0c" * 8, "GET", 3, 5, 9, 2, "down", attributes, json.dumps(extras), origin
    assert [*map(exactly, capture_frames.decode(STORED))] == [exactly(Span(*told))]


@pytest.mark.parametrize(
    ("sound", "unsound"),
    [
        (b"0b0b", b"0b"),
        (b",5,9,", b",-5,9,"),
        (b",5,9,", b",5,%d," % (LATEST_NS + 1)),
        (b"NaN", b"{}"),
        (b'"app"', b"1"),
        (b"]]]]", b"]]]"),
    ],
)
def test_anything_else_is_unreadable(sound, unsound):
    with pytest.raises(Unreadable):
        capture_frames.decode(STORED.replace(sound, unsound))


@pytest.mark.parametrize(("given_ns", "kept_ns"), [(-1, None), (7.5, 7), (2**70, LATEST_NS)])
def test_an_odd_time_of_an_event_does_not_cost_its_span(given_ns, kept_ns):
    record = SpanRecord(TRACE, SPAN, None, "", 1, "all")
    record.add_event("retry", given_ns, None)
    [event] = json.loads(spooled(record)[0].extras)["events"]
    assert event.get("time_ns") == kept_ns


def test_an_attribute_added_while_a_span_is_encoded_raises_nothing():
    record = SpanRecord(TRACE, SPAN, None, "", 1, "all")

    class Key(str, Enum):
        TENANT = "tenant"

        @property
        def value(self):  # the encoder asks for it, and another thread could run then
            record.attributes["late"] = 1
            return self._value_

    record.attributes |= {Key.TENANT: "acme", "plan": "gold"}
    assert spooled(record)[0].attributes == {"tenant": "acme", "plan": "gold"}
    assert "late" in record.attributes
