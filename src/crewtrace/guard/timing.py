"""Which parts of a rule can be judged while its run is still going."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from crewtrace.rules.assertions.base import Assertion
from crewtrace.rules.assertions.calls import Calls, NeverCalls, OnlyCalls
from crewtrace.rules.assertions.escape import AnyOf, Not
from crewtrace.rules.assertions.health import Delegations, IdenticalCalls, Retries, ToolErrors
from crewtrace.rules.assertions.measured import Measured
from crewtrace.rules.assertions.order import EachCall, ToolSequence
from crewtrace.rules.assertions.path import NeverVisits, Visits
from crewtrace.rules.quantity import Bounds
from crewtrace.rules.rule import Rule

_NEEDS_THE_FUTURE = ("followed_by", "result")
_ONLY_GROW = (ToolErrors, Delegations, Retries)


@dataclass(frozen=True)
class Split:
    """A call or a run that breaks a ban or a ceiling breaks the whole rule, whatever follows."""

    rule: Rule
    bans: tuple[Assertion, ...] = ()
    ceilings: tuple[Measured, ...] = ()
    afterwards: str = ""  # what is left to `check`, or why all of it is


def split(rule: Rule) -> Split:
    settings = rule.settings
    if settings.severity != "error":
        return Split(rule, afterwards="it only warns")
    if settings.holds != 1:
        return Split(rule, afterwards="it need not hold in every run")
    if not all(map(_can_come_true, settings.when)):
        return Split(rule, afterwards="its `when` is not known until the run ends")
    bans = _bans(rule.assertions)
    budgets = [each for each in rule.assertions if isinstance(each, Measured)]
    ceilings = tuple(filter(None, (_ceiling(each) for each in budgets if each.family == "budgets")))
    enforced = (*bans, *ceilings)
    left = [key for each in rule.assertions for key in _keys_left(each, enforced)]
    return Split(rule, bans, ceilings, ", ".join(left))


def limit_of(measured: Measured) -> float:
    [(_, limits)] = measured
    return limits.high if isinstance(limits, Bounds) else math.inf


def _bans(assertions: Sequence[Assertion]) -> tuple[Assertion, ...]:
    return tuple(ban for each in assertions if (ban := _ban(each)) is not None)


def _ban(assertion: Assertion) -> Assertion | None:
    """The part of the assertion that a single tool call can break before it runs."""
    if isinstance(assertion, NeverCalls | OnlyCalls):
        return assertion
    if isinstance(assertion, IdenticalCalls):
        return _ceiling(assertion)
    if isinstance(assertion, EachCall):
        if assertion.preceded_by or assertion.never_after or assertion.args:
            return assertion.model_copy(update={"followed_by": (), "result": None})
    elif isinstance(assertion, AnyOf):
        alternatives = tuple(map(_bans, assertion.any))
        if all(alternatives):  # or one of them may yet make up for the call
            return assertion.model_copy(update={"any": alternatives})
    return None


def _ceiling(measured: Measured) -> Measured | None:
    [(key, limits)] = measured
    if limit_of(measured) == math.inf:
        return None
    if limits.low <= 0:
        return measured
    return measured.model_copy(update={key: replace(limits, low=-math.inf)})


def _keys_left(assertion: Assertion, enforced: Sequence[Assertion]) -> Iterator[str]:
    part = next((each for each in enforced if type(each) is type(assertion)), None)
    if isinstance(assertion, EachCall):
        yield from (key for key in _NEEDS_THE_FUTURE if getattr(assertion, key))
    elif part is None:
        key = assertion.own_keys()[0]
        yield f"{key} against the baseline" if assertion.needs_baseline else key
    elif part != assertion:
        which = "the lower limit" if isinstance(part, Measured) else "part"
        yield f"{which} of {assertion.own_keys()[0]}"


def _can_come_true(assertion: Assertion) -> bool:
    """Whether the engine can find it true of an unfinished run, which means that it stays so."""
    if isinstance(assertion, Calls):
        return all(call.times.high == math.inf for call in assertion.calls)
    if isinstance(assertion, ToolSequence):
        return not assertion.sequence.exact
    if isinstance(assertion, AnyOf):
        return all(_can_come_true(each) for alternative in assertion.any for each in alternative)
    if isinstance(assertion, Not):
        return all(isinstance(each, NeverCalls | NeverVisits) for each in assertion.negated)
    if isinstance(assertion, Measured):
        only_grows = assertion.family == "budgets" or isinstance(assertion, _ONLY_GROW)
        return only_grows and limit_of(assertion) == math.inf
    return isinstance(assertion, Visits)
