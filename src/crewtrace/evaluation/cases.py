"""Turns a check of a suite's runs into a verdict for each case, and one for the suite."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from crewtrace.model.case_results import RUNS_TO_ITS_END, CaseResult, SuiteReport
from crewtrace.model.overview import NO_CASE, Cell, Cells, Overview
from crewtrace.model.results import Report, RuleResult, Verdict, Violation, worst
from crewtrace.model.violation_text import describe_place, show_command
from crewtrace.text import one_line

_MOST_REASONS = 3  # for one rule in one case


class Crash(NamedTuple):
    """A repeat that did not run to its end."""

    message: str
    violation: Violation | None  # None if it left no run in the store


@dataclass(frozen=True, kw_only=True)
class CaseRuns:
    """The runs and crashes of one case of a suite."""

    name: str
    source: str
    rules: tuple[str, ...] = ()  # the names of its own, from `expect`
    turns: Mapping[str, str] = field(default_factory=dict)  # by rule, the turn that it is about
    run_ids: tuple[str, ...] = ()
    duration_s: float | None = None
    crashes: Sequence[Crash] = ()
    warnings: tuple[str, ...] = ()
    skipped: str | None = None  # why it was not run at all
    cut_short: str | None = None  # why only some of its repeats ran


@dataclass(frozen=True, kw_only=True)
class SuiteRuns:
    source: str
    experiment: str
    cases: Sequence[CaseRuns]
    stopped: str | None = None  # why the suite was stopped early
    is_spend_unknown: bool = False  # so a limit on it may have been passed


class _Reason(NamedTuple):
    verdict: Verdict
    text: str
    is_tolerated: bool = False


def decide_cases(
    suite: SuiteRuns, checked: Report, overview: Overview, store: str | None
) -> tuple[SuiteReport, Overview]:
    """Add the cases' verdicts to `checked`. `store` is for the commands in their reasons."""
    reasons = _reasons_by_case(suite.cases, checked.rules, overview.cells, store)
    cases = tuple(_case(each, reasons[each.name], store) for each in suite.cases)
    ending = _ending(suite, checked.runs)
    # With no rule and no baseline, cases have still been held to running to their end.
    is_checked = bool(checked.rules or checked.baseline)
    verdicts: list[Verdict] = [ending.verdict, *([checked.verdict] if is_checked else [])]
    verdicts += [
        "undecided" if case.verdict == "skipped" else case.verdict
        for case in cases
        if not case.tolerated
    ]
    verdicts += ["undecided"] if suite.is_spend_unknown else []
    messages = (*filter(None, [suite.stopped]), *(checked.messages if is_checked else ()))
    fields: dict[str, Any] = vars(checked) | {
        "verdict": worst(verdicts),
        "rules": (ending, *checked.rules),
        "messages": messages,
        "selection": f"runs of experiment {one_line(suite.experiment)}",
    }
    ends = {each.name: _ending_cell(each) for each in suite.cases if not each.skipped}
    return (
        SuiteReport(**fields, experiment=suite.experiment, cases=cases),
        replace(overview, cells={RUNS_TO_ITS_END: ends, **overview.cells}),
    )


def _ending(suite: SuiteRuns, runs: int) -> RuleResult:
    crashes = [(case.name, crash) for case in suite.cases for crash in case.crashes]
    violations = tuple(crash.violation for _, crash in crashes if crash.violation)
    messages = tuple(f"case {one_line(n)}: {c.message}" for n, c in crashes if not c.violation)
    return RuleResult(
        name=RUNS_TO_ITS_END,
        severity="error",
        verdict="fail" if crashes else "pass" if runs else "undecided",
        applied=runs + len(messages),
        violated=len(crashes),
        undecided=0,
        violations=violations,
        messages=messages,
        source=suite.source,
    )


def _ending_cell(case: CaseRuns) -> Cell:
    unstored = sum(crash.violation is None for crash in case.crashes)
    return Cell(len(case.run_ids) + unstored, len(case.crashes))


def _case(case: CaseRuns, reasons: Sequence[_Reason], store: str | None) -> CaseResult:
    if case.skipped:
        return CaseResult(
            name=case.name, verdict="skipped", reasons=(case.skipped,), source=case.source
        )
    if case.crashes:  # what rules say of a run that broke off follows from that, and would bury it
        reasons = [_crashed(crash, store) for crash in case.crashes]
    if case.cut_short:
        reasons = [*reasons, _Reason("undecided", case.cut_short)]
    verdict = worst(each.verdict for each in reasons)
    return CaseResult(
        name=case.name,
        verdict="pass" if verdict == "untriggered" else verdict,
        reasons=tuple(dict.fromkeys(each.text for each in reasons)),
        run_ids=case.run_ids,
        tolerated=bool(reasons) and all(each.is_tolerated for each in reasons),
        duration_s=case.duration_s,
        source=case.source,
        rules=case.rules,
        warnings=case.warnings,
    )


def _crashed(crash: Crash, store: str | None) -> _Reason:
    if crash.violation is None:
        return _Reason("fail", crash.message)
    whole_run = show_command(replace(crash.violation, span_id=None), store)
    return _Reason("fail", f"{crash.message}\n  {whole_run}")


def _reasons_by_case(
    cases: Sequence[CaseRuns], results: Sequence[RuleResult], cells: Cells, store: str | None
) -> dict[str, list[_Reason]]:
    owners = {rule: case.name for case in cases for rule in case.rules}
    turns = {rule: turn for case in cases for rule, turn in case.turns.items()}
    triggered = {owners.get(result.name) for result in results if result.applied}
    found: dict[str, list[_Reason]] = defaultdict(list)
    for result in results:
        if result.severity == "warn":
            continue
        if (owner := owners.get(result.name)) is not None:
            found[owner] += _of_own_rule(
                result, owner, turns.get(result.name), owner in triggered, store
            )
        else:
            for case, reason in _of_shared_rule(result, cells.get(result.name, {}), store):
                found[case].append(reason)
    return found


def _of_own_rule(
    result: RuleResult, case: str, turn: str | None, is_any_triggered: bool, store: str | None
) -> list[_Reason]:
    is_idle = result.verdict == "untriggered" and not is_any_triggered
    verdict: Verdict = "undecided" if is_idle else result.verdict
    if verdict not in ("fail", "undecided"):
        return []
    texts = _told("expect", result.violations, store)[case]
    texts += _told("expect", result.doubts, store)[case]
    where = f" (turn {turn})" if turn else ""
    texts += [f"expect: {general}{where}"] if (general := _general(result)) else []
    return [_Reason(verdict, text) for text in texts or [f"expect{where}"]]


def _of_shared_rule(
    result: RuleResult, cells: Mapping[str, Cell], store: str | None
) -> Iterator[tuple[str, _Reason]]:
    broken, doubted = (_told(result.name, own, store) for own in (result.violations, result.doubts))
    is_tolerated = result.verdict != "fail"  # then the rule's own verdict is what counts
    for case, cell in cells.items():
        yield from ((case, _Reason("fail", text, is_tolerated)) for text in broken[case])
        doubts = doubted[case]
        if cell.verdict == "undecided" and not doubts:
            doubts = [f"{result.name}: {_general(result)}"]
        yield from ((case, _Reason("undecided", text, result.verdict == "pass")) for text in doubts)


def _general(result: RuleResult) -> str:
    return "; ".join([*result.messages, *(each.message for each in result.comparisons)])


def _told(title: str, violations: Sequence[Violation], store: str | None) -> dict[str, list[str]]:
    by_case: dict[str, list[Violation]] = defaultdict(list)
    for violation in violations:
        by_case[violation.case or NO_CASE].append(violation)
    told: dict[str, list[str]] = defaultdict(list)
    for case, own in by_case.items():
        for each in own[:_MOST_REASONS]:
            where = describe_place(replace(each, case=None))
            where = f" ({where})" if where else ""
            told[case].append(f"{title}: {each.message}{where}\n  {show_command(each, store)}")
        if len(own) > _MOST_REASONS:
            told[case].append(f"{title}: and {len(own) - _MOST_REASONS:,} more")
    return told
