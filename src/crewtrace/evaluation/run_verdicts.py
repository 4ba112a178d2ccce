"""Gives a verdict for each run and rule, as the sidecar stores them while runs arrive."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from crewtrace.evaluation.results import evaluate
from crewtrace.evaluation.verdicts import RuleDecision, decide
from crewtrace.model.results import Verdict, worst
from crewtrace.model.run import RunVerdict
from crewtrace.rules import groups
from crewtrace.rules.judge_question import Judge
from crewtrace.rules.plan import Plan
from crewtrace.rules.rule import Rule
from crewtrace.rules.vocabulary import StoredVocabulary
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.text import encodable, one_line

# One run seldom uses every tool, so a misspelt name shows only against others.
_RUNS_FOR_NAMES = 200
_PART_UNJUDGED = "the rest holds, but only `crewtrace check --baseline` compares with a baseline"


def limitation(rule: Rule) -> str | None:
    """Say what cannot be told of the rule from one run, if anything."""
    if not rule.decides_single_runs:
        return "gets no verdict: it compares many runs with a baseline"
    if rule.has_bands:
        return "can fail but not pass: part of it compares many runs with a baseline"
    if rule.settings.holds != 1:
        return "is about a share of runs: each run's result is stored, as a warning"
    return None


def severities(rules: Sequence[Rule]) -> tuple[tuple[str, str], ...]:
    """Give the name and severity of each rule that has verdicts."""
    return tuple((rule.name, _severity(rule)) for rule in rules if rule.decides_single_runs)


def try_out(db: Store, rules: Sequence[Rule]) -> None:
    """Raise CrewtraceError for a mistake, such as bad SQL, that shows only against a database."""
    checkable = [rule.run_by_run() for rule in rules if rule.decides_single_runs]
    evaluate(Plan.of(db, Selection().among(())), checkable)


def with_company(db: Store, rules: Sequence[Rule], run_ids: list[str]) -> list[str]:
    """Add the runs whose verdicts these can change: their earlier parts, and their sessions."""
    by_session = any(rule.settings.per == "session" for rule in rules)
    return groups.company(db, run_ids, "session" if by_session else "run")


def of_runs(
    db: Store, rules: Sequence[Rule], run_ids: Sequence[str], judge: Judge
) -> list[RunVerdict]:
    recent = db.rows(f"SELECT run_id FROM ({Selection(last=_RUNS_FOR_NAMES).sql()})")
    vocabulary = StoredVocabulary(
        Plan.of(db, Selection().among([*run_ids, *(run for (run,) in recent)]))
    )

    def judged(some: Sequence[Rule]) -> list[RunVerdict]:
        plan = Plan.of(db, Selection().among(run_ids), judge)
        try:
            results = evaluate(plan, [rule.run_by_run() for rule in some], vocabulary=vocabulary)
            pairs = zip(some, decide(results).rules, strict=True)
            return [verdict for rule, decision in pairs for verdict in _of_rule(rule, decision)]
        except Exception as error:  # one rule's fault must not silence the others
            if len(some) > 1:
                return [verdict for rule in some for verdict in judged([rule])]
            why = f"the rule could not be checked: {one_line(str(error), 300)}"
            runs = db.rows(f"SELECT run_id, trace_id FROM {plan.runs}")
            return [_stored(some[0], run, trace, "undecided", None, why) for run, trace in runs]

    checkable = [rule for rule in rules if rule.decides_single_runs]
    return judged(checkable) if checkable else []


def _of_rule(rule: Rule, decision: RuleDecision) -> Iterator[RunVerdict]:
    typos = decision.results.typos
    for result, (unit, verdict) in zip(decision.results, decision.by_unit(), strict=True):
        ids, reasons = (unit.run_id, unit.trace_id), result.reasons
        if reasons:
            more = [f"{len(reasons) - 1:,} more in this run"] if len(reasons) > 1 else []
            first = reasons[0]
            yield _stored(rule, *ids, verdict, first.span_id, first.message, *more, *typos)
        elif verdict != "untriggered" and rule.has_bands:
            yield _stored(rule, *ids, worst([verdict, "undecided"]), None, *typos, _PART_UNJUDGED)
        elif verdict != "untriggered":
            yield _stored(rule, *ids, verdict, None, *typos)


def _stored(
    rule: Rule, run_id: str, trace_id: str, verdict: Verdict, span_id: str | None, *messages: str
) -> RunVerdict:
    message = encodable("; ".join(messages)) or None
    return RunVerdict(run_id, trace_id, rule.name, _severity(rule), verdict, span_id, message)


def _severity(rule: Rule) -> str:
    return rule.settings.severity if rule.settings.holds == 1 else "warn"
