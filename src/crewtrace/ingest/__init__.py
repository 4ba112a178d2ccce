"""Decodes trace files and OTLP requests into spans, and turns spans into rows."""
