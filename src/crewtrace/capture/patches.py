"""Every change that crewtrace makes to another library goes through here, so it can be undone."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]
_INHERITED = object()


class Patches:
    def __init__(self) -> None:
        self._applied: list[tuple[object, str, object, object]] = []

    def wrap(self, owner: object, name: str, make_wrapper: Callable[[Function], Function]) -> bool:
        """Replace `owner.name` with `make_wrapper(original)`. False when there is no such seam."""
        found = inspect.getattr_static(owner, name, None)
        if found is None:
            return False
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
                continue  # someone has patched over ours; removing it would remove theirs
            if before is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, before)
