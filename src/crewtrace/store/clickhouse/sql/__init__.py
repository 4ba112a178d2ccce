"""Translates DuckDB's SQL to ClickHouse's.

Nothing is passed through. Each function and construct has a translation of its own that gives
DuckDB's answer, for NULLs too, and whatever has none is refused: a guess could be a false green.
No name or text of the query reaches ClickHouse unquoted, so none can name a file or an address.
"""
