"""Finds the rows that go when a user or a session is erased. Each engine removes them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic_core import from_json

from crewtrace.ingest import audience
from crewtrace.ingest.content import value_digest
from crewtrace.model.span import Attributes, json_text
from crewtrace.store.protocol import SqlRunner, select
from crewtrace.store.retention import Erased, Person
from crewtrace.store.sql_text import is_among, is_in, literal


class Removal(NamedTuple):
    """The rows of a table for which an expression has one of some values. Both engines read it."""

    table: str
    expression: str
    values: Collection[str]  # none holds a user's text, since ClickHouse logs its deletions


@dataclass
class Erasure:
    """What goes, by id."""

    runs: set[str] = field(default_factory=set)
    traces: set[str] = field(default_factory=set)  # that hold nobody else's run
    spans: set[str] = field(default_factory=set)  # in other traces: a trace's id, then the span's
    scores: set[str] = field(default_factory=set)  # that they gave: a run's id, then the moment
    definitions: set[str] = field(default_factory=set)  # each goes unless something else uses it
    sessions: set[int] = field(default_factory=set)
    cut_sessions: set[int] = field(default_factory=set)  # that keep other people's runs
    judged_with: set[str] = field(default_factory=set)  # kept runs, whose judges saw erased ones

    def removals(self) -> list[Removal]:
        """List the rows to remove. Runs come first: one without its spans would pass a ban."""
        scored = {each[:32] for each in self.scores}
        rejudged = self.runs | self.judged_with | scored  # a verdict quotes what it was about
        listed = [
            Removal("stored_runs", "run_id", self.runs),
            Removal("stored_spans", "trace_id", self.traces),
            Removal("stored_spans", "trace_id || span_id", self.spans),
            Removal("stored_traces", "trace_id", self.traces),
            Removal("stored_scores", "run_id", self.runs | self.traces),
            Removal("stored_scores", "run_id || CAST(scored_ns AS VARCHAR)", self.scores),
            Removal("stored_scores", "source || run_id", {f"model{i}" for i in self.judged_with}),
            Removal("stored_verdicts", "run_id", rejudged),
            Removal("stored_checks", "run_id", rejudged),
            Removal(
                "stored_sessions", "CAST(session_digest AS VARCHAR)", {*map(str, self.sessions)}
            ),
        ]
        return [each for each in listed if each.values]


class _Run(NamedTuple):
    run_id: str
    trace_id: str
    user_id: str | None
    session_id: str | None
    work: str  # the same for all parts of a resumed run
    definition_digest: str | None


class _Span(NamedTuple):
    trace_id: str
    span_id: str
    above: str | None
    run_id: str | None
    definition_digest: str | None


_WORK = "coalesce(first_run_id, run_id)"


def find(db: SqlRunner, person: Person) -> Erasure:
    runs = _their_runs(db, person)
    found = Erasure(runs={run.run_id for run in runs})
    found.definitions = {run.definition_digest for run in runs if run.definition_digest}
    _add_spans(db, person, found, {run.trace_id for run in runs})

    sessions = person.sessions | _sessions_of(runs)
    around = f"{is_in('session_id', sessions)} OR {is_among({run.work for run in runs}, _WORK)}"
    others = [run for run in _runs(db, around) if run.run_id not in found.runs]
    found.judged_with = {run.run_id for run in others}
    found.cut_sessions = set(map(value_digest, sessions & _sessions_of(others)))
    digests = ", ".join(str(value_digest(each)) for each in sessions - _sessions_of(others))
    if digests:
        known = db.rows(
            f"SELECT session_digest FROM stored_sessions WHERE session_digest IN ({digests})"
        )
        found.sessions = {digest for (digest,) in known}

    theirs = f"source = 'person' AND {is_in('scorer', person.users)}"
    given = db.rows(f"SELECT run_id, scored_ns FROM stored_scores WHERE {theirs}")
    found.scores = {f"{run_id}{moment}" for run_id, moment in given}
    return found


def is_named(person: Person, attributes: Attributes) -> bool:
    served = audience.of_foreign(attributes, ())
    return served.user in person.users or served.session in person.sessions


def condition(erasure: Erasure, table: str) -> str:
    """Give the condition for a row of the table to go."""
    own = (each for each in erasure.removals() if each.table == table)
    return " OR ".join(is_among(each.values, f"({each.expression})") for each in own) or "FALSE"


def counted(db: SqlRunner, erasure: Erasure, judge_answers: int) -> Erased:
    """Count what is about to go."""
    [(runs, scores)] = db.rows(
        f"SELECT (SELECT count(*) FROM stored_runs WHERE NOT ({is_among(erasure.runs)})),"
        f" (SELECT count(*) FROM stored_scores WHERE {condition(erasure, 'stored_scores')})"
    )
    return Erased(len(erasure.runs), runs, scores, judge_answers)


def _runs(db: SqlRunner, where: str) -> list[_Run]:
    return select(db, _Run, f"stored_runs WHERE {where}", work=_WORK)


def _sessions_of(runs: Iterable[_Run]) -> set[str]:
    return {run.session_id for run in runs if run.session_id is not None}


def _their_runs(db: SqlRunner, person: Person) -> set[_Run]:
    """Find the labelled runs, their continuations, and unlabelled ones that can only be theirs."""
    labelled = f"{is_in('user_id', person.users)} OR {is_in('session_id', person.sessions)}"
    # A run that was stored before runs had these columns has its labels only on its spans.
    bare = "run_id IN (SELECT run_id FROM stored_runs WHERE user_id IS NULL AND session_id IS NULL)"
    older = {run_id for _, _, run_id in _naming(db, person, bare) if run_id}
    theirs = set(_runs(db, f"{labelled} OR {is_among(older)}"))
    turns = _runs(db, is_in("session_id", _sessions_of(theirs)))
    theirs |= _unshared(turns, theirs, lambda run: run.session_id, lambda run: run.user_id)
    parts = _runs(db, is_among({run.work for run in theirs}, _WORK))
    begun = {run.run_id for run in theirs}
    theirs |= {run for run in parts if run.work in begun}
    return theirs | _unshared(
        parts, theirs, lambda run: run.work, lambda run: run.user_id or run.session_id
    )


def _unshared(
    runs: Collection[_Run],
    theirs: Collection[_Run],
    group: Callable[[_Run], str | None],
    label: Callable[[_Run], str | None],
) -> set[_Run]:
    """Give the runs of those groups in which nobody else has a labelled run."""
    shared = {group(run) for run in runs if label(run) and run not in theirs}
    return {run for run in runs if group(run) not in shared}


def _add_spans(db: SqlRunner, person: Person, found: Erasure, trace_ids: set[str]) -> None:
    # The application's spans that name the person, such as an HTTP request's.
    named = {(trace, span) for trace, span, _ in _naming(db, person, "run_id IS NULL")}
    # An application's span may name a run from another trace.
    naming = db.rows(f"SELECT DISTINCT trace_id FROM stored_spans WHERE {is_among(found.runs)}")
    trace_ids = trace_ids | {row[0] for row in (*naming, *named)}
    traces: dict[str, list[_Span]] = defaultdict(list)
    source = f"stored_spans WHERE {is_among(trace_ids, 'trace_id')}"
    for span in select(db, _Span, source, above="coalesce(parent_span_id, outer_span_id)"):
        traces[span.trace_id].append(span)
    for trace_id in trace_ids:
        going = spans = traces[trace_id]
        if all(span.run_id is None or span.run_id in found.runs for span in spans):
            found.traces.add(trace_id)
        else:
            going = _share(spans, found.runs, named)
            found.spans |= {trace_id + span.span_id for span in going}
        found.definitions |= {span.definition_digest for span in going if span.definition_digest}


def _naming(db: SqlRunner, person: Person, among: str) -> list[tuple[str, str, str | None]]:
    """Give the trace, span and run ids of the spans that are labelled with the person."""
    spelt = (literal(json_text(id_)[1:-1]) for id_ in person.users | person.sessions)
    mentions = " OR ".join(f"contains(attributes, {text})" for text in spelt)
    rows = db.rows(
        "SELECT trace_id, span_id, run_id, attributes FROM stored_spans"
        f" WHERE {among} AND ({mentions})"
    )
    return [
        (trace, span, run) for trace, span, run, said in rows if is_named(person, from_json(said))
    ]


def _share(spans: list[_Span], runs: set[str], named: set[tuple[str, str]]) -> list[_Span]:
    """Give a person's part of a trace: their spans, and the branches that lead only to those."""
    by_id: dict[str | None, _Span] = {span.span_id: span for span in spans}

    def with_ancestors(seeds: Iterable[_Span]) -> set[_Span]:
        seen: set[_Span] = set()
        for seed in seeds:
            span: _Span | None = seed
            while span and span not in seen:
                seen.add(span)
                span = by_id.get(span.above)
        return seen

    own = {span for span in spans if span.run_id in runs or span[:2] in named}
    needed = with_ancestors(span for span in spans if span.run_id and span.run_id not in runs)
    going = own | (with_ancestors(own) - needed)
    beside: dict[str | None, list[_Span]] = defaultdict(list)
    for span in set(spans) - needed - going:
        beside[span.above].append(span)
    found = list(going)
    for span in found:  # it grows as the branches are walked
        if span not in needed:
            found += beside.pop(span.span_id, ())
    return found
