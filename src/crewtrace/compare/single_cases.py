"""Rules that are about one case, each judged on that case's runs alone.

In one query with the rest, a few hundred of them take minutes to plan.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from crewtrace.compare import grid, sources, verdicts
from crewtrace.compare.snapshot import Evaluated
from crewtrace.evaluation.engine import Evaluation
from crewtrace.evaluation.overview import Tally
from crewtrace.model.results import RuleResult
from crewtrace.rules.plan import Plan
from crewtrace.rules.rule import Rule
from crewtrace.store.selection import Selection


def stands_alone(rule: Rule) -> bool:
    return rule.case is not None and not rule.needs_baseline


def judged(
    whole: Evaluation, rules: Sequence[Rule], strict: bool
) -> Iterator[tuple[RuleResult, Mapping[str, Tally]]]:
    """Names are still looked up among all the runs, so that a misspelt one is noticed."""
    by_case: dict[str, list[Rule]] = defaultdict(list)
    for rule in rules:
        by_case[rule.case or ""].append(rule)
    runs: dict[str, list[str]] = defaultdict(list)
    for row in whole.runs.rows("case_id") if rules else ():
        runs[row["case_id"]].append(row["run_id"])
    for case, own in by_case.items():
        plan = Plan(whole.plan.db, sources.narrowed(Selection(), sources.is_among(runs[case])))
        evaluated = Evaluated(plan, own, {}, vocabulary=whole.vocabulary)
        results = verdicts.of(evaluated, None, strict)
        tallies = grid.overview(evaluated, results, None).tallies
        yield from ((result, tallies[result.name]) for result in results)
