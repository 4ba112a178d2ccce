"""Finds the traits that set a group's runs apart from healthy ones."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple, get_args

from crewtrace.compare.exact_tests import Stratum, chances
from crewtrace.model.failures import Distinction, Trait, TraitKind

LEVEL = 0.001  # for each group, since a screen shows dozens
_MOST = 3
_LEAST_SHARE, _LEAST_ODDS_RATIO = 0.3, 2.0  # with enough runs, even a trifle is beyond chance
_KINDS = get_args(TraitKind)


class Struck(NamedTuple):
    """A sample of a group's runs, and when the first and the last of all its runs started."""

    runs: Set[str]
    first_ns: int
    last_ns: int


class Contrast:
    """Compares groups of runs with one set of healthy runs, each given with its start."""

    def __init__(self, runs_by_trait: Mapping[Trait, Set[str]], healthy: Mapping[str, int]) -> None:
        self._runs, self._starts = runs_by_trait, healthy
        self._traits: dict[str, list[Trait]] = defaultdict(list)
        for trait, runs in runs_by_trait.items():
            for run in runs if len(runs) > 1 else ():
                if run not in healthy:
                    self._traits[run].append(trait)

    def distinctions(self, group: Struck, given: Trait | None = None) -> Iterator[Distinction]:
        """Yield the most telling trait, and then those that still tell among the runs with it.

        Where healthy runs have the trait `given`, only they are compared.
        """
        healthy: Set[str] = set(self._starts)
        if given:
            healthy = healthy & self._runs.get(given, set()) or healthy
        for _ in range(_MOST):
            if not (found := self._strongest(group, healthy)):
                return
            yield found
            having = self._runs[found.trait]
            group, healthy = group._replace(runs=group.runs & having), healthy & having

    def _strongest(self, group: Struck, healthy: Set[str]) -> Distinction | None:
        size = len(group.runs)
        counts = Counter(trait for run in group.runs for trait in self._traits[run])
        tables = {
            trait: table
            for trait, count in counts.items()
            if count > 1 and count >= _LEAST_SHARE * size
            for table in [Stratum(len(healthy), len(healthy & self._runs[trait]), size, count)]
            if _is_marked(table)
        }
        for trait in sorted(tables, key=lambda t: (-_evidence(tables[t]), _KINDS.index(t.kind), t)):
            table = tables[trait]
            if (p_value := self._chance(table)) > LEVEL:
                break
            if self._is_timely(trait, table, group, healthy):
                share, usual = counts[trait] / size, table.baseline_failures / len(healthy)
                return Distinction(trait, share, usual, p_value)
        return None

    def _is_timely(self, trait: Trait, table: Stratum, group: Struck, healthy: Set[str]) -> bool:
        """Tell whether a trait came with the failures, or marks them out in their own time.

        Otherwise every fault would be tied to the newest commit, however long that had run well.
        """
        having = healthy & self._runs[trait]
        earlier = sum(self._starts[run] < group.first_ns for run in having) / max(len(having), 1)
        if (1 - earlier) ** table.failures >= LEVEL:
            return True
        then = {run for run in healthy if group.first_ns <= self._starts[run] <= group.last_ns}
        table = table._replace(baseline_runs=len(then), baseline_failures=len(then & having))
        return _is_marked(table) and self._chance(table) <= LEVEL

    def _chance(self, table: Stratum) -> float:
        return chances([table]).observed * len(self._runs)


def _is_marked(table: Stratum) -> bool:
    healthy, healthy_with, runs, runs_with = table
    odds = runs_with * (healthy - healthy_with)
    return odds > _LEAST_ODDS_RATIO * healthy_with * (runs - runs_with)


def _evidence(table: Stratum) -> float:
    """Give the log-likelihood ratio, which ranks traits whose p-values all round to zero."""

    def fit(runs: int, having: int) -> float:
        return sum(part * math.log(part / runs) for part in (having, runs - having) if part)

    healthy, healthy_with, runs, runs_with = table
    apart = fit(healthy, healthy_with) + fit(runs, runs_with)
    return apart - fit(healthy + runs, healthy_with + runs_with)
