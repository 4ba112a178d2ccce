"""`import crewtrace.auto` is `crewtrace.instrument()` in one line."""

from crewtrace.capture.lifecycle import instrument

instrument()
