"""A verdict for each run and rule, from the engine that `crewtrace check` uses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from crewtrace.compare import sources
from crewtrace.compare.snapshot import Evaluated, has_results
from crewtrace.evaluation.engine import UNDECIDED, VIOLATED, Compiled, Evaluation
from crewtrace.model.results import Violation
from crewtrace.rules.plan import Plan
from crewtrace.rules.rule import Rule
from crewtrace.rules.vocabulary import Vocabulary
from crewtrace.store.database import Database
from crewtrace.store.selection import Selection
from crewtrace.store.verdicts import RunVerdict
from crewtrace.text import one_line

# One run seldom uses every tool, so a misspelt name shows only against others.
_RUNS_FOR_NAMES = 200
_PART_UNJUDGED = "the rest holds, but only `crewtrace check --baseline` compares with a baseline"


def limitation(rule: Rule) -> str | None:
    """What cannot be said of the rule from one run."""
    if not has_results(rule):
        return "is not checked: it compares many runs with a baseline"
    if _has_band(rule):
        return "can fail but not pass: part of it compares many runs with a baseline"
    if rule.settings.holds != 1:
        return "is about a share of runs: each run's result is stored, as a warning"
    return None


def severities(rules: Sequence[Rule]) -> tuple[tuple[str, str], ...]:
    """The name and severity of each rule that gives verdicts."""
    return tuple((rule.name, _severity(rule)) for rule in rules if has_results(rule))


def try_out(db: Database, rules: Sequence[Rule]) -> None:
    """Some mistakes, such as bad SQL, show only against a database. Raises CrewtraceError."""
    Evaluated(_plan(db, "FALSE"), [_without_bands(r) for r in rules if has_results(r)], {})


def verdicts_of(db: Database, rules: Sequence[Rule], run_ids: Sequence[str]) -> list[RunVerdict]:
    among = sources.is_among(run_ids)
    recent = f"run_id IN (SELECT run_id FROM ({Selection(last=_RUNS_FOR_NAMES).sql()}))"
    vocabulary = Vocabulary(_plan(db, f"({among} OR {recent})"))

    def judged(some: Sequence[Rule]) -> list[RunVerdict]:
        plan = _plan(db, among)
        try:
            evaluated = Evaluated(plan, list(map(_without_bands, some)), {}, vocabulary=vocabulary)
            pairs = zip(some, evaluated.rules, strict=True)
            return [v for rule, each in pairs for v in _of_rule(rule, each, evaluated.evaluation)]
        except Exception as error:  # one rule's fault must not silence the others
            if len(some) > 1:
                return [verdict for rule in some for verdict in judged([rule])]
            why = f"the rule could not be checked: {one_line(str(error), 300)}"
            runs = db.rows(f"SELECT run_id, trace_id FROM {plan.runs}")
            return [_verdict(some[0], run, trace, "undecided", None, why) for run, trace in runs]

    checkable = [rule for rule in rules if has_results(rule)]
    return judged(checkable) if checkable else []


def _of_rule(rule: Rule, compiled: Compiled, evaluation: Evaluation) -> Iterator[RunVerdict]:
    runs = evaluation.runs.rows("trace_id", compiled.state)
    states = {str(run[compiled.state]) for run in runs}
    findings: dict[str, list[Violation]] = {}
    for finding in (
        *(evaluation.violations(compiled) if VIOLATED in states else ()),
        *(evaluation.doubts(compiled) if UNDECIDED in states else ()),
    ):
        findings.setdefault(finding.run_id, []).append(finding)
    typos = list(compiled.name_check.typos.values())
    reservations = [*typos, *([_PART_UNJUDGED] if _has_band(rule) else [])]
    for run in runs:
        state, ids = run[compiled.state], (run["run_id"], run["trace_id"])
        if str(state) in (VIOLATED, UNDECIDED):
            found = findings.get(run["run_id"], [])
            messages = [each.message for each in found[:1]]
            messages += [f"{len(found) - 1:,} more in this run"] if len(found) > 1 else []
            verdict = "fail" if str(state) == VIOLATED else "undecided"
            span_id = found[0].span_id if found else None
            yield _verdict(rule, *ids, verdict, span_id, *messages, *typos)
        elif state is not None or typos:  # a misspelt scope applies to no run
            yield _verdict(rule, *ids, "undecided" if reservations else "pass", None, *reservations)


def _verdict(
    rule: Rule, run_id: str, trace_id: str, verdict: str, span_id: str | None, *messages: str
) -> RunVerdict:
    message = "; ".join(messages).encode(errors="replace").decode() or None
    return RunVerdict(run_id, trace_id, rule.name, _severity(rule), verdict, span_id, message)


def _severity(rule: Rule) -> str:
    return rule.settings.severity if rule.settings.holds == 1 else "warn"


def _plan(db: Database, condition: str) -> Plan:
    return Plan(db, sources.narrowed(Selection(), condition))


def _has_band(rule: Rule) -> bool:
    return any(assertion.needs_baseline for assertion in rule.assertions)


def _without_bands(rule: Rule) -> Rule:
    return replace(rule, assertions=tuple(a for a in rule.assertions if not a.needs_baseline))
