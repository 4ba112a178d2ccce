"""Caches judges' answers, one small file each, so that no lock is needed and git merges them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from crewtrace.errors import CrewtraceError
from crewtrace.judges import replies
from crewtrace.rules.judge_question import Judgement, Question
from crewtrace.store import judge_answers

VERSION = 2  # in 1, the value may have been read from a stray word or a reply that was cut off


@dataclass(frozen=True)
class Cache:
    folder: Path
    is_final: bool = False  # the judge cannot be asked again, as in a replay

    def get(self, question: Question, model: str) -> Judgement | None:
        path = self._path(question.digest, model)
        if not path.is_file():
            return None
        version, _, judgement = _read(path, question)
        is_trusted = version == VERSION or (
            self.is_final and replies.looks_sound(judgement, question)
        )
        return judgement if is_trusted else None

    def only_model(self, question: Question) -> str | None:
        """Name the model that answered, if just one did."""
        paths = list(self.folder.glob(f"{question.digest[:32]}-*.json"))
        return _read(paths[0], question)[1] if len(paths) == 1 else None

    def put(
        self, question: Question, model: str, judgement: Judgement, runs: Collection[str] = ()
    ) -> None:
        """Save a judgement atomically, with the runs that it is about. Raises OSError."""
        entry = {"version": VERSION, "model": model, "asked": question.asked} | judgement._asdict()
        if runs:
            entry["runs"] = sorted(runs)[: judge_answers.MOST_RUNS]
        self.folder.mkdir(parents=True, exist_ok=True)
        judge_answers.write(self._path(question.digest, model), entry)

    def add_runs(self, digest: str, model: str, runs: Collection[str]) -> None:
        judge_answers.add_runs(self._path(digest, model), runs)

    def _path(self, digest: str, model: str) -> Path:
        by = hashlib.sha256(model.encode(errors="replace")).hexdigest()[:12]
        return self.folder / f"{digest[:32]}-{by}.json"


def _read(path: Path, question: Question) -> tuple[int, str, Judgement]:
    try:
        entry = json.loads(path.read_text("utf-8-sig"))
        if entry["version"] > VERSION:
            raise CrewtraceError(
                f"{path} has format version {entry['version']}, and this crewtrace reads up to "
                f"{VERSION}. Upgrade crewtrace"
            )
        value, scale = float(entry["value"]), question.scale
        if not (scale.low <= value <= scale.high if scale else value in (0, 1)):
            raise ValueError("its value is off the scale")
        return entry["version"], str(entry["model"]), Judgement(value, str(entry["reason"]))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise CrewtraceError(
            f"cannot read the judge's answer in {path} ({error}). Delete the file to ask again"
        ) from None
