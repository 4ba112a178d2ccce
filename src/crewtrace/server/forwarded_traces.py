"""Which traces were forwarded lately. A verdict on any other would arrive with no run to join."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

MOST = 100_000


class ForwardedTraces:
    """Kept in a file of ids, one a line, since a run may be judged after a restart."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._ids: dict[str, None] = {}  # oldest first
        with suppress(OSError):
            self._ids = dict.fromkeys(path.read_text("ascii", "ignore").split())

    def __contains__(self, trace_id: str) -> bool:
        return trace_id in self._ids

    def add(self, trace_ids: Iterable[bytes]) -> None:
        if not (new := [text for each in trace_ids if (text := each.hex()) not in self._ids]):
            return
        self._ids.update(dict.fromkeys(new))
        with suppress(OSError):  # they are still known until a restart
            if len(self._ids) <= 2 * MOST:
                with self._path.open("a", encoding="ascii") as file:
                    file.write("\n" + "\n".join(new))
                return
            self._ids = dict.fromkeys(list(self._ids)[-MOST:])
            draft = self._path.with_suffix(".new")
            draft.write_text("\n".join(self._ids), "ascii")
            draft.replace(self._path)
