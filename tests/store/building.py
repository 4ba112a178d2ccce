"""Spans written by hand, as OTLP/JSON and as protobuf."""

import base64
import copy
import hashlib

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from crewtrace import conventions as names

EPOCH_NS = 1_750_000_000 * 10**9


def hex_id(name, digits=16):
    return hashlib.sha256(str(name).encode()).hexdigest()[:digits]


def any_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, bytes):
        return {"bytesValue": base64.b64encode(value).decode()}
    field = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}
    return {field[type(value)]: str(value) if type(value) is int else value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def span(name, parent=None, attributes=None, *, trace="t", at=0, ended=True, error=None, **fields):
    return {
        "traceId": hex_id(trace, 32),
        "spanId": hex_id(name),
        "parentSpanId": hex_id(parent) if parent else "",
        "name": name,
        "startTimeUnixNano": str(EPOCH_NS + at * 10**9),
        "endTimeUnixNano": str(EPOCH_NS + (at + 1) * 10**9 if ended else 0),
        "status": {"code": 2, "message": error} if error else {},
        "attributes": pairs(attributes or {}),
        **fields,
    }


def usage(tokens):
    return {names.INPUT_TOKENS: tokens[0], names.OUTPUT_TOKENS: tokens[1]} if tokens else {}


def agent(name, parent=None, tokens=None, more=None, **options):
    attributes = {names.OPERATION: "invoke_agent", names.AGENT_NAME: name, **usage(tokens)}
    return span(name, parent, attributes | (more or {}), **options)


def chat(name, parent, tokens=None, more=None, **options):
    attributes = {names.OPERATION: "chat", names.REQUEST_MODEL: "gpt-4o", **usage(tokens)}
    return span(name, parent, attributes | (more or {}), **options)


def tool(name, parent, arguments=None, more=None, **options):
    attributes = {names.OPERATION: "execute_tool", names.TOOL_NAME: name}
    if arguments is not None:
        attributes[names.TOOL_ARGUMENTS] = arguments
    return span(name, parent, attributes | (more or {}), **options)


def ours(kind, name, parent=None, more=None, run="r", **options):
    attributes = {names.KIND: kind, names.SUBJECT: name, names.RUN_ID: hex_id(run, 32)}
    return span(name, parent, attributes | (more or {}), **options)


def root(name="crew", parent=None, more=None, kind="crew", **options):
    return ours(kind, name, parent, {names.RUN_ROOT: True, **(more or {})}, **options)


def request(*spans, resource=None):
    by_scope = {"scope": {"name": "tests", "version": "1"}, "spans": list(spans)}
    return {
        "resourceSpans": [
            {"resource": {"attributes": pairs(resource or {})}, "scopeSpans": [by_scope]}
        ]
    }


def with_base64_ids(document):
    document = copy.deepcopy(document)
    for one in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for holder in (one, *one.get("links", ())):
            for field in {"traceId", "spanId", "parentSpanId"} & holder.keys():
                holder[field] = base64.b64encode(bytes.fromhex(holder[field])).decode()
    return document


def protobuf(*spans, resource=None):
    document = with_base64_ids(request(*spans, resource=resource))
    return ParseDict(document, ExportTraceServiceRequest()).SerializeToString()
