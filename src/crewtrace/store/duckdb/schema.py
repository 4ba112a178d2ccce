"""Reads a DuckDB store's schema version, and applies the numbered migrations after it."""

from __future__ import annotations

from pathlib import Path

import duckdb

from crewtrace.errors import CrewtraceError

MIGRATIONS = Path(__file__).parents[1] / "migrations"
VIEWS = Path(__file__).parents[1] / "views.sql"


def _steps() -> list[Path]:
    return sorted(MIGRATIONS.glob("[0-9][0-9][0-9]_*.sql"))


def stored_version(connection: duckdb.DuckDBPyConnection, path: Path) -> int:
    try:
        version: int = connection.execute("SELECT max(version) FROM stored_schema").fetchall()[0][0]
    except duckdb.CatalogException:
        raise CrewtraceError(
            f"{path} is a DuckDB file, but not a crewtrace store. Name another with --store"
        ) from None
    if version > len(_steps()):
        raise CrewtraceError(
            f"{path} has schema version {version}, and this crewtrace reads up to"
            f" {len(_steps())}. Upgrade crewtrace; nothing is lost"
        )
    return version


def is_current(version: int) -> bool:
    return version == len(_steps())


def migrate(connection: duckdb.DuckDBPyConnection, version: int) -> None:
    """Apply the steps after `version` and make the views anew: all of that, or none."""
    if is_current(version):
        return
    connection.begin()
    for number, step in enumerate(_steps()[version:], version + 1):
        connection.execute(step.read_text("utf-8"))
        connection.execute(f"INSERT INTO stored_schema VALUES ({number})")
    connection.execute(VIEWS.read_text("utf-8"))
    connection.commit()
