"""Files and requests to OTLP, and OTLP to rows."""
