"""Finds the places in CrewAI to patch, and notes those that this version lacks."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any

from crewtrace.capture.patches import Function, Patches

MakeWrapper = Callable[[Function], Function]


def find(path: str) -> Any:
    """The module `package.module` or the class `package.module:Class`; None if there is none."""
    module, _, name = path.partition(":")
    try:
        found = importlib.import_module(module)
    except ImportError:
        return None
    return getattr(found, name, None) if name else found


class Seams:
    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self.missing: list[str] = []

    def wrap_if_present(self, owner: object, name: str, make_wrapper: MakeWrapper) -> bool:
        return owner is not None and self._patches.wrap(owner, name, make_wrapper)

    def wrap_everywhere(self, name: str, make_wrapper: MakeWrapper) -> bool:
        """A function, in each of CrewAI's modules that has imported it so far."""
        modules = [each for path, each in list(sys.modules.items()) if path.startswith("crewai.")]
        holders = [module for module in modules if name in getattr(module, "__dict__", ())]
        for module in holders:
            self.wrap_if_present(module, name, make_wrapper)
        return bool(holders)

    def wrap(self, path: str, name: str, make_wrapper: MakeWrapper) -> None:
        if not self.wrap_if_present(find(path), name, make_wrapper):
            self.missing.append(f"{path}.{name}")
