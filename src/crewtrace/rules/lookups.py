"""Builds joins that find, for each call, whether another call came in time and passes a test.

No call is paired with every other, which would take quadratic time. The others are grouped by a
key, and only the earliest of each group can matter: if it came too late, so did the rest.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

from crewtrace.rules import words
from crewtrace.rules.derived_table import DerivedTable
from crewtrace.store.sql_text import literal

_CALLS = "judged"  # the table of the calls that others are set beside
WIDE = 2 * 10**19  # added to a number, it gives text of one width


class Timing(NamedTuple):
    """A test of order: another call is in time if its `moment` is by this call's `deadline`."""

    moment: str
    deadline: str
    is_known: str = "TRUE"  # or else the deadline is only the latest that it may be


_END = "greatest(end_ns, start_ns)"  # a call that never ended did not end before it began
BEFORE = Timing(_END, "start_ns")
AFTER = Timing("-start_ns", f"-{_END}", "end_ns IS NOT NULL")
BEGUN = Timing("start_ns", "start_ns")
ALWAYS = Timing("0", "0")


class Found(NamedTuple):
    """SQL for whether a lookup found a call, and for why that is unknown."""

    exists: str  # never NULL
    doubt: str  # that of the earliest match to have one


class Lookup:
    """The other calls whose key equals this call's. With no keys, all those of its run."""

    def __init__(
        self,
        name: str,
        calls: DerivedTable,
        others: DerivedTable,
        timing: Timing,
        keys: tuple[str, str] | None = None,
        *,
        may_be_itself: bool = False,
    ) -> None:
        """Set up a lookup. `keys` is SQL for this call's key, and for another's."""
        self.calls, self.others = calls, others
        self._name, self._timing = name, timing
        self.ours, self._theirs = keys or ("''", "''")
        self._is_keyed, self._may_be_itself = keys is not None, may_be_itself
        self._tests: dict[str, str | None] = {}  # each one's doubt

    def find(self, test: str, doubt: str | None = None) -> Found:
        """Look for a call that passes the test. Both arguments are SQL about the other call."""
        self._tests[test] = doubt or self._tests.get(test)
        own = f"{self._name}t{list(self._tests).index(test)}"
        exists = f"{own} <= {self._timing.deadline}"
        if self._may_be_itself:  # as a call that takes no time is, unless another ties with it
            exists += f" AND NOT (ends_with({own}low, span_id) AND ends_with({own}high, span_id))"
        return Found(f"coalesce({exists}, FALSE)", f"{own}doubt")

    @property
    def columns(self) -> list[str]:
        """The columns that it reads of each other call, beside run_id and span_id."""
        name = self._name
        columns = [f"{self._timing.moment} AS {name}moment", f"{self._theirs} AS {name}theirs"]
        for number, (test, doubt) in enumerate(self._tests.items()):
            columns.append(f"{test} AS {name}test{number}")
            if doubt:
                columns.append(f"CASE WHEN {test} THEN {doubt} END AS {name}why{number}")
        return columns

    def join(self, others: str, by_run: bool) -> str:
        """Give the join of the calls with `others`, the table of the other calls' `columns`."""
        name, moment = self._name, f"{self._name}moment"
        keys = [("run_id", "run_id")] * by_run + [("key", self.ours)] * self._is_keyed
        groups = [f"{theirs} AS {name}by{n}" for n, (theirs, _) in enumerate(keys)]
        found = []
        for number, doubt in enumerate(self._tests.values()):
            own, passed = f"{name}t{number}", f"CASE WHEN {name}test{number} THEN {{}} END".format
            found.append(f"min({passed(moment)}) AS {own}")
            if doubt:
                found.append(f"arg_min({name}why{number}, {moment}) AS {own}doubt")
            if self._may_be_itself:
                found.append(f"min({passed(f'({WIDE} + {moment}) || span_id')}) AS {own}low")
                found.append(f"max({passed(f'({WIDE} - {moment}) || span_id')}) AS {own}high")
        query = f"SELECT {', '.join(groups + found)} FROM {self._matched(others)}"
        if not keys:
            return f" CROSS JOIN ({query})"
        same = " AND ".join(f"{name}by{n} = {ours}" for n, (_, ours) in enumerate(keys))
        return f" LEFT JOIN ({query} GROUP BY ALL) ON {same}"

    def _matched(self, others: str) -> str:
        """Give the other calls, each with the `key` of the calls that it matches."""
        return f"(SELECT *, {self._name}theirs AS key FROM {others})"

    @property
    def offer(self) -> tuple[str, str]:
        """SQL for another call's key, and for a y or an n for each of the tests."""
        passed = (f"CASE WHEN {test} THEN 'y' ELSE 'n' END" for test in self._tests)
        return self._theirs, " || ".join(passed)

    @property
    def sought(self) -> Sequence[str]:
        """SQL for each key that this call looks for."""
        return [self.ours]


class PhraseLookup(Lookup):
    """The other calls whose key contains this call's. Both keys are `words.delimited`.

    Each phrase is filed under the one of its `words.terms` that it shares with the fewest other
    phrases, and is looked for only in the texts that have that term.
    """

    # Each pair stands before and after the phrase, and any one of them will do.
    frames: Sequence[tuple[str, str]] = (("", ""),)

    @property
    def sought(self) -> Sequence[str]:
        return self._framed(self.ours)

    def _framed(self, phrase: str) -> list[str]:
        return [f"{literal(start)} || {phrase} || {literal(end)}" for start, end in self.frames]

    def _matched(self, others: str) -> str:
        text = f"{self._name}theirs"
        phrases = f"(SELECT DISTINCT run_id, {self.ours} AS phrase FROM {_CALLS})"
        terms = f"(SELECT *, unnest({words.terms(words.opening('phrase'))}) AS term FROM {phrases})"
        # A pair of words comes before one word, and that before none. A tie must always go the
        # same way, because ClickHouse works `filed` out again each time that it is read.
        rivals = f"{WIDE} + count(*) OVER (PARTITION BY run_id, term)"
        rank = f"(2 - {words.length_of('term')}) || ({rivals}) || term"
        filed = (
            "SELECT run_id, phrase, arg_min(term, rank) AS term "
            f"FROM (SELECT *, {rank} AS rank FROM {terms}) GROUP BY 1, 2"
        )
        # With the OR, DuckDB cannot turn this join around and hold every term of every text.
        is_filed = "term = '' OR run_id || term IN (SELECT run_id || term FROM filed)"
        their_terms = f"(SELECT run_id, span_id, unnest({words.terms(text)}) AS term FROM {others})"
        hits = f"(SELECT * FROM {their_terms} WHERE {is_filed})"
        # Without DISTINCT, DuckDB may put the joins in an order that tries every pair.
        pairs = (
            f"(SELECT DISTINCT h.run_id, h.span_id, f.phrase, f.term FROM {hits} h "
            "JOIN filed f ON f.run_id = h.run_id AND f.term = h.term)"
        )
        found = " OR ".join(
            f"CASE WHEN {each} = {words.as_phrase('p.term')} THEN TRUE "
            f"ELSE contains(o.{text}, {each}) END"
            for each in self._framed("p.phrase")
        )
        return (
            f"(WITH filed AS MATERIALIZED ({filed}) SELECT o.*, p.phrase AS key FROM {pairs} p "
            f"JOIN {others} o ON o.run_id = p.run_id AND o.span_id = p.span_id WHERE {found})"
        )


def joined(lookups: Sequence[Lookup], reading: str, among: str | None, *, by_run: bool) -> str:
    """Give a subquery of the calls, each with what the lookups found for it.

    `by_run` may be false where there is only one run.
    """
    calls = lookups[0].calls.sql(" ".join([reading, *(each.ours for each in lookups)]), among)
    # Unless told, DuckDB works a table out again for each query that reads it. It may also
    # spell out every derived column inside an aggregate, which takes seconds to plan.
    is_read_again = any(isinstance(each, PhraseLookup) for each in lookups)
    tables = [f"{_CALLS} AS {'MATERIALIZED ' * is_read_again}{calls}"]
    if by_run:  # only runs with such a call need their other calls' content read
        among = f"run_id IN {lookups[0].calls.sql('run_id', among)}"
    joins = []
    for number, others in enumerate(dict.fromkeys(each.others for each in lookups)):
        own, name = [each for each in lookups if each.others is others], f"others{number}"
        columns = ", ".join(["run_id, span_id", *(c for each in own for c in each.columns)])
        query = f"(SELECT {columns} FROM {others.sql(columns, among)})"
        tables.append(f"{name} AS MATERIALIZED {query}")
        joins += [each.join(name, by_run) for each in own]
    return f"(WITH {', '.join(tables)} SELECT * FROM {_CALLS}{''.join(joins)})"


def keys_query(lookups: Sequence[Lookup]) -> str:
    """Give a query for what the joins go by: a lookup's place, a span_id, a key, and `passed`.

    That is NULL for a key that the call looks for, and else says which tests the other call passes.
    """

    def rows(source: DerivedTable, each: Sequence[tuple[int, str, str]]) -> str:
        places, keys, passed = (
            f"unnest([{', '.join(map(str, c))}])" for c in zip(*each, strict=True)
        )
        columns = f"{places}, span_id, {keys}, {passed}"
        return f"SELECT {columns} FROM {source.sql(columns)}"

    by_source: dict[DerivedTable, list[tuple[int, str, str]]] = defaultdict(list)
    for place, each in enumerate(lookups):
        by_source[each.others].append((place, *each.offer))
        by_source[each.calls] += [(place, key, "NULL") for key in each.sought]
    return " UNION ALL ".join(starmap(rows, by_source.items()))
