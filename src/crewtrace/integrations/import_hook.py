"""Calls back once a module has been imported, without importing it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


class ImportHook:
    def __init__(self, modules: Iterable[str], then: Callable[[str], None]) -> None:
        self._modules = frozenset(modules)
        self._then = then
        self._searching: set[str] = set()
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._modules or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = find_spec(name)
        finally:
            self._searching.discard(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec, partial(self._then, name))  # type: ignore[assignment]
        return spec


class _Loader:
    """A stand-in for the module's real loader, until the module runs."""

    def __init__(self, spec: ModuleSpec, then: Callable[[], None]) -> None:
        self._spec = spec
        self._real: Any = spec.loader
        self._then = then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._real
        self._real.exec_module(module)
        self._then()
