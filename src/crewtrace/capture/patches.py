"""Every change that crewtrace makes to another library goes through here, so it can be undone."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]
_INHERITED = object()
_Patch = tuple[object, str, object, object]  # the owner, the name, what was there, and our wrapper

# Wrappers that another library has wrapped in turn. Removing one would remove theirs, so it stays,
# and the next `Patches` takes it over: a second wrapper would record every call twice.
_stranded: list[_Patch] = []


class Patches:
    def __init__(self) -> None:
        self._applied: list[_Patch] = []

    def wrap(self, owner: object, name: str, make_wrapper: Callable[[Function], Function]) -> bool:
        """Replace `owner.name` with `make_wrapper(original)`. False when there is no such seam."""
        found = inspect.getattr_static(owner, name, None)
        if found is None:
            return False
        if self._take_over(owner, name):
            return True
        is_descriptor = isinstance(found, staticmethod | classmethod)
        original = found.__func__ if is_descriptor else found
        wrapper: object = functools.wraps(original)(make_wrapper(original))
        if is_descriptor:
            wrapper = type(found)(wrapper)
        self._applied.append((owner, name, vars(owner).get(name, _INHERITED), wrapper))
        setattr(owner, name, wrapper)
        return True

    def undo(self) -> None:
        while self._applied:
            owner, name, before, ours = self._applied.pop()
            if vars(owner).get(name) is not ours:
                _stranded.insert(0, (owner, name, before, ours))
            elif before is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, before)

    def _take_over(self, owner: object, name: str) -> bool:
        left = [patch for patch in _stranded if patch[0] is owner and patch[1] == name]
        if not left:
            return False
        if vars(owner).get(name, _INHERITED) is left[0][2]:  # the original has been put back since
            _stranded[:] = [patch for patch in _stranded if patch not in left]
            return False
        _stranded.remove(left[0])
        self._applied.append(left[0])
        return True
