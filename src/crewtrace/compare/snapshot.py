"""What a comparison needs to know of some runs, whether they are in a store or in a file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import chain
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, StrictInt, model_validator

from crewtrace.compare import profile
from crewtrace.compare.profile import Profile
from crewtrace.evaluation.engine import PASSED, UNDECIDED, VIOLATED, Compiled, Evaluation
from crewtrace.rules.assertions import budgets, health
from crewtrace.rules.assertions.measured import Measured
from crewtrace.rules.plan import Plan, Row
from crewtrace.rules.rule import Rule
from crewtrace.rules.vocabulary import Vocabulary

NO_CASE = ""
NOT_APPLIED: Literal["n/a"] = "n/a"

Measures = Mapping[str, type[Measured]]
SPENDING: Measures = {"tokens": budgets.Tokens, "duration": budgets.Duration}
STANDARD: Measures = {
    **SPENDING,
    "input_tokens": budgets.InputTokens,
    "output_tokens": budgets.OutputTokens,
    "cost": budgets.Cost,
    "llm_calls": budgets.LlmCalls,
    "tool_calls": budgets.ToolCalls,
    "steps": budgets.Steps,
    "tool_errors": health.ToolErrors,
    "identical_calls": health.IdenticalCalls,
    "delegations": health.Delegations,
    "retries": health.Retries,
}

Result = Literal["pass", "fail", "undecided", "n/a"]
_RESULTS: Mapping[str, Result] = {PASSED: "pass", VIOLATED: "fail", UNDECIDED: "undecided"}
_Amount = Annotated[StrictInt | StrictFloat, Field(ge=0, le=1e30)]
Measurement = _Amount | Literal["n/a"] | None  # None where data is missing
_Item = TypeVar("_Item")


class CaseSnapshot(BaseModel):
    """Every list has one item for each run, oldest first."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    runs: Annotated[list[str], Field(min_length=1)]
    crews: list[str | None]
    measurements: dict[str, list[Measurement]]
    results: dict[str, list[Result]]  # by rule

    @model_validator(mode="after")
    def _one_item_a_run(self) -> CaseSnapshot:
        lists: Iterable[tuple[str, Sized]] = chain(
            [("crews", self.crews)], self.measurements.items(), self.results.items()
        )
        for name, items in lists:
            if len(items) != len(self.runs):
                raise ValueError(f"'{name}' does not have one item for each run")
        return self

    def of_crews(self, crews: Collection[str]) -> CaseSnapshot:
        def kept(items: list[_Item]) -> list[_Item]:
            return [item for item, crew in zip(items, self.crews, strict=True) if crew in crews]

        return CaseSnapshot(
            runs=kept(self.runs),
            crews=kept(self.crews),
            measurements={name: kept(items) for name, items in self.measurements.items()},
            results={name: kept(items) for name, items in self.results.items()},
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

    def only(self, is_wanted: Callable[[str], bool], crews: Collection[str] = ()) -> Snapshot:
        cases = {name: case for name, case in self.cases.items() if is_wanted(name)}
        if crews:
            cases = {n: c.of_crews(crews) for n, c in cases.items() if set(c.crews) & set(crews)}
        if cases == self.cases:
            return self
        return Snapshot(rules=self.rules, cases=cases, profile=self.profile.only(cases.keys()))

    def results(self, fingerprint: str) -> dict[str, list[Result]] | None:
        """By case, those of the rule that means this, whatever it is called."""
        for name, own in self.rules.items():
            if own == fingerprint:
                return {case: each.results[name] for case, each in self.cases.items()}
        return None

    def measured(self, measure: str) -> dict[str, list[Measurement]] | None:
        if any(measure not in case.measurements for case in self.cases.values()):
            return None
        return {name: case.measurements[measure] for name, case in self.cases.items()}


def fingerprint(rule: Rule) -> str:
    """Bands are left out: they are judged from measurements, and decide no single run."""
    run_by_run = tuple(each for each in rule.assertions if not each.needs_baseline)
    return replace(rule, assertions=run_by_run).fingerprint()


def has_results(rule: Rule) -> bool:
    return not all(assertion.needs_baseline for assertion in rule.assertions)


def measure_name(rule: Rule, key: str) -> str:
    """The key alone for every whole run; otherwise with a digest of which runs, and which part."""
    settings = rule.settings
    if any(getattr(assertion, "each_call", None) for assertion in rule.assertions):
        return f"{key}@{fingerprint(rule)}"
    if settings.crew or settings.task or settings.agent or settings.when or rule.case:
        return f"{key}@{rule.fingerprint(scope_only=True)}"
    return key


class Evaluated:
    """Rules and whole-run measures, evaluated on the runs of a plan."""

    def __init__(
        self,
        plan: Plan,
        rules: Sequence[Rule],
        measures: Measures,
        *,
        with_scores: bool = False,
        vocabulary: Vocabulary | None = None,
    ) -> None:
        self.evaluation = Evaluation(plan, vocabulary)
        self.rules: list[Compiled] = [self.evaluation.compile(rule) for rule in rules]
        whole_run = self.evaluation.whole_run()
        # For each measure, its column, and a column that is NULL where it does not apply.
        self._measures = {
            key: (plan.column(kind.exactly(whole_run)), "run_id") for key, kind in measures.items()
        }
        if with_scores:
            from crewtrace.rules.assertions import quality

            self._measures |= {k: (v, "run_id") for k, v in quality.measures(whole_run).items()}
        for each in self.rules:
            for relative in each.relatives:
                name = measure_name(each.rule, relative.key)
                self._measures[name] = (relative.value, each.state)
        self.evaluation.execute()

    def rows_by_case(self) -> dict[str, list[Row]]:
        columns = {column for pair in self._measures.values() for column in pair}
        columns |= {each.state for each in self.rules}
        rows = defaultdict(list)
        for row in self.evaluation.runs.rows("case_id", "name", *columns - {"run_id"}):
            rows[row["case_id"] or NO_CASE].append(row)
        return dict(sorted(rows.items()))

    def measurements(self, rows: Sequence[Row]) -> dict[str, list[Measurement]]:
        return {
            name: [NOT_APPLIED if row[applies] is None else _rounded(row[value]) for row in rows]
            for name, (value, applies) in sorted(self._measures.items())
        }

    def snapshot(self) -> Snapshot:
        kept = sorted((c for c in self.rules if has_results(c.rule)), key=lambda c: c.rule.name)
        cases = {
            case: CaseSnapshot(
                runs=[row["run_id"] for row in rows],
                crews=[row["name"] for row in rows],
                measurements=self.measurements(rows),
                results={each.rule.name: results_in(rows, each) for each in kept},
            )
            for case, rows in self.rows_by_case().items()
        }
        return Snapshot(
            rules={each.rule.name: fingerprint(each.rule) for each in kept},
            cases=cases,
            profile=profile.of(self.evaluation.plan),
        )


def results_in(rows: Sequence[Row], compiled: Compiled) -> list[Result]:
    return [_RESULTS.get(str(row[compiled.state]), NOT_APPLIED) for row in rows]


def _rounded(value: float | None) -> float | None:
    if value is None:
        return None
    # A foreign span may end before it starts.
    return max(0, int(value) if value.is_integer() else float(f"{value:.6g}"))
