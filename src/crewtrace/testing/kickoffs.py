"""A look at each crew as it is kicked off, for the length of a block."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from crewtrace.capture.lifecycle import patched
from crewtrace.capture.patches import Function, Patches
from crewtrace.capture.tools.following import shaped_like


@contextmanager
def before_kickoffs(look: Callable[[Any], None]) -> Iterator[Patches]:
    """Further patches lie over capture's own, and are undone with the block."""
    from crewai import Crew

    def looking(kickoff: Function) -> Function:
        def wrapper(crew: Any, *args: Any, **kwargs: Any) -> Any:
            look(crew)
            return kickoff(crew, *args, **kwargs)

        return shaped_like(kickoff, wrapper)

    patches = Patches()
    with patched():
        try:
            patches.wrap(Crew, "kickoff", looking)
            patches.wrap(Crew, "akickoff", looking)
            yield patches
        finally:
            patches.undo()
