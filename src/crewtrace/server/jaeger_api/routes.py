"""Serves the routes that Grafana's Jaeger data source calls, in both versions of the API."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import Any

from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from crewtrace.errors import CrewtraceError
from crewtrace.ingest.formats.jaeger import to_jaeger
from crewtrace.ingest.otlp_encoder import to_json_request
from crewtrace.model.span import Span
from crewtrace.server import log
from crewtrace.server.jaeger_api import grafana, parameters
from crewtrace.store.search import find, find_dependencies, find_operations, find_services, load

Json = dict[str, Any]

MOST_SPANS = 50_000  # in the answer to a search
_NOT_FOUND = "trace not found"


def _services(request: Request) -> Json:
    return _listed(find_services(request.app.state.store))


def _operations(request: Request) -> Json:
    found = find_operations(request.app.state.store, request.path_params["service"])
    return _listed(list(dict.fromkeys(each.name for each in found)))


def _trace(request: Request) -> Json:
    return _envelope([to_jaeger(_one_trace(request))])


def _search(request: Request) -> Json:
    store, given = request.app.state.store, request.query_params
    # Grafana could not tell its user which limit was passed, so it gets the newest that fit.
    is_grafana = grafana.is_asking(request.headers)
    named = list(dict.fromkeys(map(parameters.trace_id, given.getlist("traceID"))))
    wanted = named or find(store, parameters.search(given, lowers_limit=is_grafana))
    traces = _loaded(store, wanted, may_stop=is_grafana and not named)
    found = {spans[0].trace_id for spans in traces}
    absent = [{"msg": _NOT_FOUND, "traceID": each} for each in named if each not in found]
    return _envelope(list(map(to_jaeger, traces)), errors=absent or None)


def _dependencies(request: Request) -> Json:
    found = find_dependencies(request.app.state.store, *parameters.lookback(request.query_params))
    return _envelope([{"parent": d.parent, "child": d.child, "callCount": d.calls} for d in found])


def _services_v3(request: Request) -> Json:
    return {"services": find_services(request.app.state.store)}


def _operations_v3(request: Request) -> Json:
    service, wanted = parameters.operations_v3(request.query_params)
    found = find_operations(request.app.state.store, service)
    pairs = dict.fromkeys((each.name, each.kind or "internal") for each in found)  # as in Jaeger
    return {"operations": [{"name": n, "spanKind": k} for n, k in pairs if wanted in ("", k)]}


def _trace_v3(request: Request) -> Json:
    return _result(request, [_one_trace(request)])


def _search_v3(request: Request) -> Json:
    store, search = request.app.state.store, parameters.search_v3(request.query_params)
    return _result(request, _loaded(store, find(store, search)))


def _one_trace(request: Request) -> list[Span]:
    trace_id = parameters.trace_id(request.path_params["trace_id"])
    for spans in load(request.app.state.store, [trace_id]):
        return spans
    raise HTTPException(404, _NOT_FOUND)


def _loaded(store: str | None, trace_ids: list[str], *, may_stop: bool = False) -> list[list[Span]]:
    traces: list[list[Span]] = []
    room = MOST_SPANS
    for spans in load(store, trace_ids):
        room -= len(spans)
        if room < 0 and traces:
            if may_stop:
                break
            raise HTTPException(
                400,
                f"the traces found hold over {MOST_SPANS:,} spans. Set the limit to {len(traces)}"
                " or less, or narrow the search",
            )
        traces.append(spans)
    return traces


def _result(request: Request, traces: list[list[Span]]) -> Json:
    for spans in traces:
        last_seen = max(span.end_ns or span.start_ns for span in spans)
        for span in spans:  # a viewer takes a missing end for 1970
            span.end_ns = span.end_ns or last_seen
    by_trace = (to_json_request(spans)["resourceSpans"] for spans in traces)
    otlp = {"resourceSpans": list(chain.from_iterable(by_trace))}
    return {"result": grafana.readable(otlp) if grafana.is_asking(request.headers) else otlp}


def _envelope(data: list[Any] | None, total: int = 0, errors: list[Json] | None = None) -> Json:
    return {"data": data, "total": total, "limit": 0, "offset": 0, "errors": errors}


def _listed(names: list[str]) -> Json:
    return _envelope(names, total=len(names))


def _route(path: str, answer: Callable[[Request], Json]) -> Route:
    def failure(request: Request, status: int, message: str) -> Response:
        body = _envelope(None, errors=[{"code": status, "msg": message}])
        if path.startswith("/api/v3/"):
            body = {"error": {"httpCode": status, "message": message}}
        if grafana.is_asking(request.headers):
            if path in grafana.SHOWS_MESSAGES:
                return _json(body, 200)
            if status != 404:
                log.say(f"Grafana's request to {path} got {status}: {message}")
        return _json(body, status)

    def endpoint(request: Request) -> Response:
        try:
            return _json(answer(request), 200)
        except HTTPException as error:
            return failure(request, error.status_code, error.detail)
        except CrewtraceError as error:
            return failure(request, 503, str(error))

    return Route(path, endpoint)


def _json(body: Json, status: int) -> Response:
    return Response(to_json(body), status, media_type="application/json")


ROUTES = [
    _route("/api/services", _services),
    _route("/api/services/{service:path}/operations", _operations),
    _route("/api/traces", _search),
    _route("/api/traces/{trace_id}", _trace),
    _route("/api/dependencies", _dependencies),
    _route("/api/v3/services", _services_v3),
    _route("/api/v3/operations", _operations_v3),
    _route("/api/v3/traces", _search_v3),
    _route("/api/v3/traces/{trace_id}", _trace_v3),
]
