"""Reads what the pyproject.toml in the current folder says of a CrewAI project."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import tomli

LASTING_INSTALL = "`uv add PATH_TO_THE_CLONE` in the project"


def crewai_settings() -> dict[str, Any] | None:
    """Give `[tool.crewai]`, or None if this is no project of CrewAI's."""
    settings = _at(_read(), "tool", "crewai")
    return settings if isinstance(settings, dict) else None


def declares_crewtrace() -> bool:
    """Tell whether `uv sync`, which `crewai install` runs, keeps crewtrace."""
    data = _read()
    groups = _at(data, "tool", "uv", "default-groups") or ["dev"]
    lists = [
        _at(data, "project", "dependencies"),
        _at(data, "tool", "uv", "dev-dependencies"),
        *(
            _at(data, "dependency-groups", group)
            for group in _at(data, "dependency-groups") or ()
            if groups == "all" or group in groups
        ),
    ]
    named = (str(each) for listed in lists if isinstance(listed, list) for each in listed)
    is_listed = any(re.match(r"(?i)\s*crewtrace(?![\w.-])", each) for each in named)
    # The lock also knows of one that another dependency or an included group brings.
    lock = Path("uv.lock")
    is_locked = lock.is_file() and b'\nname = "crewtrace"' in lock.read_bytes()
    return is_listed or (is_locked and "crewtrace" not in str(data).lower())


def _read() -> dict[str, Any]:
    try:
        return tomli.loads(Path("pyproject.toml").read_text("utf-8-sig"))
    except (OSError, ValueError):
        return {}


def _at(data: Any, *keys: str) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data
