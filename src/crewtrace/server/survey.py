"""The values in an OTLP request, found without visiting its spans in Python.

Protobuf merges the repeats of a singular message, and appends those of a repeated field. So a
schema with OTLP's field numbers, in which every message is singular and every value is repeated,
reads a whole request as a few columns. Attributes stay encoded.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

from crewtrace.ingest.wire import request_class
from crewtrace.model.span import LATEST_NS

_Request = request_class(
    Request="1 by_resource ByResource",
    ByResource="1 resource Resource, 2 by_scope ByScope, 3 schemas text*",
    Resource="1 attributes bytes*",
    ByScope="1 scope Scope, 2 span Span, 3 schemas text*",
    Scope="1 names text*, 2 versions text*, 3 attributes bytes*",
    Span="1 trace_ids bytes*, 2 ids bytes*, 3 states text*, 5 names text*, 7 starts time*, "
    "8 ends time*, 9 attributes bytes*, 11 event Event, 13 link Link, 15 status Status",
    Event="2 names text*, 3 attributes bytes*",
    Link="3 states text*, 4 attributes bytes*",
    Status="2 messages text*",
)


@dataclass(frozen=True)
class Survey:
    attributes: set[bytes]  # encoded KeyValues, from every level
    texts: set[str]  # names, status messages and the like
    trace_ids: set[bytes]
    is_sound: bool  # every span has valid ids and times


def survey(payload: bytes, spans: int) -> Survey:
    """`payload` is known to parse, and to hold that many spans."""
    by_resource = _Request.FromString(payload).by_resource
    by_scope = by_resource.by_scope
    scope, span = by_scope.scope, by_scope.span
    holders = (by_resource.resource, scope, span, span.event, span.link)
    trace_ids = set(span.trace_ids)
    return Survey(
        attributes=set().union(*(holder.attributes[:] for holder in holders)),
        texts={
            *chain(by_resource.schemas, by_scope.schemas, scope.names, scope.versions),
            *chain(span.names, span.states, span.status.messages),
            *chain(span.event.names, span.link.states),
        },
        trace_ids=trace_ids,
        is_sound=len(span.trace_ids) == len(span.ids) == spans
        and _are_ids(trace_ids, 16)
        and _are_ids(set(span.ids), 8)
        and max(chain(span.starts, span.ends), default=0) <= LATEST_NS,
    )


def _are_ids(ids: set[bytes], size: int) -> bool:
    return set(map(len, ids)) <= {size} and bytes(size) not in ids
