"""The DuckDB engine, which keeps a store in one file."""
