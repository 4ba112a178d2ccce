"""Renders a check's report as JSON."""

from __future__ import annotations

import json

from crewtrace.model.results import Report

SCHEMA = 1


def render(report: Report) -> str:
    return json.dumps({"schema": SCHEMA, **vars(report)}, default=vars, allow_nan=False) + "\n"
