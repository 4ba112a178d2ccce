"""Checks the scores that people type or import against the store, then saves them together."""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from crewtrace import redaction
from crewtrace.errors import CrewtraceError
from crewtrace.judges import score_files
from crewtrace.model.score import WHOLE_RUN, Score, Source
from crewtrace.rules import names
from crewtrace.rules.judge_question import YES_NO
from crewtrace.store import scores
from crewtrace.store.database import reading
from crewtrace.store.protocol import Store
from crewtrace.store.runs import ids, ids_by_trace
from crewtrace.store.selection import Selection
from crewtrace.text import count, encodable, listing, one_line, short_id
from crewtrace.yaml_file import normalise_key

_PROBLEMS_SHOWN = 20
_WORDS = YES_NO | {"y": 1.0, "n": 0.0}


class ImportedScores(NamedTuple):
    saved: int
    unchanged: int
    blank: int  # rows that nobody has scored yet


def record(store: str | Path | None, fields: Mapping[str, str]) -> Score:
    with reading(store) as db:
        try:
            score = _score(fields, _Runs(db))
        except ValueError as error:
            raise CrewtraceError(str(error)) from None
    scores.save(store, [score])
    return score


def import_file(
    store: str | Path | None, path: Path, defaults: Mapping[str, str]
) -> ImportedScores:
    entries = score_files.entries(path)
    found: dict[tuple[object, ...], tuple[int, Score]] = {}
    problems, blank = [], 0
    with reading(store) as db:
        runs = _Runs(db)
        for line, fields, problem in entries:
            try:
                if problem:
                    raise ValueError(problem)
                if fields.keys() & set(score_files.NEEDED) == {"run", "name"}:
                    blank += 1
                    continue
                score = _score({**defaults, **fields}, runs)
                first, same = found.setdefault(score.identity, (line, score))
                if same != score:
                    raise ValueError(
                        f"line {first} gives this score too, differently. Keep one, or say "
                        "under `by` who gave each"
                    )
            except ValueError as error:
                problems.append(f"{path}:{line}: {error}")
    if problems:
        rest = len(problems) - _PROBLEMS_SHOWN
        shown = problems[:_PROBLEMS_SHOWN] + ([f"and {rest:,} more"] if rest > 0 else [])
        heading = f"nothing was imported, because of {count(len(problems), 'problem')}:"
        raise CrewtraceError("\n".join([heading, *shown]))
    if not found:
        raise CrewtraceError(f"{path} holds no scores. Give each row a run, a name and a value")
    saved = scores.save(store, [score for _, score in found.values()])
    return ImportedScores(saved, len(found) - saved, blank)


def _score(fields: Mapping[str, str], runs: _Runs) -> Score:
    text = {key: encodable(value).strip() for key, value in fields.items()}
    if missing := [column for column in score_files.NEEDED if not text.get(column)]:
        raise ValueError(f"the {' and the '.join(missing)} must be given")
    if text.get("task") and text.get("agent"):
        raise ValueError("a score is for a task or for an agent. Keep one")
    value, run_id = _value(text["value"]), runs.one(text["run"])
    kind = next((kind for kind in ("task", "agent") if text.get(kind)), WHOLE_RUN)
    subject = "" if kind == WHOLE_RUN else runs.part(run_id, kind, text[kind])
    source: Source = "model" if text.get("source", "").lower() == "model" else "person"
    reason = redaction.redact(text.get("reason", "")) or None
    name, by = (unicodedata.normalize("NFC", text.get(key, "")) for key in ("name", "by"))
    return Score(run_id, kind, subject, "", normalise_key(name), source, by, value, reason)


def _value(typed: str) -> float:
    text = unicodedata.normalize("NFKC", typed).lower().replace("\u2212", "-")
    if text in _WORDS:
        return _WORDS[text]
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"the value {text} is ambiguous. Write decimals with a point")
    if not re.fullmatch(r"[-+]?(\d{1,15}([.,]\d*)?|[.,]\d+)(e[-+]?\d\d?)?", text):
        raise ValueError(f"the value '{one_line(typed, 40)}' is not a number, yes or no")
    return float(text.replace(",", "."))


class _Runs:
    def __init__(self, db: Store) -> None:
        self._db = db
        self._ids = sorted(ids(db, Selection()))
        self._by_trace = ids_by_trace(db)
        self._parts: dict[tuple[str, str], list[str]] = {}

    def one(self, typed: str) -> str:
        digits = typed.lower().lstrip("'").removeprefix("0x").replace("-", "")
        if not re.fullmatch("[0-9a-f]+", digits):
            raise ValueError(
                f"'{one_line(typed, 40)}' is not a run id. Give the hex digits that "
                "`crewtrace runs` prints; in a spreadsheet, keep that column as text"
            )
        start = bisect_left(self._ids, digits)
        found = [id_ for id_ in self._ids[start : start + 2] if id_.startswith(digits)]
        found = found or self._in_trace(digits)
        if not found:
            raise ValueError(f"there is no run {digits[:32]}. `crewtrace runs` lists their ids")
        if len(found) > 1:
            raise ValueError(f"{digits} matches several runs. Give more of the id")
        return found[0]

    def _in_trace(self, digits: str) -> list[str]:
        start = bisect_left(self._by_trace, (digits, ""))
        found = [pair for pair in self._by_trace[start : start + 2] if pair[0].startswith(digits)]
        if len(found) > 1 and found[0][0] == found[1][0]:
            own = [short_id(run) for trace, run in self._by_trace if trace == found[0][0]]
            raise ValueError(f"trace {digits} has several runs: {listing(own)}. Name one of them")
        return [run_id for _, run_id in found]

    def part(self, run_id: str, kind: str, typed: str) -> str:
        if not self._parts:
            self._parts = scores.subjects(self._db)
        known = self._parts.get((run_id, kind), [])
        found = [typed] if typed in known else [n for n in known if names.matches(typed, n)]
        if len(found) != 1:
            has = listing([one_line(name, 40) for name in found or known]) or "none"
            raise ValueError(
                f"'{one_line(typed, 40)}' does not name one {kind} of run {short_id(run_id)}. "
                f"It has: {has}"
            )
        return found[0]
