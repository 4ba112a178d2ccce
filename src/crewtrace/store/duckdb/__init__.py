"""Keeps a store in one DuckDB file."""
