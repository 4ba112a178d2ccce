"""`import crewtrace.auto` is `crewtrace.instrument()` in one line."""

from crewtrace.integrations.lifecycle import instrument

instrument()
