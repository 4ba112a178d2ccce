"""Options that several commands take."""

from __future__ import annotations

from typing import Annotated

import typer

Store = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="PATH",
        help="The store's folder, or a traces.duckdb file. Default: $CREWTRACE_STORE, or .crewtrace",
    ),
]
