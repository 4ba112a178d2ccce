"""Renders one run as a tree of its spans."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len

from crewtrace import conventions as names
from crewtrace.model.run import RunDetails
from crewtrace.report.console import Line, Piece
from crewtrace.report.fields import field_lines, unescaped
from crewtrace.report.run_list import (
    STATUS_STYLES,
    UNKNOWN,
    distinguishing_digits,
    last_heard,
    run_cost,
    run_duration,
    run_tokens,
    utc_time,
)
from crewtrace.report.table import Column, clipped, flat, table
from crewtrace.store.run_tree import RunTree, TreeSpan
from crewtrace.store.user_query import parsed
from crewtrace.text import count, dollars, one_line, seconds, short_id

_SPAN_ID_DIGITS = 6
_KIND_STYLES = {"llm": "magenta", "embedding": "magenta", "tool": "blue", "step": "", "other": ""}
_SHORTEST_LABEL = 24
_ENDINGS = {"length": "cut at the token limit", "content_filter": "filtered"}
_ASCII = str.maketrans("├└│─▶…", "|`|->~")


@dataclass(frozen=True)
class Layout:
    width: int
    full: bool = False  # whole values, over as many lines as they take
    ascii_only: bool = False


def run_header(run: RunDetails, layout: Layout, without: Collection[str] = ()) -> Iterator[Line]:
    title, status = f"Run {run.run_id}", run.shown_status
    name = clipped(flat(run.name or ""), max(layout.width - len(title + status) - 4, 12))
    yield [(title, "bold"), (f"  {name}  ", ""), (status, STATUS_STYLES[status])]
    used = [run_duration(run)] if run.is_timed else []
    used += [count(run.llm_calls, "model call"), count(run.tool_calls, "tool call")]
    used += [f"{tokens[0]} tokens"] if (tokens := run_tokens(run)) != UNKNOWN else []
    used += [cost[0]] if (cost := run_cost(run)) != UNKNOWN else []
    fields = {
        "experiment": run.experiment,
        "case": run.case_id,
        "user": run.user_id,
        "session": run.session_id,
        "metadata": unescaped(run.metadata),
        "continues": run.first_run_id and f"run {short_id(run.first_run_id)}",
        "started": f"{utc_time(run.start_ns)} UTC" if run.is_timed else None,
        "step": run.current_step,
        "last heard": last_heard(run),
        "commit": run.git_commit,
        "used": ", ".join(used),
        "inputs": unescaped(run.inputs),
        "output": run.output,
        "state": unescaped(run.state),
    }
    for name, value in fields.items():
        shown = None if name in without else value
        yield from field_lines("  ", name.ljust(11), shown, layout.width, layout.full)
    if run.error and "error" not in without:
        # Wrapped, since the remedy is often at the end.
        error = run.error if layout.full else one_line(run.error, 4 * layout.width)
        yield from field_lines("  ", "error".ljust(11), error, layout.width, True, "red")
    for note in missing_data_notes(run):
        yield from field_lines("  ", "missing".ljust(11), note, layout.width, True, "yellow")


def tree_lines(tree: RunTree, layout: Layout, marked: TreeSpan | None = None) -> Iterator[Line]:
    nodes = tree.nodes
    digits = distinguishing_digits([node.id for node in nodes], _SPAN_ID_DIGITS)
    columns = [
        Column("TIME", [_figure(node.duration_s, seconds) for node in nodes], numeric=True),
        Column("TOKENS", [_tokens(node) for node in nodes], numeric=True),
        Column("COST", [_figure(node.cost_usd, dollars) for node in nodes], numeric=True),
        Column("SPAN", [(node.id[:digits], "cyan") for node in nodes]),
    ]
    figures = table(columns, None)
    room = max(layout.width - sum(column.width + 2 for column in columns), _SHORTEST_LABEL)
    yield [(" " * (room + 2), ""), *next(figures)]

    for node, row, (branch, under) in zip(nodes, figures, _guides(nodes, room), strict=True):
        if marked:
            branch, under = ("▶ " if node is marked else "  ") + branch, "  " + under
        if layout.ascii_only:
            branch, under = branch.translate(_ASCII), under.translate(_ASCII)
        label = _label(node, room - len(branch))
        if node is marked:
            label = [(text, f"{style} reverse") for text, style in label]
        padding = room + 2 - len(branch) - sum(cell_len(text) for text, _style in label)
        yield [(branch, "bold" if node is marked else "dim"), *label, (" " * padding, ""), *row]
        for name, value, style in _details(node, tree.run, layout.full):
            yield from field_lines(under, name, value, layout.width, layout.full, style)


def span_name(node: TreeSpan) -> tuple[str, str]:
    """Return a span's kind, and what it is called."""
    span = node.span
    if span.kind == "other":
        return "span", flat(span.name)
    if span.kind == "step" and span.step is not None:
        return "step", str(span.step)
    return span.kind, flat(span.subject or span.name)


def span_outcome(node: TreeSpan) -> str:
    return node.span.outcome or node.span.status


def span_flags(node: TreeSpan) -> list[str]:
    """List what sets the span apart, besides its outcome."""
    span, executions = node.span, node.span.executions or 0
    flags = {
        _ENDINGS.get(span.finish_reason or "", ""): span.finish_reason in _ENDINGS,
        "hosted": span.hosted,
        "paused": node.attributes.get(names.PAUSED),
        "mocked": node.attributes.get(names.TOOL_MOCKED),
        "retry": span.retry,
        "rejected": node.attributes.get(names.GUARDRAIL_PASSED) is False,
        f"ran {executions}x": executions > 1,
    }
    return [flag for flag, is_set in flags.items() if is_set]


def span_object(node: TreeSpan) -> dict[str, Any]:
    span = node.span
    kept = (
        "run_id trace_id span_id parent_span_id name kind subject status error agent task step "
        "model input_tokens output_tokens cached_tokens reasoning_tokens cost_usd "
        "outcome executions output alias hosted finish_reason embedding_tokens"
    )
    fraction = f"{span.start_ns % 10**9 // 1000:06}"
    return {name: getattr(span, name) for name in kept.split()} | {
        "arguments": parsed(span.arguments),
        "depth": node.depth,
        "start_time": f"{utc_time(span.start_ns).replace(' ', 'T')}.{fraction}+00:00",
        "duration_s": node.duration_s,
        "attributes": node.attributes,
    }


def missing_data_notes(run: RunDetails) -> Iterator[str]:
    if run.status == "incomplete":
        yield {
            "running": "The run is still going. This is what it has done so far.",
            "stuck": f"The run is alive, but no span has begun or ended for {seconds(run.idle_s)}.",
            "dead": "The run's process is gone, or cannot be heard. This is what it left.",
            None: "The run is still going, was killed, or lost spans. This is what it left.",
        }[run.liveness]
        return
    if names.OVERLAP in run.unseen:
        yield "Some tokens were left out, since other spans may state them too."
    elif not run.usage_complete:
        yield "Some model calls have no token counts."
    elif not run.cost_complete:
        yield "Some model calls, embeddings or hosted tools have no known price."
    for kind, complete in (("Model", run.llm_complete), ("Tool", run.tools_complete)):
        if not complete:
            yield f"{kind} calls may have gone unrecorded."
    if others := [
        kind for kind in run.unseen.split() if kind not in ("llm", "tool", names.OVERLAP)
    ]:
        yield f"Spans of these kinds may have gone unrecorded: {', '.join(others)}."


def _figure(value: float | None, spelling: Callable[[float], str]) -> Piece:
    return ("" if value is None else spelling(value), "")


def _tokens(node: TreeSpan) -> Piece:
    if node.tokens is None and node.span.kind == "llm" and not node.span.refused:
        return ("?", "yellow")
    if (embedded := node.span.embedding_tokens) is not None:
        return (f"({embedded:,})", "dim")  # in no total
    return _figure(node.tokens, "{:,}".format)


def _guides(nodes: list[TreeSpan], room: int) -> Iterator[tuple[str, str]]:
    """Yield each span's tree lines: those that lead to it, and those that run past its details."""
    deepest = max((room - _SHORTEST_LABEL) // 2, 2)
    # Deep trees get narrow branches, and the deepest lose their outermost lines.
    step = 3 if max(node.depth for node in nodes) * 3 <= room - _SHORTEST_LABEL else 2
    rails: list[str] = []
    for node in nodes:
        branch = ""
        del rails[max(node.depth - 1, 0) :]
        if node.parent:
            last = node is node.parent.children[-1]
            branch = ("└─" if last else "├─")[: step - 1] + " "
            rails.append(("" if last else "│").ljust(step))
        shown = rails if len(rails) <= deepest else ["… ", *rails[1 - deepest :]]
        yield "".join(shown[:-1]) + branch, "".join(shown) + ("│ " if node.children else "  ")


def _label(node: TreeSpan, room: int) -> list[Piece]:
    kind, name = span_name(node)
    span, outcome = node.span, span_outcome(node)
    notes = []
    if outcome != "ok" or kind == "tool":
        notes.append((f" {outcome}", STATUS_STYLES.get(outcome, "")))
    notes += [(f" {flag}", "yellow") for flag in span_flags(node)]
    if node.attributes.get(names.REPLAYED):
        notes.append((" reused" if node.attributes.get(names.REUSED) else " replayed", "dim"))
    if (action := node.attributes.get(names.GUARD_ACTION)) and action != outcome:
        notes.append((f" (guard {flat(str(action))})", "yellow"))
    left = room - len(kind) - 1 - sum(len(text) for text, _style in notes)
    style = _KIND_STYLES.get(span.kind, "bold")
    return [(kind + " ", "dim"), (clipped(name, max(left, 8)), style), *notes]


def _details(node: TreeSpan, run: RunDetails, full: bool) -> Iterator[tuple[str, str | None, str]]:
    span = node.span
    if node.parent is None and node.id != run.root_span_id and span.parent_span_id:
        yield "parent", f"{span.parent_span_id} is missing, or leads back here", "yellow"
    rules = node.attributes.get(names.GUARD_RULES) or []
    for rule in rules if isinstance(rules, list) else [rules]:
        yield "rule", str(rule), "yellow"
    yield "thought", node.attributes.get(names.THOUGHT), "italic"
    yield "server", node.attributes.get(names.TOOL_SERVER), ""
    yield "args", unescaped(span.arguments), ""
    if span.kind == "tool":
        yield "result", span.output, ""
    elif span.kind == "task" or (full and node.id != run.root_span_id):
        yield "output", span.output, ""
    yield "route", span.route, ""
    # An exception passes up through every span around it. It is told where it began.
    if not any(child.span.error == span.error for child in node.children):
        yield "error", span.error, "red"
