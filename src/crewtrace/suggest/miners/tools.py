"""Proposes rules on tools that every run calls, that none does, and that are known at all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from crewtrace.rules.names import normalise
from crewtrace.suggest.candidate import Candidate, Rank, exact, in_words, one_or_list
from crewtrace.suggest.sample import Crew, SampledRun
from crewtrace.suggest.support import Support

_MOST_LISTED = 100


def propose(crew: Crew) -> Iterator[Candidate]:
    for tools in in_most_runs(crew, lambda run: run.called):
        sentence = f"every run calls {in_words(tools)}"
        yield Candidate(Rank.ALWAYS_CALLED, sentence, {"calls": one_or_list(tools)})
    if unused := crew.unused("tool")[:_MOST_LISTED]:
        yield Candidate(
            Rank.TOOLS,
            f"no run calls {in_words(unused, 'or')}",
            {"never_calls": one_or_list(unused)},
            "Declared, but never called. Remove any that the crew may need.",
        )
    if 0 < len(crew.tools) <= _MOST_LISTED and not _more_may_exist(crew):
        body = {"only_calls": [exact(tool) for tool in crew.tools]}
        yield Candidate(Rank.TOOLS, "only known tools are called", body)


def in_most_runs(
    crew: Crew, names_in: Callable[[SampledRun], Iterable[str]]
) -> Iterator[list[str]]:
    """Yield the names that all runs have, or nearly all, grouped by the runs that lack them."""
    having: dict[str, set[SampledRun]] = defaultdict(set)
    for run in reversed(crew.runs):
        for name in names_in(run):
            having[name].add(run)
    groups = defaultdict(list)
    for name, runs in having.items():
        groups[frozenset(runs)].append(name)
    for shared, group in groups.items():
        if Support.of((run, run in shared) for run in crew.runs).is_enough(crew):
            yield group[:_MOST_LISTED]


def _more_may_exist(crew: Crew) -> bool:
    """Tell whether a rarely used, undeclared tool hints at others that no run has used yet."""
    declared = {normalise(name) for name in crew.vocabulary.declared("tool")}
    return any(
        len(runs) < 3 and normalise(tool) not in declared and tool in crew.tools
        for tool, runs in crew.attempts.items()
    )
