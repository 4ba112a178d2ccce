"""`crewtrace serve`: OTLP in, rules checked live, queries and metrics out."""
