"""Replaces methods of other libraries with wrappers, reversibly, and leaves users' mocks alone."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

Function = Callable[..., Any]
Wrap = Callable[[Function], Function]
_INHERITED = object()


class _Patch(NamedTuple):
    owner: object
    name: str
    before: object
    wrapper: object


class _Unsettled(NamedTuple):
    """A method that a mock stood in for. When the mock ends, it puts back an unwrapped method."""

    patches: Patches
    owner: object
    name: str
    make_wrapper: Wrap
    left: object  # what was there when we last looked


# Wrappers that another library has wrapped in turn. Removing one would remove theirs, so it stays,
# and the next `Patches` takes it over: a second wrapper would record every call twice.
_stranded: list[_Patch] = []
_unsettled: list[_Unsettled] = []
_settling = threading.Lock()


class Patches:
    def __init__(self) -> None:
        self._applied: list[_Patch] = []

    def wrap(self, owner: object, name: str, make_wrapper: Wrap) -> bool:
        """Replace `owner.name` with `make_wrapper(original)`. False when there is no such name."""
        found = inspect.getattr_static(owner, name, None)
        if found is None:
            return False
        if self._take_over(owner, name):
            return True
        may_be_temporary = _is_mock(found) or (name in vars(owner) and not _is_own(owner, name))
        if not _is_mock(found):
            self._replace(owner, name, found, make_wrapper)
        if may_be_temporary:
            left = inspect.getattr_static(owner, name)
            _unsettled.append(_Unsettled(self, owner, name, make_wrapper, left))
        return True

    def holds(self, method: object) -> bool:
        """Tell whether this is one of the wrappers that were applied here."""
        return any(patch.wrapper is method for patch in self._applied)

    def undo(self) -> None:
        _unsettled[:] = [each for each in _unsettled if each.patches is not self]
        while self._applied:
            owner, name, before, ours = patch = self._applied.pop()
            if vars(owner).get(name) is not ours:
                _stranded.insert(0, patch)
            elif before is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, before)

    def _replace(self, owner: object, name: str, found: Any, make_wrapper: Wrap) -> None:
        is_descriptor = isinstance(found, staticmethod | classmethod)
        original = found.__func__ if is_descriptor else found
        wrapper: object = functools.wraps(original)(make_wrapper(original))
        if is_descriptor:
            wrapper = type(found)(wrapper)
        self._applied.append(_Patch(owner, name, vars(owner).get(name, _INHERITED), wrapper))
        setattr(owner, name, wrapper)

    def _take_over(self, owner: object, name: str) -> bool:
        left = [patch for patch in _stranded if patch.owner is owner and patch.name == name]
        if not left:
            return False
        if vars(owner).get(name, _INHERITED) is left[0].before:  # the original has been put back
            _stranded[:] = [patch for patch in _stranded if patch not in left]
            return False
        _stranded.remove(left[0])
        self._applied.append(left[0])
        return True

    def _wrap_again(self, each: _Unsettled) -> None:
        self._applied = [patch for patch in self._applied if patch.wrapper is not each.left]
        self.wrap(each.owner, each.name, each.make_wrapper)


def settle() -> None:
    """Wrap the methods whose mocks have ended since they were first met."""
    if not _unsettled:
        return
    with _settling:
        for each in list(_unsettled):
            found = inspect.getattr_static(each.owner, each.name, None)
            if found is each.left:
                continue
            if each.patches.holds(found):  # inherited, and wrapped where it is defined
                _unsettled.remove(each)
            elif each.name not in vars(each.owner) or _is_own(each.owner, each.name):
                _unsettled.remove(each)
                each.patches._wrap_again(each)


def shaped_like(original: Function, wrapper: Function) -> Function:
    """Return the wrapper, as an `async def` if the original is one. CrewAI and mocks both ask."""
    if not inspect.iscoroutinefunction(original):
        return wrapper

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await wrapper(*args, **kwargs)

    return awaiting


def in_place_of(body: Function, answer: Function) -> Function:
    """Make a function that returns `answer()`, and is awaited wherever the body would be."""

    async def later(*_args: Any, **_kwargs: Any) -> Any:
        return answer()

    return later if inspect.iscoroutinefunction(body) else lambda *_args, **_kwargs: answer()


def _is_mock(found: object) -> bool:
    # With autospec, a function holds the mock.
    held = vars(found).get("mock") if inspect.isfunction(found) else found
    return any(cls.__name__ == "NonCallableMock" for cls in type(held).__mro__)


def _is_own(owner: object, name: str) -> bool:
    """Tell whether the owner's own package wrote the method, under that name."""
    found = vars(owner)[name]
    home = getattr(owner, "__module__", None) or getattr(owner, "__name__", "")
    is_at_home = str(getattr(found, "__module__", "")).partition(".")[0] == home.partition(".")[0]
    return is_at_home and getattr(found, "__name__", None) == name and not _is_mock(found)
