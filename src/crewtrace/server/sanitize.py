"""Makes a received request fit to write: valid spans, no secrets, no more content than asked."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData

from crewtrace import conventions as names
from crewtrace.ingest.content_filter import withheld
from crewtrace.ingest.otlp_encoder import to_protobuf
from crewtrace.ingest.otlp_proto import decode
from crewtrace.model.span import LATEST_NS, Unreadable
from crewtrace.redaction import prefilter_pattern, redact, redact_attribute
from crewtrace.tracing import values
from crewtrace.tracing.settings import Content

# In an encoded KeyValue, the value's tag comes next or came before. In a list, the next item's.
_END_OF_KEY = r"[\x12\x0a]|$"


class Cleaned(NamedTuple):
    payload: bytes
    spans: int
    invalid: int  # left out for their ids or times
    trace_ids: set[bytes]


def cleaned(payload: bytes, content: Content) -> Cleaned:
    request = _redacted(payload)
    if content == "all":
        return request
    spans = [withheld(span, keep_tools=content == "tools") for span in decode(request.payload)[0]]
    return request._replace(payload=to_protobuf(spans))


def _redacted(payload: bytes) -> Cleaned:
    """Redact a request. Most need no change, and are written as they came."""
    try:
        request = TracesData.FromString(payload)  # the same message on the wire
    except DecodeError as error:
        raise Unreadable(f"not OTLP protobuf: {error}") from error
    spans = [
        s for group in request.resource_spans for each in group.scope_spans for s in each.spans
    ]
    trace_ids = {span.trace_id for span in spans}
    if all(map(_is_valid, spans)) and _is_clean(request):
        return Cleaned(payload, len(spans), 0, trace_ids)
    _clean_request(request)
    kept = span_count(request)
    return Cleaned(request.SerializeToString(), kept, len(spans) - kept, trace_ids)


def span_count(request: TracesData) -> int:
    return sum(len(each.spans) for group in request.resource_spans for each in group.scope_spans)


def _is_clean(request: TracesData) -> bool:
    texts: set[str] = set()
    holders: list[Any] = []
    for by_resource in request.resource_spans:
        texts.add(by_resource.schema_url)
        holders.append(by_resource.resource)
        for by_scope in by_resource.scope_spans:
            texts |= {by_scope.schema_url, by_scope.scope.name, by_scope.scope.version}
            holders.append(by_scope.scope)
            for span in by_scope.spans:
                texts |= {span.name, span.trace_state, span.status.message}
                holders.append(span)
                for event in span.events:
                    texts.add(event.name)
                    holders.append(event)
                for link in span.links:
                    texts.add(link.trace_state)
                    holders.append(link)
    pairs = {pair.SerializeToString() for holder in holders for pair in holder.attributes}
    return all(_text(text) == text for text in texts) and all(map(_is_pair_clean, _doubtful(pairs)))


def _doubtful(pairs: set[bytes]) -> set[bytes]:
    """Find the pairs that may hold a secret. One pass of RE2 is much quicker than redacting."""
    if (signs := prefilter_pattern(_END_OF_KEY)) is None:
        return pairs
    encoded = pa.array(list(pairs), pa.binary())
    is_long = pc.greater(pc.binary_length(encoded), values.LONGEST_VALUE)
    has_a_sign = pc.match_substring_regex(encoded, signs)
    return set(encoded.filter(pc.or_(is_long, has_a_sign)).to_pylist())


def _is_pair_clean(encoded: bytes) -> bool:
    pair = KeyValue.FromString(encoded)
    return not _clean_value(pair.key, pair.value, set())


def _text(text: str) -> str:
    return text and values.short_text(text, values.LONGEST_ERROR)


def _clean_request(request: TracesData) -> None:
    request.DiscardUnknownFields()
    for by_resource in request.resource_spans:
        _clean_texts(by_resource, "schema_url")
        _clean_attributes(by_resource.resource)
        for by_scope in by_resource.scope_spans:
            _clean_texts(by_scope, "schema_url")
            _clean_texts(by_scope.scope, "name", "version")
            _clean_attributes(by_scope.scope)
            _keep(by_scope.spans, [span for span in by_scope.spans if _is_valid(span)])
            for span in by_scope.spans:
                _clean_span(span)


def _is_valid(span: Span) -> bool:
    trace_id, span_id = span.trace_id, span.span_id
    has_ids = len(trace_id) == 16 and len(span_id) == 8 and any(trace_id) and any(span_id)
    return has_ids and max(span.start_time_unix_nano, span.end_time_unix_nano) <= LATEST_NS


def _clean_span(span: Span) -> None:
    _clean_texts(span, "name", "trace_state")
    _clean_texts(span.status, "message")
    if cut := _clean_attributes(span):
        _mark_as_cut(span, cut)
    for event in span.events:
        _clean_texts(event, "name")
        _clean_attributes(event)
    for link in span.links:
        _clean_texts(link, "trace_state")
        _clean_attributes(link)


def _mark_as_cut(span: Span, keys: set[str]) -> None:
    for pair in span.attributes:
        if pair.key == names.CUT:
            keys |= {item.string_value for item in (pair.value, *pair.value.array_value.values)}
    _keep(span.attributes, [pair for pair in span.attributes if pair.key != names.CUT])
    listed = span.attributes.add(key=names.CUT).value.array_value.values
    listed.extend(AnyValue(string_value=key) for key in sorted(keys) if key)


def _keep(items: Any, kept: list[Any]) -> None:
    if len(kept) < len(items):
        del items[:]
        items.extend(kept)


def _clean_texts(message: Any, *fields: str) -> None:
    for field in fields:
        if (clean := _text(text := getattr(message, field))) != text:
            setattr(message, field, clean)


def _clean_attributes(holder: Any) -> set[str]:
    """Clean a holder's attributes, and return the keys whose values were cut."""
    cut = set()
    for pair in holder.attributes:
        cut_within: set[str] = set()
        _clean_value(pair.key, pair.value, cut_within)
        if cut_within:
            cut.add(pair.key)
    return cut


def _clean_value(key: str, value: AnyValue, cut: set[str]) -> bool:
    """Clean a value in place, and return whether it changed."""
    if text := value.string_value:
        if len(text) <= values.LONGEST_VALUE:
            clean = redact_attribute(key, text)
        else:
            shortened, is_cut = values.recorded(key, text)
            clean = str(shortened)
            cut.update([key] if is_cut else [])
        if clean != text:
            value.string_value = clean
        return clean != text
    items = [(key, item) for item in value.array_value.values]
    items += [(pair.key, pair.value) for pair in value.kvlist_value.values]
    changes = sum(_clean_value(name, item, cut) for name, item in items)
    return (len(items) > 1 and _clean_neighbours(value)) or changes > 0


def _clean_neighbours(value: AnyValue) -> bool:
    """Redact items that only their neighbours show to be secret, as in `["--password", "x"]`."""
    pairs = value.kvlist_value.values
    items = [*value.array_value.values, *(pair.value for pair in pairs)]
    texts = [item.string_value for item in items]
    if pairs:
        fields = (f"{json.dumps(p.key)}: {json.dumps(p.value.string_value)}" for p in pairs)
        document = f"{{{', '.join(fields)}}}"  # unlike a dict, it keeps a key that is repeated
    else:
        document = json.dumps(texts)
    if (clean := redact(document)) == document:
        return False
    cleaned_texts: list[str] = json.loads(
        clean, object_pairs_hook=lambda fields: [v for _, v in fields]
    )
    for item, text, clean_text in zip(items, texts, cleaned_texts, strict=True):
        if clean_text != text:
            item.string_value = clean_text
    return cleaned_texts != texts
