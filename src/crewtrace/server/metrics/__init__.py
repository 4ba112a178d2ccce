"""Serves `/metrics`, for Prometheus."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.exposition import choose_encoder
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from crewtrace.server.metrics.collector import Collector

__all__ = ["ROUTES", "Collector"]

_SENT_BY_SCRAPERS = "x-prometheus-scrape-timeout-seconds"
_SCRAPER_WAITS_S = 0.4  # one that scrapes every second gives up after a second


class _Collected(CollectorRegistry):
    def __init__(self, families: list[Metric]) -> None:
        super().__init__()
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


async def _metrics(request: Request) -> Response:
    is_scraper = _SENT_BY_SCRAPERS in request.headers
    response = await run_in_threadpool(_answer, request, is_scraper)
    if is_scraper and not await request.is_disconnected():
        request.app.state.collector.scraped()
    return response


def _answer(request: Request, is_scraper: bool) -> Response:
    state = request.app.state
    figures = state.activity.figures()  # first, as reading the store folds the spool
    state.collector.update(_SCRAPER_WAITS_S if is_scraper else None)
    families = state.collector.families(figures, is_scraper=is_scraper)
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    body = encode(_Collected(families))
    return Response(body, headers={"content-type": content_type})


ROUTES = [Route("/metrics", _metrics)]
