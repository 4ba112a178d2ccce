"""Calls `crewtrace.instrument()` on import."""

from crewtrace.integrations.lifecycle import instrument

instrument()
