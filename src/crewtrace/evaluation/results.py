"""Evaluates rules on runs. The results are a table with a row for each unit and rule."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial
from typing import NamedTuple

from crewtrace.errors import CrewtraceError
from crewtrace.evaluation import engine
from crewtrace.evaluation.engine import Compiled, Counts, Executed
from crewtrace.evaluation.measures import Measurement, Measures, measure_name, of_repeat
from crewtrace.evaluation.turns import Turns
from crewtrace.model.overview import NO_CASE
from crewtrace.model.results import Violation
from crewtrace.rules import groups
from crewtrace.rules.assertions.base import Finding, Relative
from crewtrace.rules.groups import Per
from crewtrace.rules.plan import Plan, Row, Runs
from crewtrace.rules.rule import Rule
from crewtrace.rules.vocabulary import StoredVocabulary, Vocabulary
from crewtrace.store.selection import Selection


class State(Enum):
    HELD = engine.HELD
    BROKEN = engine.BROKEN
    UNKNOWN = engine.UNKNOWN
    NOT_APPLICABLE = None


_WORST_FIRST = (State.BROKEN, State.UNKNOWN, State.HELD)


class Unit(NamedTuple):
    """A selected run. It may be judged with others: those of its session, or around a pause."""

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
    batches = partial(_batches, turns=Turns(plan), drop_invalid=drop_invalid)
    pers: set[Per] = {"run", *(rule.settings.per for rule in rules)}
    plans = {per: groups.grouped(plan, per) for per in pers}
    vocabulary = vocabulary or StoredVocabulary(plans.get("session", plans["run"]).members)
    shared = [rule for rule in rules if not rule.is_for_one_case]
    together = batches(plan, plans, vocabulary, shared, measures)
    results = list(_in_order(together, shared))
    # In one query with the rest, a few hundred cases' own rules would take minutes to plan.
    by_case: dict[str | None, list[Rule]] = defaultdict(list)
    for rule in rules:
        if rule.is_for_one_case:
            by_case[rule.case].append(rule)
    for case, own in by_case.items():
        units = together[0].units_by_case.get(case or NO_CASE, ())
        part = Plan.of(plan.db, Selection().among(unit.run_id for unit in units), plan.judge)
        own_plans = {per: groups.grouped(part, per) for per in {r.settings.per for r in own}}
        results += _in_order(batches(part, own_plans, vocabulary, own, None), own)
    return Results(plan, plans["run"], results, together)


def _batches(
    chosen: Plan,
    plans: Mapping[Per, Plan],
    vocabulary: Vocabulary,
    rules: Sequence[Rule],
    measures: Measures | None,
    turns: Turns,
    drop_invalid: bool,
) -> list[_Batch]:
    """Evaluate the rules about runs, with the measures, and then those about sessions."""
    return [
        _Batch(
            chosen,
            plans[per],
            vocabulary,
            own,
            measures if per == "run" else None,
            turns,
            drop_invalid,
        )
        for per in sorted(plans)
        for own in [[rule for rule in rules if rule.settings.per == per]]
    ]


def _in_order(batches: Sequence[_Batch], rules: Sequence[Rule]) -> Iterator[RuleResults]:
    found = {id(each.rule): each for batch in batches for each in batch.results()}
    return (found[id(rule)] for rule in rules if id(rule) in found)


class Results:
    """Every rule's results. They stay in the database until they are asked for."""

    def __init__(
        self, plan: Plan, whole_runs: Plan, rules: Sequence[RuleResults], together: list[_Batch]
    ) -> None:
        self.whole_runs = whole_runs  # `plan`, with the parts of a resumed run as one
        self.plan, self.rules, self._together = plan, rules, together

    @property
    def units_by_case(self) -> dict[str, list[Unit]]:
        """Cases by name, each with its runs from the oldest."""
        return self._together[0].units_by_case

    def measurements(self, units: Sequence[Unit]) -> dict[str, list[Measurement]]:
        """Give each measure's value for each of these runs, the rules' own bands included."""
        found: dict[str, list[Measurement]] = {}
        for batch in self._together:
            repeats = [batch.rows_of_repeat(unit) for unit in units]
            for name, (value, applies) in batch.measures.items():
                found[name] = [
                    of_repeat(name, [row[value] for row in rows if row[applies] is not None])
                    for rows in repeats
                ]
        return dict(sorted(found.items()))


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
        of_group = defaultdict(list)
        for reason in (*self.violations, *self.doubts):
            reasons[reason.run_id].append(reason)
            of_group[self._batch.group_of(reason.run_id)].append(reason)
        for unit in self.units:
            state = self.state(unit)
            shared = () if state is State.HELD else of_group[self._batch.group_of(unit.run_id)]
            yield Result(unit, state, reasons[unit.run_id] or shared)

    @property
    def units(self) -> Sequence[Unit]:
        return self._batch.units

    def state(self, unit: Unit) -> State:
        """Give a run's result. Of a session that broke the rule, only the runs at fault did."""
        state = State(self._batch.row(unit)[self._compiled.state])
        if state is State.BROKEN and self.rule.settings.per == "session":
            return state if unit.run_id in self._at_fault else State.HELD
        return state

    def sample(self, unit: Unit) -> State:
        """Give a run's result as evidence for a rate, in which a repeat of a case counts once."""
        states = [row[self._compiled.state] for row in self._batch.rows_of_repeat(unit)]
        return next((each for each in _WORST_FIRST if each.value in states), State.NOT_APPLICABLE)

    @cached_property
    def _at_fault(self) -> set[str]:
        return {violation.run_id for violation in self.violations}

    @property
    def counts(self) -> Counts:
        return self._batch.counts[self._number]

    @cached_property
    def repeat_counts(self) -> Counts:
        """The `counts` with a suite's conversation as one result, that of its worst turn."""
        if not self._batch.turns.by_run:
            return self.counts
        counts = Counts()
        for case, units in self._batch.units_by_case.items():
            states = Counter(map(self.sample, units))
            applied = len(units) - states[State.NOT_APPLICABLE]
            counts.applied += applied
            counts.violated += states[State.BROKEN]
            counts.undecided += states[State.UNKNOWN]
            if applied and case != NO_CASE:
                counts.cases[applied, states[State.HELD]] += 1
        return counts

    @property
    def violations(self) -> Sequence[Violation]:
        return self._batch.violations.get(self._number, ())

    @cached_property
    def doubts(self) -> Sequence[Violation]:
        """The reason why each unknown result is unknown, and the remedy."""
        doubts = self._batch.executed.doubts(self._compiled) if self.counts.undecided else ()
        return self._batch.turns.named_in(doubts)

    def located(self, findings: Iterable[Finding]) -> list[Violation]:
        """Turn findings in this rule's runs into violations."""
        return self._batch.executed.located(findings)


class _Batch:
    """Rules that one query evaluates. What is read for one of them is read for all."""

    def __init__(
        self,
        chosen: Plan,
        plan: Plan,
        vocabulary: Vocabulary,
        rules: Sequence[Rule],
        measures: Measures | None,
        turns: Turns,
        drop_invalid: bool,
    ) -> None:
        """`plan` has the groups of the `chosen` runs."""
        self._chosen, self.turns = chosen, turns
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
        self._plan = plan
        if self.compiled:
            _ = self.executed  # now, so that a rule that cannot be run is an error of `evaluate`

    @cached_property
    def executed(self) -> Executed:
        return Executed(self._plan)

    def results(self) -> Iterator[RuleResults]:
        return (RuleResults(self, number) for number in range(len(self.compiled)))

    def row(self, unit: Unit) -> Row:
        return self._rows[self.group_of(unit.run_id)]

    def group_of(self, run_id: str) -> str:
        return self._group_ids.get(run_id, run_id)

    def rows_of_repeat(self, unit: Unit) -> list[Row]:
        """Give the rows of the repeat that a run ends: its own, or one for each turn."""
        if turn := self.turns.by_run.get(unit.run_id):
            turns = self._conversations[turn.session]
            return list(map(self.row, turns)) if turns[-1:] == [unit] else []
        return [self.row(unit)] if self._counts_for(unit) else []

    @cached_property
    def _conversations(self) -> dict[str, list[Unit]]:
        by_session = defaultdict(list)
        for unit in self.units:
            if (turn := self.turns.by_run.get(unit.run_id)) and self._counts_for(unit):
                by_session[turn.session].append(unit)
        return by_session

    def _counts_for(self, unit: Unit) -> bool:
        """Tell whether a run stands for its group, as the last of those selected."""
        return not self._group_ids or self._lasts[self.group_of(unit.run_id)] == unit.run_id

    @cached_property
    def _group_ids(self) -> dict[str, str]:
        return self._plan.group_ids()

    @cached_property
    def _lasts(self) -> dict[str, str]:
        return {self.group_of(unit.run_id): unit.run_id for unit in self.units}

    @cached_property
    def _rows(self) -> dict[str, Row]:
        columns = {column for pair in self.measures.values() for column in pair}
        columns |= {each.state for each in self.compiled}
        return {row["run_id"]: row for row in self.executed.runs.rows(*columns - {"run_id"})}

    @cached_property
    def units(self) -> list[Unit]:
        rows = Runs(self._chosen.db, self._chosen.runs, "TRUE").rows("trace_id", "case_id", "name")
        return [
            Unit(row["run_id"], row["trace_id"], row["case_id"] or NO_CASE, row["name"])
            for row in rows
        ]

    @cached_property
    def units_by_case(self) -> dict[str, list[Unit]]:
        by_case = defaultdict(list)
        for unit in self.units:
            by_case[unit.case].append(unit)
        return dict(sorted(by_case.items()))

    @cached_property
    def counts(self) -> list[Counts]:
        return self.executed.counts(self.compiled) if self.compiled else []

    @cached_property
    def violations(self) -> dict[int, list[Violation]]:
        broken = [number for number, counts in enumerate(self.counts) if counts.violated]
        explained = self.executed.violations([self.compiled[number] for number in broken])
        return dict(zip(broken, map(self.turns.named_in, explained), strict=True))
