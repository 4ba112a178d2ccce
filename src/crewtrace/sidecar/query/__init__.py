"""Jaeger's query API, answered from the store."""

from crewtrace.sidecar.query.routes import ROUTES

__all__ = ["ROUTES"]
