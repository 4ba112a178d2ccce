"""Draws a session: its totals, and then each turn's run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from crewtrace.report.console import Line
from crewtrace.report.fields import field_lines
from crewtrace.report.run_list import utc_time
from crewtrace.report.tree import Layout, run_header, tree_lines
from crewtrace.store.run_tree import RunTree
from crewtrace.text import count, dollars, listing, one_line

_IN_THE_HEADING = ("session", "user")


def session_lines(trees: Sequence[RunTree], layout: Layout) -> Iterator[Line]:
    runs = [tree.run for tree in trees]
    users = list(dict.fromkeys(one_line(run.user_id) for run in runs if run.user_id))
    tokens = sum((run.input_tokens or 0) + (run.output_tokens or 0) for run in runs)
    used = [count(len(runs), "run"), count(sum(run.tool_calls for run in runs), "tool call")]
    used.append(_at_least(count(tokens, "token"), all(run.usage_complete for run in runs)))
    if costs := [run.cost_usd for run in runs if run.cost_usd is not None]:
        used.append(_at_least(dollars(sum(costs)), all(run.cost_complete for run in runs)))
    fields = {
        "user": listing(users) or None,
        "from": f"{utc_time(runs[0].start_ns)} to {utc_time(max(r.end_ns for r in runs))} UTC",
        "used": ", ".join(used),
    }
    yield [(f"Session {one_line(runs[0].session_id or '', layout.width - 8)}", "bold")]
    for name, value in fields.items():
        yield from field_lines("  ", name.ljust(11), value, layout.width, layout.full)
    for tree in trees:
        yield []
        yield from run_header(tree.run, layout, _IN_THE_HEADING if len(users) < 2 else ("session",))
        yield []
        yield from tree_lines(tree, layout)


def _at_least(figure: str, is_complete: bool) -> str:
    return figure if is_complete else f"at least {figure}"
