"""Defines the heartbeat that an open run's top span carries."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from crewtrace import conventions as names

_LARGEST = 2**62  # so that two can be added


class Heartbeat(NamedTuple):
    """A process's word that a run is still going. Of two, the greater is the later."""

    heard_ns: int
    dead_ns: int  # when the run counts as dead, unless it is heard from again
    stuck_after_ns: int  # how long it may go with no span starting or ending

    @staticmethod
    def of(attributes: Mapping[str, object]) -> Heartbeat | None:
        said = attributes.get(names.HEARTBEAT)
        if not isinstance(said, list) or len(said) != len(Heartbeat._fields):
            return None
        if all(type(each) is int and 0 <= each < _LARGEST for each in said):
            return Heartbeat(*said)
        return None
