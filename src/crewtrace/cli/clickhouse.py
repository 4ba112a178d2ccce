"""Defines `crewtrace clickhouse-ddl`."""

from __future__ import annotations

from typing import Annotated

import typer

from crewtrace.cli.app import app


@app.command("clickhouse-ddl")
def clickhouse_ddl(
    cluster: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Replicate and shard the tables over this cluster."),
    ] = None,
    database: Annotated[str, typer.Option(metavar="NAME", help="The database.")] = "crewtrace",
) -> None:
    """Print the SQL that creates a ClickHouse store. Only a cluster needs it."""
    from crewtrace.store.clickhouse.backend import require_packages

    require_packages(embedded=False)
    from crewtrace.store.clickhouse.schema import ddl

    print("\n\n".join(f"{statement};" for statement in ddl(database, cluster)))
