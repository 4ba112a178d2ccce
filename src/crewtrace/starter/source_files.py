"""Lists and parses a project's source. Nothing in it is imported or run."""

from __future__ import annotations

import ast
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

MOST_FILES = 5000
MOST_BYTES = 1_000_000
_NOT_THE_CREW = {"build", "dist", "node_modules", "site-packages", "test", "tests"}


def source_files(folder: Path) -> Iterator[Path]:
    left = MOST_FILES
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(f for f in folders if f[0] != "." and f not in _NOT_THE_CREW)
        if "pyvenv.cfg" in files:
            folders.clear()
        for path in (Path(parent, name) for name in sorted(files)):
            is_source = path.suffix in (".py", ".json", ".jsonc") and path.is_file()
            if is_source and path.stat().st_size <= MOST_BYTES:
                yield path
                if not (left := left - 1):
                    return


def parsed(path: Path) -> ast.AST:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ast.parse("")


def last_name(node: ast.AST) -> str:
    """Return `tool` for both `tool` and `crewai.tools.tool`."""
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))
