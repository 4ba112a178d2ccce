"""Proposes rules on the branches that a Flow takes, and on what decides them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from crewtrace.suggest.candidate import Candidate, Rank, exact, in_words, one_or_list
from crewtrace.suggest.miners.outputs import categories, objects
from crewtrace.suggest.miners.tools import in_most_runs
from crewtrace.suggest.sample import Crew, SampledRun
from crewtrace.suggest.support import FEWEST_RUNS, Support, is_unlikely


def propose(crew: Crew) -> Iterator[Candidate]:
    states = objects(crew, "state")
    choices = categories(states)
    for label in sorted({label for run in crew.runs for label in run.labels}):
        taken = [run for run in crew.runs if label in run.labels]
        if not FEWEST_RUNS <= len(taken) < len(crew.runs):
            continue
        yield from _consequences(crew, label, taken)
        for field, values in choices.items():
            for value in values:
                runs = [run for run, state in states.items() if state[field] == value]
                support = Support.of((run, label in run.labels) for run in runs)
                cases = len({run.case for run in runs})
                if is_unlikely(support.cases, cases, len(taken) / len(crew.runs)):
                    yield _cause(field, value, label)
    for methods in in_most_runs(crew, lambda run: run.methods):
        sentence = f"every run goes through {in_words(methods)}"
        yield Candidate(Rank.BRANCH, sentence, {"visits": one_or_list(methods)})
    if unused := crew.unused("method"):
        yield Candidate(
            Rank.BRANCH,
            f"no run goes through {in_words(unused, 'or')}",
            {"never_visits": one_or_list(unused)},
            "Declared, but never reached. Remove any that the Flow may need.",
        )


def _cause(field: str, value: str | bool, label: str) -> Candidate:
    shown = str(value).lower() if isinstance(value, bool) else value
    return Candidate(
        Rank.BRANCH,
        f"a run whose {in_words([field])} is {shown} takes the {in_words([label])} branch",
        {"when": {"state": {field: {"equals": value}}}, "visits": exact(label)},
    )


def _consequences(crew: Crew, label: str, taken: list[SampledRun]) -> Iterator[Candidate]:
    def particular(names_in: Callable[[SampledRun], list[str]]) -> list[str]:
        """List what each run of the branch has, and most of the others lack."""
        others = [run for run in crew.runs if label not in run.labels]
        return [
            name
            for name in dict.fromkeys(names_in(taken[0]))
            if all(name in names_in(run) for run in taken)
            and sum(name in names_in(run) for run in others) < len(others) / 2
        ]

    methods = [name for name in particular(lambda run: run.methods) if name != label]
    found = {"visits": methods, "calls": particular(lambda run: run.called)}
    if found := {key: listed for key, listed in found.items() if listed}:
        does = " and ".join(f"{key} {in_words(listed)}" for key, listed in found.items())
        body = {key: one_or_list(listed) for key, listed in found.items()}
        sentence = f"the {in_words([label])} branch {does}"
        yield Candidate(Rank.BRANCH, sentence, {"when": {"visits": exact(label)}, **body})
