"""Defines what a comparison needs to know of some runs, whether from a store or a file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Sized
from itertools import chain
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, StrictInt, model_validator

from crewtrace.evaluation import profile
from crewtrace.evaluation.measures import NOT_APPLIED
from crewtrace.evaluation.profile import Profile
from crewtrace.evaluation.results import Results, State
from crewtrace.rules.rule import Rule

SavedResult = Literal["pass", "fail", "undecided", "n/a"]
_SAVED: Mapping[State, SavedResult] = {
    State.HELD: "pass",
    State.BROKEN: "fail",
    State.UNKNOWN: "undecided",
    State.NOT_APPLICABLE: NOT_APPLIED,
}
_Amount = Annotated[StrictInt | StrictFloat, Field(ge=0, le=1e30)]
_Measurement = _Amount | Literal["n/a"] | None  # None where data is missing
_Item = TypeVar("_Item")


class CaseSnapshot(BaseModel):
    """One case's runs. Every list has one item for each run, oldest first."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    runs: Annotated[list[str], Field(min_length=1)]
    crews: list[str | None]
    measurements: dict[str, list[_Measurement]]
    results: dict[str, list[SavedResult]]  # by rule
    expected: dict[str, list[SavedResult]] = {}  # results of its own `expect`, by fingerprint

    @model_validator(mode="after")
    def _one_item_a_run(self) -> CaseSnapshot:
        lists: Iterable[tuple[str, Sized]] = chain(
            [("crews", self.crews)],
            self.measurements.items(),
            self.results.items(),
            self.expected.items(),
        )
        for name, items in lists:
            if len(items) != len(self.runs):
                raise ValueError(f"'{name}' does not have one item for each run")
        return self

    @property
    def repeats(self) -> list[str]:
        """The run that ends each repeat. It has the figures of a whole conversation."""
        tokens = self.measurements.get("tokens", self.runs)
        return [run for run, own in zip(self.runs, tokens, strict=True) if own != NOT_APPLIED]

    def of_crews(self, crews: Collection[str]) -> CaseSnapshot:
        return self.at([index for index, crew in enumerate(self.crews) if crew in crews])

    def at(self, indices: Sequence[int]) -> CaseSnapshot:
        def kept(items: list[_Item]) -> list[_Item]:
            return [items[index] for index in indices]

        return CaseSnapshot(
            runs=kept(self.runs),
            crews=kept(self.crews),
            measurements={name: kept(items) for name, items in self.measurements.items()},
            results={name: kept(items) for name, items in self.results.items()},
            expected={name: kept(items) for name, items in self.expected.items()},
        )


class Snapshot(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    rules: dict[str, str]  # the fingerprint of each rule that has results
    cases: dict[str, CaseSnapshot]
    profile: Profile

    @model_validator(mode="after")
    def _cases_are_alike(self) -> Snapshot:
        measures = {measure for case in self.cases.values() for measure in case.measurements}
        for name, case in self.cases.items():
            lacking = (measures - case.measurements.keys()) | (
                self.rules.keys() - set(case.results)
            )
            if lacking:
                raise ValueError(f"case '{name}' lacks '{min(lacking)}'")
        return self

    @property
    def run_ids(self) -> list[str]:
        return [run for case in self.cases.values() for run in case.runs]

    @property
    def crews(self) -> set[str]:
        return {crew for case in self.cases.values() for crew in case.crews if crew}

    def only(self, is_wanted: Callable[[str], bool], crews: Collection[str] = ()) -> Snapshot:
        cases = {name: case for name, case in self.cases.items() if is_wanted(name)}
        if crews:
            cases = {n: c.of_crews(crews) for n, c in cases.items() if set(c.crews) & set(crews)}
        if cases == self.cases:
            return self
        return Snapshot(rules=self.rules, cases=cases, profile=self.profile.only(cases.keys()))

    def results(self, fingerprint: str) -> dict[str, list[SavedResult]] | None:
        """Return the results by case of the rule with this fingerprint, whatever it is called."""
        for name, own in self.rules.items():
            if own == fingerprint:
                return {case: each.results[name] for case, each in self.cases.items()}
        return None

    def results_of(self, rule: Rule) -> dict[str, list[SavedResult]] | None:
        if not rule.is_for_one_case:
            return self.results(fingerprint(rule))
        case = self.cases.get(name := rule.case or "")
        saved = case and case.expected.get(fingerprint(rule))
        return {name: saved} if saved else None

    def measured(self, measure: str) -> dict[str, list[_Measurement]] | None:
        if any(measure not in case.measurements for case in self.cases.values()):
            return None
        return {name: case.measurements[measure] for name, case in self.cases.items()}


def fingerprint(rule: Rule) -> str:
    """Identify what the rule finds in a run. Bands decide no single run, and are left out."""
    return rule.without_bands().fingerprint()


def of(results: Results) -> Snapshot:
    rules = (each for each in results.rules if not each.rule.is_for_one_case)
    kept = sorted((r for r in rules if r.rule.decides_single_runs), key=lambda r: r.rule.name)
    own = defaultdict(list)
    for each in results.rules:
        if each.rule.is_for_one_case:
            own[each.rule.case].append(each)
    cases = {
        case: CaseSnapshot(
            runs=[unit.run_id for unit in units],
            crews=[unit.crew for unit in units],
            measurements=results.measurements(units),
            results={
                each.rule.name: [_SAVED[each.sample(unit)] for unit in units] for each in kept
            },
            expected={
                fingerprint(each.rule): [_SAVED[each.sample(unit)] for unit in units]
                for each in own[case]
            },
        )
        for case, units in results.units_by_case.items()
    }
    return Snapshot(
        rules={each.rule.name: fingerprint(each.rule) for each in kept},
        cases=cases,
        profile=profile.of(results.whole_runs),
    )
