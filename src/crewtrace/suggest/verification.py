"""The rule engine's word on each candidate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from crewtrace.errors import CrewtraceError
from crewtrace.evaluation.engine import PASSED, UNDECIDED, VIOLATED, Compiled, Evaluation
from crewtrace.redaction import redact
from crewtrace.rules.loader import parse_rule
from crewtrace.rules.plan import Plan
from crewtrace.rules.vocabulary import Vocabulary
from crewtrace.suggest.candidate import Candidate, Suggestion
from crewtrace.suggest.evidence import Evidence
from crewtrace.suggest.sample import Sample

_LONGEST_NAME = 80
_TOGETHER = 30


class Verifier:
    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._vocabulary = Vocabulary(sample.plan)
        self.doubts: dict[str, None] = {}  # why candidates were undecided, each with its remedy

    def decided(self, candidates: Sequence[Candidate]) -> Iterator[Suggestion]:
        """The valid candidates that each whole run passes, breaks or does not trigger."""
        for start in range(0, len(candidates), _TOGETHER):
            yield from self._batch(candidates[start : start + _TOGETHER])

    def _batch(self, candidates: Sequence[Candidate]) -> Iterator[Suggestion]:
        evaluation = Evaluation(Plan(self._sample.db, self._sample.selection), self._vocabulary)
        rules = {each: rule for each in candidates if (rule := _compiled(evaluation, each))}
        evaluation.execute()
        for candidate, rule in rules.items():
            rows = evaluation.runs.rows(rule.state, f"{rule.check.doubt} AS doubt")[::-1]
            states = [(self._sample.runs[r["run_id"]], str(r[rule.state]), r) for r in rows]
            doubts = [r["doubt"] for run, s, r in states if s == UNDECIDED and run.is_whole]
            self.doubts |= dict.fromkeys(doubts)
            if not doubts:
                outcomes = ((run, s == PASSED) for run, s, _ in states if s in (PASSED, VIOLATED))
                yield Suggestion(candidate, Evidence.of(outcomes))


def _compiled(evaluation: Evaluation, candidate: Candidate) -> Compiled | None:
    """None where a name in the runs cannot be written in a rule."""
    if not _is_fit_to_print(candidate.body):
        return None
    rule, problems = parse_rule(candidate.sentence, candidate.body, "suggest", Path())
    if not problems:
        with suppress(CrewtraceError):
            compiled = evaluation.compile(rule)
            return None if compiled.name_check.typos else compiled
    return None


def _is_fit_to_print(value: object) -> bool:
    """A model chooses the names of arguments and fields, and may put anything in them."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return all(map(_is_fit_to_print, value))
    text = str(value)
    is_text = text.encode(errors="replace").decode() == text
    return is_text and len(text) <= _LONGEST_NAME and "REDACTED" not in redact(text)
