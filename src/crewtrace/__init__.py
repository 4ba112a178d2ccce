"""Trace CrewAI crews into DuckDB, and assert on what they did."""
