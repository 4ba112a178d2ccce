"""Keeps a store in ClickHouse, on a server or embedded. A DuckDB store imports none of this."""
