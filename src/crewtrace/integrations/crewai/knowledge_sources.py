"""Works out which file a passage of knowledge came from. CrewAI stores only its text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from crewtrace.conventions import SOURCE_KEYS


def declared(knowledge: Any) -> list[str]:
    """Name all the sources that a search of this knowledge can draw on."""
    return list(dict.fromkeys(name for source in knowledge.sources for name in _names(source)))


def of_passage(knowledge: Any, found: Mapping[str, Any]) -> list[str]:
    """Name the sources that hold a search's result. None does, if it is left from earlier ones."""
    if stated := _stated(found.get("metadata")):  # a storage that was filled some other way
        return [stated]
    text = found.get("content")
    holders = (source for source in knowledge.sources if text and text in source.chunks)
    names = [name for source in holders for name in _holding(source, str(text)) or [""]]
    return list(dict.fromkeys(names)) if all(names) else []


def _names(source: Any) -> list[str]:
    paths = getattr(source, "safe_file_paths", None)
    return (
        list(map(_shown, paths)) if paths else [_stated(source.metadata) or type(source).__name__]
    )


def _holding(source: Any, text: str) -> list[str]:
    if len(names := _names(source)) == 1:
        return names
    if not isinstance(files := getattr(source, "content", None), dict):
        return []
    if within := [_shown(path) for path, held in files.items() if _is_in(text, held)]:
        return within
    # The files of a CSV, JSON or Excel source are joined first, so a chunk may span several.
    pieces = list(_as_joined(files))
    whole, names = "".join(pieces), []
    start = whole.find(text)
    while start >= 0:
        end = 0
        for path, piece in zip(files, pieces, strict=True):
            begin, end = end, end + len(piece)
            if begin < start + len(text) and start < end:
                names.append(_shown(path))
        start = whole.find(text, start + len(text))
    return names


def _is_in(text: str, held: object) -> bool:
    return isinstance(held, str) and text in held


def _as_joined(files: dict[Any, Any]) -> Iterator[str]:
    """Yield each file's share of the text that CrewAI splits: sheets, or else `str(files)`."""
    for number, (path, held) in enumerate(files.items(), start=1):
        if isinstance(held, dict):
            yield "".join(f"{sheet}\n" for sheet in held.values())
        else:
            opening, closing = "{" if number == 1 else "", "}" if number == len(files) else ", "
            yield f"{opening}{path!r}: {held!r}{closing}"


def _stated(metadata: object) -> str | None:
    held = metadata if isinstance(metadata, Mapping) else {}
    return next((str(held[key]) for key in SOURCE_KEYS if held.get(key)), None)


def _shown(path: Path | str) -> str:
    """Spell a path the same on every machine, where it is inside the project. Text is a URL."""
    if isinstance(path, str):
        return path
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()
