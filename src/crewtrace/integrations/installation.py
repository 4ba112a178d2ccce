"""Applies the table of seams to an imported CrewAI, and keeps account of those that are missing."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from crewtrace.conventions import KINDS
from crewtrace.errors import CrewtraceError
from crewtrace.integrations.import_hook import ImportHook
from crewtrace.integrations.patches import Function, Patches, Wrap
from crewtrace.integrations.seams import SEAMS, Need, Seam
from crewtrace.tracing import spans
from crewtrace.tracing.faults import shielded, warn_once

_BY_TARGET = {seam.target: seam for seam in SEAMS}
_ADVICE = "Upgrade crewtrace, or install a version that it supports"


class Installation:
    """The applied patches: CrewAI's at once, and an optional library's when it is imported."""

    def __init__(self) -> None:
        self.missing: list[Seam] = []
        self._patches = Patches()
        self._modules_seen = 0
        self._of_crewai: list[object] = []
        self._in_subclasses: dict[type, list[tuple[str, Wrap]]] = {}
        spans.unrecorded_kinds.clear()
        self._waiting = [seam for seam in SEAMS if seam.is_optional]
        # Last, once every module that will hold a copy of the function has been imported.
        for seam in sorted(SEAMS, key=lambda seam: seam.reach == "importers"):
            if not seam.is_optional:
                self._apply(seam)
        modules = dict.fromkeys(seam.module for seam in self._waiting)
        self._hook = ImportHook(modules, self._imported)
        for module in modules:
            if module in sys.modules or any(map(_has_moved, self._seams_in(module))):
                self._imported(module)

    def undo(self) -> None:
        self._hook.remove()
        self._patches.undo()
        spans.unrecorded_kinds.clear()

    def import_optional_libraries(self) -> None:
        """Import those that are installed, so that their seams are examined too."""
        for seam in list(self._waiting):
            if _is_installed(seam.library):
                _imported(seam.module)
                self._imported(seam.module)

    def require(self, needs: Iterable[Need], refusal: str) -> None:
        """Raise CrewtraceError if a seam that any of these needs is missing."""
        wanted = set(needs)
        for seam in self.missing:
            if wanted.intersection(seam.needed_for):
                raise CrewtraceError(f"{seam.absence}, so {refusal}")

    @contextmanager
    def patching(self, wraps: Mapping[str, Wrap]) -> Iterator[None]:
        """Lay further wrappers over seams of the table, by target, for the length of a block."""
        patches, chosen = Patches(), [_BY_TARGET[target] for target in wraps]

        def patch(module: str) -> None:
            for seam in chosen:
                if seam.module == module and (owner := _owner(seam)) is not None:
                    patches.wrap(owner, seam.name, wraps[seam.target])

        modules = dict.fromkeys(seam.module for seam in chosen)
        hook = ImportHook(modules, patch)
        try:
            for module in modules.keys() & sys.modules.keys():
                patch(module)
            yield
        finally:
            hook.remove()
            patches.undo()

    def _seams_in(self, module: str) -> list[Seam]:
        return [seam for seam in self._waiting if seam.module == module]

    def _imported(self, module: str) -> None:
        ready = self._seams_in(module)
        self._waiting = [seam for seam in self._waiting if seam.module != module]
        for seam in ready:
            self._apply(seam)

    def _apply(self, seam: Seam) -> None:
        is_expected, is_patched = seam.is_expected(), False
        # A module that has moved may warn when it is imported by its old name.
        if is_expected or seam.module in sys.modules:
            with shielded(f"patching {seam.target}"):
                is_patched = self._patch(seam)
        if is_expected and not is_patched:
            self.missing.append(seam)
            spans.unrecorded_kinds.update(kind for kind in KINDS if kind in seam.needed_for)
            warn_once(f"seam {seam.target}", problem_with(seam))

    def _patch(self, seam: Seam) -> bool:
        owner = _owner(seam)
        found = None if owner is None else inspect.getattr_static(owner, seam.name, None)
        if found is None:
            return False
        if seam.wrap is None:
            return True
        if seam.reach == "subclasses":
            self._patch_subclasses(owner, seam.name, seam.wrap)
        elif seam.reach == "importers":
            name = seam.name
            for module in self._crewai_modules():
                if name in getattr(module, "__dict__", ()):
                    self._patches.wrap(module, name, seam.wrap)
        elif self._patches.holds(found):
            return seam.name in vars(owner)
        elif not getattr(found, "__isabstractmethod__", False):
            self._patches.wrap(owner, seam.name, seam.wrap)
        else:
            return False
        return True

    def _crewai_modules(self) -> list[object]:
        if self._modules_seen != len(modules := sys.modules.copy()):  # there may be thousands
            self._modules_seen = len(modules)
            self._of_crewai = [each for path, each in modules.items() if path.startswith("crewai.")]
        return self._of_crewai

    def _patch_subclasses(self, base: type, name: str, wrap: Wrap) -> None:
        if base not in self._in_subclasses:
            self._patches.wrap(base, "__init_subclass__", functools.partial(self._later, base))
        self._in_subclasses.setdefault(base, []).append((name, wrap))
        waiting: list[type] = base.__subclasses__()
        while waiting:
            self._patch_override(base, cls := waiting.pop(0), name, wrap)
            waiting += cls.__subclasses__()

    def _patch_override(self, base: type, cls: type, name: str, wrap: Wrap) -> None:
        """Wrap a subclass's own method. What it inherits is wrapped there, or is a user's mock."""
        home = next(each for each in cls.__mro__ if name in vars(each))
        method = vars(home)[name]
        is_own = home is cls or not issubclass(home, base)
        if is_own and callable(method) and not self._patches.holds(method):
            self._patches.wrap(cls, name, wrap)

    def _later(self, base: Any, original: Function) -> Any:
        def init_subclass(cls: Any, /, **kwargs: Any) -> None:
            if is_inherited:
                super(base, cls).__init_subclass__(**kwargs)
            else:
                original(cls, **kwargs)
            with shielded(f"patching a subclass of {base.__name__}"):
                for name, wrap in self._in_subclasses[base]:
                    self._patch_override(base, cls, name, wrap)

        is_inherited = "__init_subclass__" not in vars(base)
        if inspect.isfunction(original):
            return init_subclass
        # Patches does not take object's built-in for a classmethod, and cannot rename a bare one.
        return functools.partialmethod(classmethod(init_subclass))


def problem_with(seam: Seam) -> str:
    """Say what the user loses by a missing seam, and the remedy."""
    kinds = [need for need in seam.needed_for if need in KINDS]
    if not kinds:
        return f"{seam.absence}, which {' and '.join(seam.needed_for)} needs. {_ADVICE}."
    return (
        f"{seam.absence}, so {', '.join(kinds)} spans may be missing or wrong, "
        f"and rules that need them are undecided. {_ADVICE}."
    )


def _owner(seam: Seam) -> Any:
    module = _imported(seam.module)
    return getattr(module, seam.class_name, None) if seam.class_name else module


def _imported(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        return None


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:
        return False


def _has_moved(seam: Seam) -> bool:
    """Tell whether CrewAI no longer has the module. No import of it would ever give that away."""
    is_crewais = seam.module.startswith("crewai.")
    return is_crewais and _is_installed(seam.library) and not _is_installed(seam.module)
