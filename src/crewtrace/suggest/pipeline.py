"""Mines a store for suggestions: sample, propose, verify, prune."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from crewtrace.rules import missing_data
from crewtrace.store.database import NoStore, reading
from crewtrace.store.selection import Selection
from crewtrace.suggest import miners
from crewtrace.suggest.candidate import Candidate, Suggestion, exact, in_words
from crewtrace.suggest.redundancy import shortlist
from crewtrace.suggest.sample import Crew, Sample
from crewtrace.suggest.support import FEWEST_CASES, FEWEST_RUNS
from crewtrace.suggest.verification import Verifier
from crewtrace.text import count, listing, one_line

MOST_CREWS = 10
_MOST_CANDIDATES_OF_A_RANK = 30


@dataclass
class Mined:
    rules: list[Suggestion] = field(default_factory=list)
    near_misses: list[Suggestion] = field(default_factory=list)
    runs: int = 0  # whole ones
    cases: int = 0
    tools: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    shortfall: str = ""  # why there are no rules


def mine(store: str | Path | None, selection: Selection) -> Mined:
    try:
        with reading(store) as db:
            return _from_sample(Sample(db, selection.as_written()), selection)
    except NoStore as error:
        return Mined(shortfall=str(error))


def _from_sample(sample: Sample, selection: Selection) -> Mined:
    crews = sample.crews()
    mined = Mined(
        runs=sum(len(crew.runs) for crew in crews),
        cases=sum(crew.cases for crew in crews),
        tools={tool for crew in crews for tool in crew.tools},
        notes=sample.notes,
    )
    # A run whose top span has not arrived has no name yet, and is not another crew.
    is_scoped = len({r.stored.name for r in sample.runs.values() if r.stored.root_span_id}) > 1
    able = [c for c in crews if len(c.runs) >= FEWEST_RUNS and (c.name or not is_scoped)]
    chosen = able[:MOST_CREWS]
    verifier = Verifier(sample)
    omitted = 0
    for crew in chosen:
        decided = verifier.decided(list(_candidates(crew, is_scoped)))
        supported = [
            s for s in decided if s.support.is_enough(crew, s.candidate.fewest, s.candidate.near)
        ]
        rules, near_misses, no_room = shortlist(supported)
        mined.rules += rules
        mined.near_misses += near_misses
        omitted += no_room
    if omitted:
        mined.notes.append(f"left out {count(omitted, 'weaker suggestion')} to keep the file short")
    mined.notes += _about_the_runs(sample, crews, chosen)
    for name in sorted({blamed for s in mined.near_misses if (blamed := s.support.to_blame)}):
        mined.notes.append(
            f"experiment {one_line(name)} breaks rules that the others keep, and the budgets allow "
            "for it. For stricter rules, name a good one with --experiment"
        )
    for reason in dict.fromkeys([*_missing_data(chosen), *verifier.doubts]):
        mined.notes.append(f"some rules cannot be suggested, because {reason}")
    if not mined.rules:
        mined.shortfall = _shortfall(sample, selection, crews, chosen)
    return mined


def _candidates(crew: Crew, is_scoped: bool) -> Iterator[Candidate]:
    by_rank: dict[int, list[Candidate]] = {}
    for candidate in miners.candidates(crew):
        by_rank.setdefault(candidate.rank, []).append(candidate)
    for group in by_rank.values():
        group.sort(key=lambda each: each.fewest)  # those that a shared value bears out come first
        for each in group[:_MOST_CANDIDATES_OF_A_RANK]:
            if is_scoped and crew.name:
                sentence = f"in {in_words([crew.name])}, {each.sentence}"
                each = replace(each, sentence=sentence, body={"crew": exact(crew.name)} | each.body)
            yield each


def _about_the_runs(sample: Sample, crews: Sequence[Crew], chosen: Sequence[Crew]) -> Iterator[str]:
    if unfinished := sum(not run.is_whole for run in sample.runs.values()):
        yield (
            f"no rule rests on the {count(unfinished, 'incomplete run')} (killed, still going, "
            "waiting, or missing spans). `check` cannot pass such a run, so leave it out there "
            "with a selector"
        )
    if chosen and (passed_over := [crew for crew in crews if crew not in chosen]):
        yield (
            f"no rules for {_named(passed_over)}: a crew needs a name and {FEWEST_RUNS} runs, and "
            f"at most {MOST_CREWS} crews are mined at once. Choose one with --crew"
        )
    if narrow := [crew for crew in chosen if crew.cases < FEWEST_CASES]:
        yield (
            f"the runs of {_named(narrow)} cover fewer than {FEWEST_CASES} cases, so the rules may "
            "not suit other inputs, and none follows an argument. Run the crew on more inputs"
        )


def _named(crews: Sequence[Crew]) -> str:
    return listing([one_line(crew.name or "the unnamed crew", 40) for crew in crews])


def _missing_data(crews: Sequence[Crew]) -> Iterator[str]:
    """Name the missing data that keeps a miner from proposing anything for the engine to doubt."""
    runs = [run for crew in crews for run in crew.runs]
    if any(call.stored.arguments_digest is None for run in runs for call in run.calls):
        yield missing_data.NO_CONTENT
    if any(run.stored.output is None and run.stored.status == "ok" for run in runs):
        yield "a run's output was not recorded"
    if any(run.stored.llm_calls and not run.stored.usage_complete for run in runs):
        yield missing_data.NO_USAGE


def _shortfall(
    sample: Sample, selection: Selection, crews: Sequence[Crew], chosen: Sequence[Crew]
) -> str:
    if not sample.runs:
        return f"nothing matches: {selection.describe()}. `crewtrace runs` lists what is stored"
    if chosen:
        return "nothing holds in every run. Choose runs that went well with --experiment or --case"
    most = max((len(crew.runs) for crew in crews if crew.name or len(crews) == 1), default=0)
    return (
        f"it takes {FEWEST_RUNS} finished runs of one crew, and the selection has {most}. "
        "Run the crew on more inputs, or start from the general rules of `crewtrace init`"
    )
