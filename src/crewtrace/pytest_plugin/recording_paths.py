"""Finds where recordings are, and whether this run makes them, uses them or leaves them alone."""

from __future__ import annotations

from pathlib import Path

import pytest

RECORD_FLAG = "--crewtrace-record"


def mode(config: pytest.Config) -> str | None:
    return next(iter(config.option.crewtrace_modes or ()), None)


def folder_for(file: Path) -> Path:
    """Name a file's folder of recordings, such as `recordings/a` for `a.suite.yaml`."""
    return file.parent / "recordings" / file.stem.removesuffix(".suite")
