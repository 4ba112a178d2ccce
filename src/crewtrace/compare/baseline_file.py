"""Reads and writes a snapshot as a JSON file for git. The same runs always give the same bytes."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from crewtrace.compare.snapshot import Snapshot
from crewtrace.errors import CrewtraceError
from crewtrace.text import one_line

FORMAT = "crewtrace baseline"
SCHEMA = 2  # adds `expected`. A baseline that has none is written as 1, which is the same otherwise
MOST_MEGABYTES = 200
_SAVE_AGAIN = "Restore it from git, or write it again with `crewtrace baseline save`."
_CONFLICT = re.compile(r"^(<{7}|={7}|>{7})( |$)", re.MULTILINE)


def write(snapshot: Snapshot, path: Path) -> None:
    """Write a baseline atomically: readers see the old file or the new one, never a part."""
    bare = {name: {"expected"} for name, case in snapshot.cases.items() if not case.expected}
    schema = 1 if len(bare) == len(snapshot.cases) else SCHEMA
    saved = snapshot.model_dump(mode="json", exclude={"cases": bare})
    document = {"format": FORMAT, "schema": schema, **saved}
    content = f"{_laid_out(document)}\n".encode(errors="backslashreplace")
    if len(content) > MOST_MEGABYTES * 10**6:
        raise CrewtraceError(f"a baseline is at most {MOST_MEGABYTES} MB. Select fewer runs.")
    try:
        if path.exists() and not path.is_file():
            raise CrewtraceError(f"{path} is not a file. Name one, such as baseline.json.")
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        try:
            draft.write_bytes(content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CrewtraceError(f"cannot write {path}: {error.strerror}.") from error


def read(path: Path) -> Snapshot:
    document = _document(path)
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise CrewtraceError(
            f'{path} is not a baseline file: it lacks "format": "{FORMAT}". '
            "`crewtrace baseline save -o FILE` writes one."
        )
    schema = document.pop("schema", None)
    if isinstance(schema, int) and schema > SCHEMA:
        raise CrewtraceError(
            f"{path} was saved by a newer crewtrace: its schema is {schema}, and this version "
            f"reads up to {SCHEMA}. Upgrade crewtrace, or save the baseline again."
        )
    if schema not in (1, SCHEMA):
        raise _damaged(path, f'"schema" should be 1 or {SCHEMA}')
    try:
        snapshot = Snapshot.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = " > ".join(str(step) for step in first["loc"][:5])
        problem = first["msg"].removeprefix("Value error, ")
        raise _damaged(path, f"at {place}: {problem}" if place else problem) from None
    if not snapshot.cases:
        raise _damaged(path, "it has no cases")
    return snapshot


def _document(path: Path) -> Any:
    try:
        if path.stat().st_size > MOST_MEGABYTES * 10**6:
            raise CrewtraceError(f"{path} is over {MOST_MEGABYTES} MB, so it is not a baseline.")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise CrewtraceError(f"cannot read the baseline {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise CrewtraceError(
            f"{path} is not UTF-8 text, which a baseline file is. {_SAVE_AGAIN}"
        ) from None
    if marker := _CONFLICT.search(text):
        line = text.count("\n", 0, marker.start()) + 1
        raise CrewtraceError(
            f"{path}:{line}: the baseline has a merge conflict. Take one side whole, "
            "or run the merged crew and `crewtrace baseline save` again."
        )
    try:
        return json.loads(text, object_pairs_hook=_without_twins)
    except json.JSONDecodeError as error:
        problem = f"it is not JSON ({error.msg})" if text.strip() else "it is empty"
        raise CrewtraceError(
            f"{path}:{error.lineno}:{error.colno}: not a baseline file: {problem}. {_SAVE_AGAIN}"
        ) from None
    except RecursionError:
        raise _damaged(path, "it is nested too deeply") from None
    except ValueError as error:
        raise _damaged(path, str(error)) from None


def _without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        [(twin, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key '{twin}' appears twice")
    return mapping


def _damaged(path: Path, problem: str) -> CrewtraceError:
    return CrewtraceError(
        f"the baseline {path} is damaged: {one_line(problem, 200)}. {_SAVE_AGAIN}"
    )


def _laid_out(value: Any, indent: str = "") -> str:
    """Format JSON with a case's figures on one line, and prose on lines of its own."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = (f"{inner}{_laid_out(k)}: {_laid_out(v, inner)}" for k, v in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list):
        items = [_laid_out(item, inner) for item in value]
        if any(" " in item for item in items):
            return "[\n" + ",\n".join(inner + item for item in items) + f"\n{indent}]"
        return f"[{', '.join(items)}]"
    return json.dumps(value, ensure_ascii=False)
