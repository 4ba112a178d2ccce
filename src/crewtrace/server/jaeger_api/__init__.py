"""Jaeger's query API, answered from the store."""

from crewtrace.server.jaeger_api.routes import ROUTES

__all__ = ["ROUTES"]
