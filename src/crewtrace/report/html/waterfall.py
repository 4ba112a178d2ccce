"""Lays out one run as rows on a shared clock, for templates/waterfall.html."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from crewtrace.model.results import Violation
from crewtrace.model.run import RunDetails
from crewtrace.model.violation_text import show_command
from crewtrace.report.fields import cut_note, unescaped
from crewtrace.report.html.contents import (
    LONGEST_MARKED_TEXT,
    Contents,
    Passage,
    Reader,
    exact_object,
    indented,
)
from crewtrace.report.html.direction import line
from crewtrace.report.html.labels import Labels
from crewtrace.report.run_list import UNKNOWN, run_cost, run_duration, run_tokens, utc_time
from crewtrace.report.tree import missing_data_notes, span_flags, span_name, span_outcome
from crewtrace.store.run_tree import RunTree, TreeSpan
from crewtrace.text import seconds

MOST_ROWS = 200
MOST_MARKED = 20
_MOST_OPEN = 2
_MOST_ARGUMENTS = 6
_LONGEST_ARGUMENT = 48
_NEIGHBOURS = 3
_DEEPEST = 8
_THINNEST = 0.4  # percent of the run


class Mark(NamedTuple):
    rule: str
    violation: Violation
    verdict: str = "fail"


@dataclass(frozen=True)
class Bar:
    anchor: str
    kind: str
    name: str
    arguments: list[tuple[str, str]]  # of a tool call; one with no name stands for the rest
    depth: int
    start: float  # these two are percentages of the run
    length: float
    duration: str
    tokens: int | None
    flags: list[str]
    marks: list[Mark]
    is_open: bool
    contents: Contents
    command: str
    skipped_before: int


@dataclass(frozen=True)
class Waterfall:
    anchor: str
    run: RunDetails
    fields: list[tuple[str, str]]
    passages: list[Passage]
    missing: list[str]
    marks: list[Mark]
    ticks: list[str]
    bars: list[Bar]
    skipped_after: int
    command: str
    span_anchors: dict[str | None, str]

    def anchor_of(self, mark: Mark) -> str:
        return self.span_anchors.get(mark.violation.span_id, f"{self.anchor}-top")


def waterfall(
    tree: RunTree, marks: Sequence[Mark], store: str | None, anchor: str = "run"
) -> Waterfall:
    run, nodes = tree.run, tree.nodes
    by_span: dict[str | None, list[Mark]] = defaultdict(list)
    for mark in marks:
        by_span[mark.violation.span_id].append(mark)
    marked = [place for place, node in enumerate(nodes) if node.id in by_span][:MOST_MARKED]
    places = _places(nodes, marked)

    reader = Reader()
    contents = {place: reader.contents(nodes[place], True) for place in marked}
    passages = run_passages(run, reader)
    contents |= {p: reader.contents(nodes[p], False) for p in places if p not in contents}

    began = min([run.start_ns, *(node.span.start_ns for node in nodes)])
    ended = max([run.end_ns, began + 1, *(node.span.end_ns or 0 for node in nodes)])
    whole = Violation(run_id=run.run_id, trace_id=run.trace_id, span_id=None, case=None, message="")
    arguments = {place: span_arguments(nodes[place]) for place in places}
    shorten = Labels({value for own in arguments.values() for _key, value in own})
    bars = []
    for previous, place in zip([-1, *places], places, strict=False):
        node = nodes[place]
        kind, name = span_name(node)
        start, end = (
            100 * (moment - began) / (ended - began)
            for moment in (node.span.start_ns, node.span.end_ns or ended)
        )
        took = UNKNOWN[0] if node.duration_s is None else seconds(node.duration_s)
        bars.append(
            Bar(
                anchor=f"{anchor}-{place}",
                kind=kind,
                name=line(name, 200),
                arguments=[(k, shorten(v, _LONGEST_ARGUMENT)) for k, v in arguments[place]],
                depth=min(node.depth, _DEEPEST),
                start=round(min(start, 100 - _THINNEST), 2),
                length=round(max(end - start, _THINNEST), 2),
                duration="no end" if node.span.end_ns is None else took,
                tokens=node.tokens,
                flags=_flags(node),
                marks=by_span.get(node.id, []),
                is_open=place in marked[:_MOST_OPEN],
                contents=contents[place],
                command=show_command(replace(whole, span_id=node.id), store),
                skipped_before=place - previous - 1,
            )
        )
    return Waterfall(
        anchor=anchor,
        run=run,
        fields=_fields(run),
        passages=passages,
        missing=list(missing_data_notes(run)),
        marks=list(marks),
        ticks=["0", seconds((ended - began) / 2e9), seconds((ended - began) / 1e9)],
        bars=bars,
        skipped_after=len(nodes) - 1 - max(places, default=-1),
        command=show_command(whole, store),
        span_anchors={nodes[place].id: f"{anchor}-{place}" for place in places},
    )


def _places(nodes: Sequence[TreeSpan], marked: Sequence[int]) -> list[int]:
    """Choose the spans to draw: the marked, their surroundings, then the run's start and end."""
    place_of = {node.id: place for place, node in enumerate(nodes)}
    wanted = list(marked)
    for place in marked:
        node = nodes[place]
        for _level in range(_DEEPEST):
            node = node.parent or node
            wanted.append(place_of[node.id])
    wanted += [place + step for place in marked for step in range(-_NEIGHBOURS, _NEIGHBOURS + 1)]
    wanted += [*range(len(nodes) - MOST_ROWS // 10, len(nodes)), *range(MOST_ROWS)]
    return sorted([p for p in dict.fromkeys(wanted) if 0 <= p < len(nodes)][:MOST_ROWS])


def span_arguments(node: TreeSpan) -> list[tuple[str, str]]:
    if node.span.kind != "tool" or not (text := unescaped(node.span.arguments)):
        return []
    if (named := exact_object(text)) is None:
        return [("", text)]
    pairs = [
        (
            line(key, 40),
            value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False),
        )
        for key, value in named.items()
    ]
    rest = len(pairs) - _MOST_ARGUMENTS
    return pairs[:_MOST_ARGUMENTS] + [("", f"and {rest:,} more")] * (rest > 0)


def _flags(node: TreeSpan) -> list[str]:
    outcome = span_outcome(node)
    return [outcome] * (outcome != "ok") + span_flags(node)


def _fields(run: RunDetails) -> list[tuple[str, str]]:
    tokens, cost = (None if f == UNKNOWN else f[0] for f in (run_tokens(run), run_cost(run)))
    fields = {
        "crew": run.name,
        "experiment": run.experiment,
        "status": run.shown_status,
        "user": run.user_id,
        "session": run.session_id,
        "started": f"{utc_time(run.start_ns)} UTC",
        "took": run_duration(run),
        "step": run.current_step,
        "tokens": tokens,
        "cost": cost,
        "commit": run.git_commit and run.git_commit[:12],
    }
    return [(name, line(value)) for name, value in fields.items() if value]


def run_passages(run: RunDetails, reader: Reader) -> list[Passage]:
    texts = {
        "inputs" + cut_note(run.inputs, run.inputs_cut): indented(unescaped(run.inputs) or ""),
        "state" + cut_note(run.state, run.state_cut): indented(unescaped(run.state) or ""),
        "output" + cut_note(run.output, run.output_cut): run.output,
        "error": run.error,
    }
    return [reader.passage(key, text, LONGEST_MARKED_TEXT) for key, text in texts.items() if text]
