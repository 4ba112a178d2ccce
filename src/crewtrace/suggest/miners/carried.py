"""Proposes rules on arguments that the model copies from the inputs or an earlier result."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache

from crewtrace.suggest.candidate import Candidate, Link, Rank, exact, in_words
from crewtrace.suggest.miners.order import before
from crewtrace.suggest.sample import Crew, SampledCall, SampledRun, leaves, parsed
from crewtrace.suggest.support import FEWEST_RUNS, Support, is_carried

Origin = tuple[str | None, str]  # a tool, or None for the inputs; a path, or "" for anywhere

_WORD = re.compile(r"\w(?:[\w@./:+-]*\w)?")
_PLAIN_PATH = re.compile(r"[\w*-]+(\.[\w*-]+)*")
_MOST_ARGUMENTS = 20  # of one tool
_MOST_ORIGINS = 8  # weighed for one argument


class _Sources:
    """The places in a crew's runs where the values of its arguments are found."""

    def __init__(self, crew: Crew) -> None:
        self._wanted = {v for run in crew.runs for c in run.calls for v in c.arguments.values()}
        self._paths = cache(self._paths_by_value)
        self._before = cache(before)

    def origins(self, run: SampledRun, call: SampledCall, argument: str) -> set[Origin]:
        value = call.arguments.get(argument, "")
        uses = (c.stored.start_ns for c in run.calls if value in c.arguments.values())
        first_use = min(uses, default=0)
        return {
            (tool, path)
            for tool, text, ended in self._earlier(run, call)
            if ended <= first_use  # a result is not the source of what the model already had
            for path in self._paths(text).get(value, ())
        }

    def offered(self, run: SampledRun, call: SampledCall, origin: Origin) -> set[str]:
        return {
            value
            for tool, text, _ in self._earlier(run, call)
            if tool == origin[0]
            for value, paths in self._paths(text).items()
            if origin[1] in paths
        }

    def _earlier(self, run: SampledRun, call: SampledCall) -> Iterator[tuple[str | None, str, int]]:
        yield None, run.stored.inputs or "", 0
        for tool, calls in self._before(call, run).items():
            if tool != call.tool:
                yield from ((tool, c.stored.result or "", c.stored.end_ns or 0) for c in calls)

    def _paths_by_value(self, text: str) -> dict[str, set[str]]:
        found = defaultdict(set)
        for word in self._wanted.intersection(_WORD.findall(text)):
            found[word].add("")
        for path, value in leaves(parsed(text)):
            if value in self._wanted:
                # `from` looks into a list at either end of a path without being told.
                short = path.removeprefix("*.").removesuffix(".*")
                is_plain = short != "*" and _PLAIN_PATH.fullmatch(short)
                found[value] |= {"", short} if is_plain else {""}
        return dict(found)


def propose(crew: Crew) -> Iterator[Candidate]:
    sources = _Sources(crew)
    for tool, attempts in crew.attempts.items():
        given = Counter(name for calls in attempts.values() for name in calls[0].arguments)
        for argument, runs in given.most_common(_MOST_ARGUMENTS):
            if runs >= FEWEST_RUNS and (origin := _origin(crew, sources, tool, argument)):
                yield _candidate(tool, argument, origin)


def _origin(crew: Crew, sources: _Sources, tool: str, argument: str) -> Origin | None:
    attempts = crew.attempts[tool]
    by_run = {
        run: set.intersection(*(sources.origins(run, call, argument) for call in calls))
        for run, calls in attempts.items()
    }
    runs = Counter(origin for origins in by_run.values() for origin in origins)

    def preference(origin: Origin) -> tuple[object, ...]:
        source, path = origin
        is_namesake = path.rpartition(".")[2] == argument.rpartition(".")[2]
        return -runs[origin], source is not None, not is_namesake, not path, source or "", path

    for origin in sorted(runs, key=preference)[:_MOST_ORIGINS]:
        support = Support.of((run, origin in origins) for run, origins in by_run.items())
        sightings = (
            (run, calls[0].arguments.get(argument), sources.offered(run, calls[0], origin))
            for run, calls in attempts.items()
        )
        if support.is_enough(crew) and is_carried(sightings):
            return origin
    return None


def _candidate(tool: str, argument: str, origin: Origin) -> Candidate:
    source, path = origin
    written = ".".join(filter(None, (exact(source or "inputs"), path)))
    giver = in_words([source]) if source else "the inputs"
    return Candidate(
        Rank.CARRIED,
        f"{in_words([tool])} takes its {in_words([argument])} from {giver}",
        {"each_call": exact(tool), "args": {argument: {"from": written}}},
        link=Link(tool, source, carried=(argument, written)),
    )
