"""Renders the report of a check or an experiment as JSON."""

from __future__ import annotations

import json

from crewtrace.model.experiment_results import ExperimentReport
from crewtrace.model.results import Report

SCHEMA = 1


def render(report: Report | ExperimentReport) -> str:
    return json.dumps({"schema": SCHEMA, **vars(report)}, default=vars, allow_nan=False) + "\n"
