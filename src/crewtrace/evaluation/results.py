"""Evaluates rules on runs. The results are a table with a row for each unit and rule."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from crewtrace.errors import CrewtraceError
from crewtrace.evaluation import engine
from crewtrace.evaluation.engine import Compiled, Counts, Executed
from crewtrace.evaluation.measures import NOT_APPLIED, Measurement, Measures, measure_name, rounded
from crewtrace.model.overview import NO_CASE
from crewtrace.model.results import Violation
from crewtrace.rules.assertions.base import Finding, Relative
from crewtrace.rules.plan import Plan, Row
from crewtrace.rules.rule import Rule
from crewtrace.rules.vocabulary import StoredVocabulary, Vocabulary
from crewtrace.store.selection import Selection


class State(Enum):
    HELD = engine.HELD
    BROKEN = engine.BROKEN
    UNKNOWN = engine.UNKNOWN
    NOT_APPLICABLE = None


class Unit(NamedTuple):
    """The thing that a rule holds or breaks in: a run."""

    run_id: str
    trace_id: str
    case: str
    crew: str | None


@dataclass(frozen=True)
class Result:
    unit: Unit
    state: State
    reasons: Sequence[Violation]  # why it is broken or unknown, each with its step


def evaluate(
    plan: Plan,
    rules: Sequence[Rule],
    *,
    measures: Measures | None = None,
    vocabulary: Vocabulary | None = None,
    drop_invalid: bool = False,
) -> Results:
    """Evaluate the rules, and take the measures, on the plan's runs.

    Names in the rules are looked up in `vocabulary`, which by default has those of these runs.
    A rule that cannot be compiled raises CrewtraceError, or with `drop_invalid` is left out.
    """
    vocabulary = vocabulary or StoredVocabulary(plan)
    shared = [rule for rule in rules if not rule.is_for_one_case]
    together = _Batch(plan, vocabulary, shared, measures, drop_invalid)
    results = list(together.results())
    # In one query with the rest, a few hundred cases' own rules would take minutes to plan.
    by_case: dict[str | None, list[Rule]] = defaultdict(list)
    for rule in rules:
        if rule.is_for_one_case:
            by_case[rule.case].append(rule)
    for case, own in by_case.items():
        units = together.units_by_case.get(case or NO_CASE, ())
        selection = Selection().among(unit.run_id for unit in units)
        part = Plan.of(plan.db, selection, plan.judge)
        results += _Batch(part, vocabulary, own, None, drop_invalid).results()
    return Results(plan, results, together)


class Results:
    """Every rule's results. They stay in the database until they are asked for."""

    def __init__(self, plan: Plan, rules: Sequence[RuleResults], together: _Batch) -> None:
        self.plan, self.rules, self._together = plan, rules, together

    @property
    def units_by_case(self) -> dict[str, list[Unit]]:
        """Cases by name, each with its runs from the oldest."""
        return self._together.units_by_case

    def measurements(self, units: Sequence[Unit]) -> dict[str, list[Measurement]]:
        """Give each measure's value for each of these runs, the rules' own bands included."""
        rows = [self._together.rows[unit.run_id] for unit in units]
        return {
            name: [NOT_APPLIED if row[applies] is None else rounded(row[value]) for row in rows]
            for name, (value, applies) in sorted(self._together.measures.items())
        }


class RuleResults:
    """One rule's results."""

    def __init__(self, batch: _Batch, number: int) -> None:
        self._batch, self._number = batch, number
        self._compiled = compiled = batch.compiled[number]
        self.rule = compiled.rule
        self.bands: Sequence[Relative] = compiled.relatives
        self.typos = tuple(compiled.name_check.typos.values())  # a message for each misspelt name
        self.notes = tuple(compiled.name_check.notes.values())

    def __iter__(self) -> Iterator[Result]:
        """Yield a result for each run, from the oldest."""
        reasons = defaultdict(list)
        for reason in (*self.violations, *self.doubts):
            reasons[reason.run_id].append(reason)
        for unit in self.units:
            yield Result(unit, self.state(unit), reasons[unit.run_id])

    @property
    def units(self) -> Sequence[Unit]:
        return self._batch.units

    def state(self, unit: Unit) -> State:
        return State(self._batch.rows[unit.run_id][self._compiled.state])

    @property
    def counts(self) -> Counts:
        return self._batch.counts[self._number]

    @property
    def violations(self) -> Sequence[Violation]:
        return self._batch.violations.get(self._number, ())

    @cached_property
    def doubts(self) -> Sequence[Violation]:
        """The reason why each unknown result is unknown, and the remedy."""
        return self._batch.executed.doubts(self._compiled) if self.counts.undecided else ()

    def located(self, findings: Iterable[Finding]) -> list[Violation]:
        """Turn findings in this rule's runs into violations."""
        return self._batch.executed.located(findings)


class _Batch:
    """Rules that one query evaluates. What is read for one of them is read for all."""

    def __init__(
        self,
        plan: Plan,
        vocabulary: Vocabulary,
        rules: Sequence[Rule],
        measures: Measures | None,
        drop_invalid: bool,
    ) -> None:
        self.compiled: list[Compiled] = []
        for rule in rules:
            try:
                self.compiled.append(engine.compile_rule(rule, plan, vocabulary))
            except CrewtraceError:
                if not drop_invalid:
                    raise
        columns = measures(engine.whole_run(plan, vocabulary)) if measures else {}
        # For each measure, its column, and a column that is NULL where it does not apply.
        self.measures = {name: (column, "run_id") for name, column in columns.items()}
        for each in self.compiled:
            for band in each.relatives:
                self.measures[measure_name(each.rule, band.key)] = (band.value, each.state)
        self.executed = Executed(plan)

    def results(self) -> Iterator[RuleResults]:
        return (RuleResults(self, number) for number in range(len(self.compiled)))

    @cached_property
    def rows(self) -> dict[str, Row]:
        columns = {column for pair in self.measures.values() for column in pair}
        columns |= {each.state for each in self.compiled}
        rows = self.executed.runs.rows("trace_id", "case_id", "name", *columns - {"run_id"})
        return {row["run_id"]: row for row in rows}

    @cached_property
    def units(self) -> list[Unit]:
        return [
            Unit(run_id, row["trace_id"], row["case_id"] or NO_CASE, row["name"])
            for run_id, row in self.rows.items()
        ]

    @cached_property
    def units_by_case(self) -> dict[str, list[Unit]]:
        by_case = defaultdict(list)
        for unit in self.units:
            by_case[unit.case].append(unit)
        return dict(sorted(by_case.items()))

    @cached_property
    def counts(self) -> list[Counts]:
        return self.executed.counts(self.compiled)

    @cached_property
    def violations(self) -> dict[int, list[Violation]]:
        broken = [number for number, counts in enumerate(self.counts) if counts.violated]
        explained = self.executed.violations([self.compiled[number] for number in broken])
        return dict(zip(broken, explained, strict=True))
