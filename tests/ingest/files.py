"""One small trace, saved in each format by that format's own writer or as its tool lays it out."""

import gzip
import io
import json

from google.protobuf.json_format import MessageToDict
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import ConsoleSpanExporter
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from crewtrace.ingest import otlp_proto, score_spans
from crewtrace.ingest.content import Definitions
from crewtrace.ingest.formats import read_file
from crewtrace.ingest.formats.writer import WRITERS
from crewtrace.ingest.rows import trace_rows
from crewtrace.model.span import Unreadable
from crewtrace.store.merge import by_trace
from tests.store.building import EPOCH_NS

TRACE_ID = 0x00AB << 112 | 7  # with leading zeros, which Jaeger leaves out


def read(data):
    """A file's spans and its problems."""
    parts = list(read_file(io.BufferedReader(io.BytesIO(data))))
    spans = [one for part in parts if isinstance(part, list) for one in part]
    return spans, [str(part) for part in parts if isinstance(part, Unreadable)]


def imported(*files):
    """The rows of the spans and of the runs in files that have no problems."""
    found = [read(data) for data in files]
    assert [problem for _, problems in found for problem in problems] == []
    spans = (one for some, _ in found for one in some if not score_spans.read(one))
    traces = [trace_rows(each.values(), Definitions()) for each in by_trace(spans).values()]
    return [row for rows, _ in traces for row in rows], [run for _, runs in traces for run in runs]


def _context(span_id):
    return trace.SpanContext(TRACE_ID, span_id, is_remote=False)


def _span(span_id, name, parent, attributes, **more):
    return ReadableSpan(
        name,
        _context(span_id),
        parent and _context(parent),
        Resource({"service.name": "desk"}),
        attributes,
        start_time=EPOCH_NS + span_id * 1_001_000,
        end_time=EPOCH_NS + 10**9 - span_id * 1_001_000,
        instrumentation_scope=InstrumentationScope("desk.tracing", "2"),
        **more,
    )


SENT = [
    _span(
        2,
        "chat gpt-4o",
        1,
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.usage.input_tokens": 120,
            "gen_ai.usage.output_tokens": 7,
            "gen_ai.request.temperature": 0.5,
            "gen_ai.request.stream": False,
            "gen_ai.response.finish_reasons": ("tool_calls",),
        },
        kind=trace.SpanKind.CLIENT,
    ),
    _span(
        3,
        "execute_tool lookup",
        1,
        {"gen_ai.tool.name": "lookup", "gen_ai.tool.call.arguments": '{"city": "Zürich\\n}"}'},
        status=trace.Status(trace.StatusCode.ERROR, "backend down"),
        events=[Event("exception", {"exception.type": "OSError"}, EPOCH_NS + 5_000_000)],
        links=[trace.Link(_context(2))],
    ),
    _span(1, "invoke_agent Clerk", None, {"gen_ai.operation.name": "invoke_agent"}),
]
PROTOBUF = encode_spans(SENT).SerializeToString()
SPANS = otlp_proto.decode(PROTOBUF)[0]


def console(**options):
    out = io.StringIO()
    ConsoleSpanExporter(out=out, **options).export(SENT)
    return out.getvalue()


def exported(form, spans=SPANS):
    rows = {row.span_id: row for row in trace_rows(spans, Definitions())[0]}
    out = io.BytesIO()
    WRITERS[form](out, [[(span, rows[span.span_id]) for span in spans]])
    return out.getvalue()


def _tags(attributes):
    types = {str: "string", int: "int64", float: "float64", bool: "bool"}
    plain = {k: json.dumps(v) if isinstance(v, tuple) else v for k, v in attributes.items()}
    return [{"key": key, "type": types[type(v)], "value": v} for key, v in plain.items()]


def _jaeger_span(span):
    def refer(kind, context):
        return {"refType": kind, "traceID": f"{TRACE_ID:x}", "spanID": f"{context.span_id:x}"}

    fields = {"span.kind": span.kind.name.lower(), "otel.library.name": "desk.tracing"}
    if not span.status.is_ok:
        fields |= {"error": True, "otel.status_description": span.status.description}
    return {
        "traceID": f"{TRACE_ID:x}",
        "spanID": f"{span.context.span_id:x}",
        "operationName": span.name,
        "references": [refer("FOLLOWS_FROM", link.context) for link in span.links]
        + ([refer("CHILD_OF", span.parent)] if span.parent else []),
        "startTime": span.start_time // 1000,
        "duration": (span.end_time - span.start_time) // 1000,
        "tags": _tags({**span.attributes, **fields}),
        "logs": [
            {"timestamp": e.timestamp // 1000, "fields": _tags({"event": e.name, **e.attributes})}
            for e in span.events
        ],
        "processID": "p1",
    }


_BASE64 = MessageToDict(encode_spans(SENT))
_EACH = [encode_spans([span]) for span in SENT]
_JAEGER = {
    "traceID": f"{TRACE_ID:x}",
    "spans": list(map(_jaeger_span, SENT)),
    "processes": {"p1": {"serviceName": "desk", "tags": []}},
}
DOCUMENTS = {
    "base64 ids": _BASE64,
    "snake case": MessageToDict(encode_spans(SENT), preserving_proto_field_name=True),
    "list of requests": list(map(MessageToDict, _EACH)),
    "Tempo 1": json.loads(
        json.dumps({"batches": _BASE64["resourceSpans"]})
        .replace('"scopeSpans"', '"instrumentationLibrarySpans"')
        .replace('"scope"', '"instrumentationLibrary"')
    ),
    "Tempo 2": {"trace": _BASE64, "metrics": {"inspectedBytes": "9"}},
    "Jaeger": {"data": [_JAEGER], "total": 0, "errors": None},
    "Jaeger trace": _JAEGER,
    "Jaeger 3": {"result": _BASE64},
    "console list": [json.loads(span.to_json()) for span in SENT],
    "console list in an object": {"spans": [json.loads(span.to_json()) for span in SENT]},
}
FILES = {
    **{name: json.dumps(document).encode() for name, document in DOCUMENTS.items()},
    **{f"export {form}": exported(form) for form in WRITERS},
    "protobuf": PROTOBUF,
    "protobuf, gzipped": gzip.compress(PROTOBUF, mtime=0),
    "Collector protobuf": b"".join(
        one.ByteSize().to_bytes(4, "big") + one.SerializeToString() for one in _EACH
    ),
    "lines": "".join(json.dumps(MessageToDict(one)) + "\n" for one in _EACH).encode(),
    "console": console().encode(),
    "console lines": console(formatter=lambda span: span.to_json(None) + "\n").encode(),
}
