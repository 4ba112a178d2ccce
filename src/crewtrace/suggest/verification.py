"""Verifies each candidate with the rule engine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from crewtrace.evaluation.results import State, evaluate
from crewtrace.redaction import redact
from crewtrace.rules.loader import parse_rule
from crewtrace.rules.plan import Plan
from crewtrace.rules.rule import Rule
from crewtrace.rules.vocabulary import StoredVocabulary
from crewtrace.suggest.candidate import Candidate, Suggestion
from crewtrace.suggest.sample import Sample
from crewtrace.suggest.support import Support
from crewtrace.text import encodable

_LONGEST_NAME = 80
_TOGETHER = 30
_DECIDED = (State.HELD, State.BROKEN)


class Verifier:
    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._vocabulary = StoredVocabulary(sample.plan)
        self.doubts: dict[str, None] = {}  # why candidates were undecided, each with its remedy

    def decided(self, candidates: Sequence[Candidate]) -> Iterator[Suggestion]:
        """Yield the valid candidates that each whole run passes, breaks or does not trigger."""
        for start in range(0, len(candidates), _TOGETHER):
            yield from self._batch(candidates[start : start + _TOGETHER])

    def _batch(self, candidates: Sequence[Candidate]) -> Iterator[Suggestion]:
        rules = [(rule, each) for each in candidates if (rule := as_rule(each))]
        by_rule = {id(rule): candidate for rule, candidate in rules}
        plan, runs = Plan.of(self._sample.db, self._sample.selection), self._sample.runs
        table = evaluate(
            plan, [rule for rule, _ in rules], vocabulary=self._vocabulary, drop_invalid=True
        )
        for results in table.rules:
            if results.typos:
                continue
            doubts = [each.message for each in results.doubts if runs[each.run_id].is_whole]
            self.doubts |= dict.fromkeys(reversed(doubts))
            if not doubts:
                lasts = (unit for unit in reversed(results.units) if unit.run_id in runs)
                states = ((runs[unit.run_id], results.state(unit)) for unit in lasts)
                held = ((run, s is State.HELD) for run, s in states if s in _DECIDED)
                yield Suggestion(by_rule[id(results.rule)], Support.of(held))


def as_rule(candidate: Candidate) -> Rule | None:
    """Give the candidate as a rule, or None where a name in the runs cannot be written in one."""
    if not _is_fit_to_print(candidate.body):
        return None
    rule, problems = parse_rule(candidate.sentence, candidate.body, "suggest", Path())
    return None if problems else rule


def _is_fit_to_print(value: object) -> bool:
    """Tell whether names are safe to print. A model chooses them, and may put anything in them."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return all(map(_is_fit_to_print, value))
    text = str(value)
    is_text = encodable(text) == text
    return is_text and len(text) <= _LONGEST_NAME and "REDACTED" not in redact(text)
