"""What is packed by hand must be what the protobuf library reads."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.trace import SpanKind

from crewtrace.recording.encoding import Envelope
from crewtrace.recording.record import Record

ENVELOPE = Envelope({"service.name": "claims"}, "a scope")
WHOLE_NUMBERS = st.integers(-(2**63), 2**63 - 1)
SCALARS = st.text() | st.booleans() | WHOLE_NUMBERS | st.floats(allow_nan=False)
ATTRIBUTES = st.dictionaries(st.text(), SCALARS | st.lists(SCALARS).map(tuple), max_size=6)
SPAN_IDS, TIMES = st.integers(1, 2**64 - 1), st.integers(1, 2**63 - 1)
RECORDS = st.builds(
    Record,
    trace_id=st.integers(1, 2**128 - 1),
    span_id=SPAN_IDS,
    parent_id=st.none() | SPAN_IDS,
    name=st.text(),
    start_ns=TIMES,
    content=st.just("all"),
    span_kind=st.sampled_from(SpanKind),
    end_ns=st.none() | TIMES,
    error=st.none() | st.text(),
    attributes=ATTRIBUTES,
)


def read(records):
    [by_resource] = ExportTraceServiceRequest.FromString(ENVELOPE.around(records)).resource_spans
    [by_scope] = by_resource.scope_spans
    assert held(by_resource.resource.attributes) == "{'service.name': 'claims'}"
    assert by_scope.scope.name == "a scope"
    return by_scope.spans


def held(attributes):
    """As text, in which True, 1 and 1.0 differ."""
    return repr({pair.key: value_of(pair.value) for pair in attributes})


def value_of(any_value):
    value = getattr(any_value, kind := any_value.WhichOneof("value"))
    return tuple(map(value_of, value.values)) if kind == "array_value" else value


@given(st.lists(RECORDS, max_size=3))
def test_any_records_are_read_back_as_they_were(records):
    for record, span in zip(records, read(records), strict=True):
        packed = span.trace_id, span.span_id, span.parent_span_id
        ids = [int.from_bytes(each, "big") for each in packed]
        assert ids == [record.trace_id, record.span_id, record.parent_id or 0]
        assert span.name == record.name
        assert Span.SpanKind.Name(span.kind) == f"SPAN_KIND_{record.span_kind.name}"
        assert span.start_time_unix_nano == record.start_ns
        assert span.end_time_unix_nano == (record.end_ns or 0)
        assert (span.status.code == Status.STATUS_CODE_ERROR) == (record.error is not None)
        assert span.status.message == (record.error or "")
        assert held(span.attributes) == repr(record.attributes)


@pytest.mark.parametrize("limit", [2**7, 2**14, 2**21])
def test_sizes_around_the_limit_of_each_width(limit):
    for size in range(limit - 12, limit + 2):
        attributes = {"text": "x" * size, "number": size}
        [span] = read([Record(1, 1, None, "", 1, "all", attributes=attributes)])
        assert held(span.attributes) == repr(attributes)


def test_equal_values_of_different_types_keep_their_types():
    records = [Record(1, 1, None, "", 1, "all", attributes={"a": one}) for one in (1, True, 1.0)]
    assert [held(span.attributes) for span in read(records)] == [
        repr(record.attributes) for record in records
    ]
