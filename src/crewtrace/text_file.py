"""Reads a user's text file, or says why it cannot."""

from __future__ import annotations

from pathlib import Path

from crewtrace.errors import CrewtraceError


def read(path: Path, most_bytes: int) -> str:
    try:
        if path.stat().st_size > most_bytes:
            raise CrewtraceError(f"{path} is over {most_bytes >> 20} MB. Split it.")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise CrewtraceError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        form = "CSV UTF-8" if path.suffix.lower() == ".csv" else "UTF-8"  # as a spreadsheet says
        raise CrewtraceError(f"{path} is not UTF-8 text. Save it as {form}.") from None
