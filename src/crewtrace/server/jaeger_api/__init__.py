"""Answers Jaeger's query API from the store."""
