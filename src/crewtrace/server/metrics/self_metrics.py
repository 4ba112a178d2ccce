"""The sidecar's own figures as metrics."""

from __future__ import annotations

from prometheus_client.core import GaugeMetricFamily

from crewtrace.server.activity import Figures
from crewtrace.server.metrics import catalogue
from crewtrace.server.metrics.totals import CounterValues


def record(figures: Figures, totals: CounterValues) -> None:
    totals.set(catalogue.ACCEPTED, (), figures.spans_accepted)
    totals.set(catalogue.RELOAD_FAILURES, (), figures.rule_reload_failures)
    for rule in figures.rules:  # so that its very first failure is a rise from 0
        totals.add(catalogue.VERDICTS, rule, "fail", 0)
    for family, by_reason in (
        (catalogue.REJECTED, figures.spans_rejected),
        (catalogue.REFUSED, figures.requests_refused),
        (catalogue.NOT_FORWARDED, figures.forward_drops),
    ):
        for reason, number in by_reason.items():
            totals.set(family, (reason,), number)


def gauges(figures: Figures) -> list[GaugeMetricFamily]:
    return [
        gauge("spool_lag_seconds", "Age of the oldest span not yet stored.", figures.spool_lag_s),
        gauge("spool_bytes", "Size of the spans not yet stored.", figures.spool_bytes),
        gauge(
            "forward_backlog_bytes",
            "Size of the spans not yet forwarded.",
            figures.forward_backlog_bytes,
        ),
    ]


def gauge(name: str, help_text: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"crewtrace_sidecar_{name}", help_text, value=value)
