"""`/metrics`, for Prometheus."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from crewtrace.sidecar.metrics import own
from crewtrace.sidecar.metrics.tally import Tally

__all__ = ["ROUTES", "Tally"]

_SENT_BY_SCRAPERS = "x-prometheus-scrape-timeout-seconds"


class _Collected(CollectorRegistry):
    def __init__(self, families: list[Metric]) -> None:
        super().__init__()
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _metrics(request: Request) -> Response:
    state = request.app.state
    figures = state.activity.figures()  # first, as reading the store folds the spool
    families = state.tally.families(figures, is_scraper=_SENT_BY_SCRAPERS in request.headers)
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    body = encode(_Collected([*families, *own.gauges(figures)]))
    return Response(body, headers={"content-type": content_type})


ROUTES = [Route("/metrics", _metrics)]
