"""Keeps the sidecar's small states across restarts. Erasure skips them, so they hold no content."""

from __future__ import annotations

import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError

from crewtrace.errors import CrewtraceError
from crewtrace.store.location import Location


class State(BaseModel):
    version: int = 1


_State = TypeVar("_State", bound=State)


@dataclass(frozen=True)
class StateFile(Generic[_State]):
    location: Location
    name: str
    kind: type[_State]

    @property
    def path(self) -> Path:
        return self.location.spool / "sidecar" / f"{self.name}.json"

    def read(self) -> _State:
        """Read the state, or give a new one if none was saved."""
        new = self.kind()
        try:
            text = self.path.read_bytes()
            if (version := State.model_validate_json(text).version) > new.version:
                raise CrewtraceError(
                    f"{self.path} has format version {version}, and this crewtrace reads up to "
                    f"{new.version}. Upgrade crewtrace"
                )
            return self.kind.model_validate_json(text)
        except FileNotFoundError:
            return new
        except (OSError, ValidationError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is damaged"
            raise CrewtraceError(
                f"cannot read {self.path}: {why}. Delete the file to start afresh"
            ) from None

    def write(self, state: _State) -> None:
        """Save the state atomically. Raises OSError."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            with draft.open("w", encoding="utf-8") as file:
                file.write(state.model_dump_json())
                file.flush()
                os.fsync(file.fileno())  # an empty file after a power cut would stop the start
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)
