"""Finds the rule files that ship with crewtrace."""

from __future__ import annotations

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the repository's rules/ folder inside the package.
_FOLDER = _PACKAGE / "packs" if (_PACKAGE / "packs").is_dir() else _PACKAGE.parents[1] / "rules"


def pack_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def pack_path(name: str) -> Path:
    return _FOLDER / f"{name}.yaml"
