"""Shares cases' results among xdist's workers, so that each case is paid for once."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from crewtrace.model.case_results import CaseResult
from crewtrace.store.locks import locked


class Once:
    def __init__(self, temp: pytest.TempPathFactory, *, is_shared: bool) -> None:
        base = temp.getbasetemp()  # a worker's is a folder inside the session's
        self._folder = (base.parent if is_shared else base) / "crewtrace-cases"
        self._folder.mkdir(exist_ok=True)

    @contextmanager
    def alone(self, key: str) -> Iterator[bool]:
        """Lock a case against other workers, and yield whether it is still to be run."""
        lock = os.open(self._file(key).with_suffix(".lock"), os.O_CREAT | os.O_RDWR)
        with locked(lock, shared=False, wait_s=math.inf):
            yield not self._file(key).exists()

    def keep(self, key: str, result: CaseResult) -> None:
        draft = self._file(key).with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps([result.name, result.verdict, result.reasons, result.warnings]))
        draft.replace(self._file(key))

    def known(self, key: str) -> CaseResult:
        name, verdict, reasons, warnings = json.loads(self._file(key).read_text())
        return CaseResult(
            name=name, verdict=verdict, reasons=tuple(reasons), warnings=tuple(warnings)
        )

    def _file(self, key: str) -> Path:
        return self._folder / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]
