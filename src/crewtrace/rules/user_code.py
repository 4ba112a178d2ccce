"""Imports the functions and classes that a rule file names. Naming one runs its module."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from crewtrace.text import one_line


@dataclass(frozen=True)
class Named:
    reference: str
    target: Any

    def fingerprint(self) -> str:
        """Hash the reference and its source, so that editing the code edits the rule."""
        try:
            source = inspect.getsource(self.target)
        except (OSError, TypeError):
            source = ""
        return f"{self.reference} {hashlib.sha256(source.encode()).hexdigest()}"


def resolve(reference: object, folder: Path) -> Named:
    """Import `package.module:name` or `file.py:name`, from `folder` or the current one."""
    if callable(reference):  # from a rule that was written in Python
        return Named(getattr(reference, "__name__", type(reference).__name__), reference)
    text = str(reference).strip()
    home, _, name = text.rpartition(":" if ":" in text else ".")
    if not isinstance(reference, str) or not home or not name:
        raise ValueError("expected `module:name` or `file.py:name`")
    for place in (str(Path.cwd()), str(folder.resolve())):
        if place not in sys.path:
            sys.path.append(place)
    try:
        with redirect_stdout(sys.stderr):
            module = (
                _from_file(home, folder) if home.endswith(".py") else importlib.import_module(home)
            )
        return Named(text, reduce(getattr, name.strip().split("."), module))
    except (Exception, SystemExit) as error:
        raise ValueError(f"cannot load {one_line(text)}: {described(error)}") from None


def described(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {error}", 200)


def beside(name: str, folder: Path) -> Path:
    """Find a file that a rule names: next to the rule file, or else in the current folder."""
    is_there = os.path.exists(folder / name)  # noqa: PTH110 (Path's own raises on a long name)
    return folder / name if is_there else Path(name)


def _from_file(name: str, folder: Path) -> ModuleType:
    path = beside(name, folder).resolve()
    digest = hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()
    key = f"{path.stem}_{digest[:12]}"
    if key not in sys.modules:
        spec = importlib.util.spec_from_file_location(key, path)
        assert spec and spec.loader
        sys.modules[key] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[key])
        except BaseException:
            del sys.modules[key]
            raise
    return sys.modules[key]
