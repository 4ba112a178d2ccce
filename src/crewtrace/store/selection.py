"""Which runs a command reads."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Selection:
    """Filters on runs. Empty means no filter; several values of one filter mean any of them."""

    experiments: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    crews: tuple[str, ...] = ()
    runs: tuple[str, ...] = ()  # ids, or their beginnings
    since: datetime | None = None
    last: int | None = None
    without_experiments: tuple[str, ...] = ()

    def sql(self) -> str:
        """A query for every `stored_runs` column of the selected runs, with no parameters."""
        raise NotImplementedError
