"""Calls back with each crew as it is kicked off, for the length of a block."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from crewtrace.integrations.lifecycle import patched
from crewtrace.integrations.patches import Function, shaped_like

if TYPE_CHECKING:
    from crewtrace.integrations.installation import Installation

_KICKOFFS = ("crewai.crew:Crew.kickoff", "crewai.crew:Crew.akickoff")


@contextmanager
def before_kickoffs(
    look: Callable[[Any], None], seams: Sequence[str] = _KICKOFFS
) -> Iterator[Installation]:
    def looking(kickoff: Function) -> Function:
        def wrapper(crew: Any, *args: Any, **kwargs: Any) -> Any:
            look(crew)
            return kickoff(crew, *args, **kwargs)

        return shaped_like(kickoff, wrapper)

    with patched() as installation, installation.patching(dict.fromkeys(seams, looking)):
        yield installation
