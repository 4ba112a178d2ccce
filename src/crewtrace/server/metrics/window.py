"""Gives the moving window's verdicts and feedback as gauges."""

from __future__ import annotations

from typing import get_args

from prometheus_client.core import GaugeMetricFamily

from crewtrace.model.results import Verdict
from crewtrace.server.activity import WindowFigures
from crewtrace.text import one_line


def gauges(window: WindowFigures) -> list[GaugeMetricFamily]:
    runs = _gauge("runs", "Runs that ended in the window.")
    runs.add_metric([], window.runs)
    verdicts = _gauge("verdict", "1 for each rule's verdict.", "rule", "severity", "verdict")
    for rule in window.results:
        for each in get_args(Verdict):
            verdicts.add_metric(
                [one_line(rule.name, 200), rule.severity, each], int(each == rule.verdict)
            )
    scores = _gauge("feedback_scores", "Scores that people gave in the window.", "name")
    means = _gauge("feedback_mean", "Their mean. Yes is 1 and no is 0.", "name")
    for given in window.feedback:
        scores.add_metric([given.name], given.scores)
        means.add_metric([given.name], given.mean)
    return [runs, verdicts, scores, means]


def _gauge(name: str, help_text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"crewtrace_window_{name}", help_text, labels=labels)
