"""Proposes rules on which call comes before which, and which is never made twice."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from crewtrace.rules.names import normalise
from crewtrace.suggest.candidate import Candidate, Link, Rank, exact, in_words
from crewtrace.suggest.miners.effects import effect_of
from crewtrace.suggest.sample import Crew, SampledCall, SampledRun
from crewtrace.suggest.support import FEWEST_RUNS, NEAR, Support, is_carried

Pair = tuple[str, str]  # an argument of the later call, and one of the earlier
History = dict[
    SampledRun, list[tuple[SampledCall, dict[str, list[SampledCall]]]]
]  # each call, and those before it

_MOST_SAME = 2
_IDENTIFIERS = {"id", "number", "key", "ref", "reference", "sku", "path"}
# With no shared value to bear it out, an order may be mere habit.
_FEWEST_FOR_HABIT = 20
# A change to something that was not looked up is worth hearing of, even if it is common.
_NEAR_BEFORE_A_CHANGE = 0.7


def propose(crew: Crew) -> Iterator[Candidate]:
    for tool, attempts in crew.attempts.items():
        # Nothing is harmed by looking something up early.
        if len(attempts) < FEWEST_RUNS or effect_of(tool) == "reads":
            continue
        history = {run: [(c, before(c, run)) for c in calls] for run, calls in attempts.items()}
        for earlier in crew.attempts:
            if earlier != tool:
                yield from _precedence(crew, tool, earlier, history)
        if effect_of(tool) == "changes":
            yield from _once(tool, history)


def before(call: SampledCall, run: SampledRun) -> dict[str, list[SampledCall]]:
    """Group by tool the calls that had succeeded when this one began."""
    found = defaultdict(list)
    for other in run.calls:
        is_earlier = other is not call and (other.stored.end_ns or 0) <= call.stored.start_ns
        if is_earlier and other.stored.succeeded:
            found[other.tool].append(other)
    return dict(found)


def _precedence(crew: Crew, tool: str, earlier: str, history: History) -> Iterator[Candidate]:
    is_change = effect_of(tool) == "changes"
    rank = Rank.BEFORE_A_CHANGE if is_change else Rank.ORDER
    near = _NEAR_BEFORE_A_CHANGE if is_change and effect_of(earlier) != "changes" else NEAR
    if not _followed(history, earlier, ()).is_enough(crew, near=near):
        return
    sentence = f"{in_words([tool])} follows {in_words([earlier])}"
    body = {"each_call": exact(tool), "preceded_by": exact(earlier)}
    link = Link(tool, earlier)
    yield Candidate(rank, sentence, body, link=link, fewest=_FEWEST_FOR_HABIT)
    same: dict[str, str] = {}
    most_held = 0
    for own, other in _shared(history, earlier):
        support = _followed(history, earlier, [*same.items(), (own, other)])
        is_new = own not in same and len(same) < _MOST_SAME
        if is_new and support.is_enough(crew, near=near) and len(support.held) >= most_held:
            same[own], most_held = other, len(support.held)
    if same:
        is_plain = all(own == other for own, other in same.items())
        written = (list(same) if len(same) > 1 else next(iter(same))) if is_plain else same
        yield Candidate(
            rank,
            f"{sentence} with the same {in_words(list(same))}",
            body | {"preceded_by": {"tool": exact(earlier), "same": written}},
            link=link._replace(same=frozenset(same.items())),
            near=near,
        )


def _followed(history: History, earlier: str, same: Collection[Pair]) -> Support:
    return Support.of(
        (run, all(_has_match(call, past.get(earlier, []), same) for call, past in calls))
        for run, calls in history.items()
    )


def _has_match(call: SampledCall, others: list[SampledCall], same: Collection[Pair]) -> bool:
    return any(
        all(
            own in call.arguments and call.arguments[own] == other.arguments.get(theirs)
            for own, theirs in same
        )
        for other in others
    )


def _shared(history: History, earlier: str) -> list[Pair]:
    """List arguments whose value an earlier call had too, not by chance.

    The commonest are first.
    """
    firsts = [(run, calls[0][0], calls[0][1].get(earlier, [])) for run, calls in history.items()]
    seen: Counter[Pair] = Counter()
    for _, call, others in firsts:
        owners = defaultdict(list)
        for own, value in call.arguments.items():
            owners[value].append(own)
        theirs = {item for other in others for item in other.arguments.items()}
        seen.update((own, name) for name, value in theirs for own in owners.get(value, ()))
    common = [pair for pair, runs in seen.items() if runs >= max(FEWEST_RUNS, len(firsts) / 2)]
    common.sort(key=lambda pair: (-seen[pair], pair[0] != pair[1], not _identifies(pair[0]), pair))
    return [
        (own, name)
        for own, name in common[:20]
        if is_carried(
            (run, call.arguments.get(own), {o.arguments.get(name, "") for o in others})
            for run, call, others in firsts
        )
    ]


def _identifies(argument: str) -> bool:
    return normalise(argument).rpartition("_")[2] in _IDENTIFIERS


def _once(tool: str, history: History) -> Iterator[Candidate]:
    """Propose that a change is not made twice to one thing or, if no argument names it, at all."""
    calls = [call for made in history.values() for call, _ in made]
    keys = [
        a for a in calls[0].arguments if _identifies(a) and all(a in c.arguments for c in calls)
    ]
    sentence = f"{in_words([tool])} is not repeated"
    again: object = exact(tool)
    if keys:
        sentence += f" for the same {in_words(keys[:1])}"
        again = {"tool": again, "same": keys[0]}
    body = {"each_call": exact(tool), "never_after": again}
    yield Candidate(Rank.ONCE, sentence, body, fewest=_FEWEST_FOR_HABIT)
