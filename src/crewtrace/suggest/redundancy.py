"""Cuts all that holds down to the few rules worth reading."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby

from crewtrace.suggest.candidate import Link, Rank, Suggestion

_MOST_OF_A_RANK = {Rank.BEFORE_A_CHANGE: 10, Rank.BRANCH: 6}
_MOST_OF_OTHER_RANKS = 5
_MOST_NEAR_MISSES = 10


def shortlist(found: Sequence[Suggestion]) -> tuple[list[Suggestion], list[Suggestion], int]:
    """Return the rules and the near-misses, best first, and how many there was no room for."""
    ranked = sorted(found, key=lambda s: (s.candidate.rank, -s.support.share, -s.support.cases))
    rules = _without_implied([s for s in ranked if not s.support.broken], [])
    misses = _without_implied([s for s in ranked if s.support.broken], rules)
    shown = [
        rule
        for rank, group in groupby(rules, lambda s: s.candidate.rank)
        for rule in list(group)[: _MOST_OF_A_RANK.get(rank, _MOST_OF_OTHER_RANKS)]
    ]
    near = misses[:_MOST_NEAR_MISSES]
    return shown, near, len(rules) + len(misses) - len(shown) - len(near)


def _without_implied(found: list[Suggestion], certain: list[Suggestion]) -> list[Suggestion]:
    kept = list(found)
    for each in reversed(found):
        if link := each.candidate.link:
            # One near-miss stands for another only if it leads the reader to the same fault.
            others = (
                other
                for other in kept
                if other is not each
                and (set(other.support.broken) == set(each.support.broken) or _pair(other, link))
            )
            if _is_implied(link, _links([*certain, *others])):
                kept.remove(each)
    return kept


def _pair(suggestion: Suggestion, link: Link) -> bool:
    own = suggestion.candidate.link
    return own is not None and (own.tool, own.earlier) == (link.tool, link.earlier)


def _links(suggestions: Iterable[Suggestion]) -> list[Link]:
    return [each.candidate.link for each in suggestions if each.candidate.link]


def _is_implied(link: Link, others: Sequence[Link]) -> bool:
    """Tell whether the other links imply this one, by following equal arguments back."""
    followed = [link.carried[0]] if link.carried else [own for own, _ in link.same]
    waiting = [(link.tool, frozenset((name, name) for name in followed))]
    seen = set(waiting)
    while waiting:
        tool, equal = waiting.pop()
        for step in (other for other in others if other.tool == tool):
            if link.carried and step.carried:
                is_same_value = (link.carried[0], step.carried[0]) in equal
                if is_same_value and link.carried[1] == step.carried[1]:
                    return True
            if step.earlier is None:
                continue
            onward = frozenset((own, new) for own, old in equal for n, new in step.same if n == old)
            if not link.carried and step.earlier == link.earlier and link.same <= onward:
                return True
            if (step.earlier, onward) not in seen:
                seen.add((step.earlier, onward))
                waiting.append((step.earlier, onward))
    return False
