"""Reads one run: its verdicts and scores, and its waterfall, conversation or golden case."""

from __future__ import annotations

import json
import shlex
from dataclasses import replace

from starlette.exceptions import HTTPException

from crewtrace.errors import CrewtraceError
from crewtrace.model.run import Run, RunDetails
from crewtrace.model.violation_text import show_command_for
from crewtrace.report.html.contents import Reader, explaining_call
from crewtrace.report.html.waterfall import run_passages
from crewtrace.report.tree import missing_data_notes, span_name
from crewtrace.server.pages import filters, listing, span_rows, transcript
from crewtrace.server.pages.visit import View, Visit, named_run
from crewtrace.store import runs, scores, verdicts
from crewtrace.store.protocol import Store
from crewtrace.store.run_tree import RunTree, TreeSpan, load_messages, load_trees
from crewtrace.store.selection import Selection
from crewtrace.store.user_query import parsed
from crewtrace.text import short_id

_LIKE_RUNS = 8


def show(visit: Visit, db: Store) -> View:
    tab = filters.choice(visit.given, "view", ("trace", "conversation", "case")) or "trace"
    run = named_run(db, visit.run_id)
    [tree] = load_trees(db, [run], messages=False)
    judged, *like_runs = listing.judged(db, [run, *_like(db, run)])
    is_awaited = visit.activity.rules_in_force and verdicts.awaited(
        db, Selection().among([run.run_id])
    )
    values: dict[str, object] = {
        "tab": tab,
        "is_live": not run.has_ended or bool(is_awaited),
        "run": run,
        "judged": judged,
        "checked_ns": verdicts.checked_ns(db, run.run_id) if judged.verdicts else None,
        "span_ids": {node.id for node in tree.nodes},
        "metadata": _as_text(parsed(run.metadata or "{}")),
        "missing": list(missing_data_notes(run)),
        "score_names": scores.names_by_people(db),
        "like_runs": like_runs,
    }
    if tab == "trace":
        values |= _trace(visit, db, tree, judged)
    elif tab == "conversation":
        values["transcript"] = transcript.read(db, tree, visit.number("page"))
    else:
        values |= _golden_case(db, run, visit.store)
    return View("run.html", values)


def _trace(visit: Visit, db: Store, tree: RunTree, judged: listing.Judged) -> dict[str, object]:
    findings = [each for each in judged.verdicts if each.verdict != "pass" and each.span_id]
    marks = {each.span_id: judged.word(each) for each in reversed(findings)}
    if not (node := _chosen(visit, tree, [each.span_id for each in findings])):
        return {"node": None}
    place = tree.nodes.index(node) if "span" in visit.given else 0
    start = place // span_rows.STRETCH * span_rows.STRETCH
    if "from" in visit.given:
        start = min(visit.number("from", 0), len(tree.nodes) - 1)
    reader, is_top = Reader(), node.id == tree.run.root_span_id
    load_messages(db, tree.run, [] if is_top else [explaining_call(node)])
    contents = reader.contents(node, True)
    return {
        "waterfall": span_rows.waterfall(tree, start, marks),
        "start": start if len(tree.nodes) > span_rows.STRETCH else None,
        "node": node,
        "span_name": span_name(node),
        "flags": span_rows.flags(node),
        "findings": [each for each in findings if each.span_id == node.id],
        "contents": contents._replace(passages=run_passages(tree.run, reader))
        if is_top
        else contents,
        "attributes": _as_text(node.attributes),
        "command": show_command_for(tree.run.run_id, node.id, visit.store),
    }


def _chosen(visit: Visit, tree: RunTree, at_fault: list[str | None]) -> TreeSpan | None:
    """Find the span that was asked for, or else the one that best explains the run."""
    if typed := visit.given.get("span"):
        try:
            return tree.find(typed.strip().lower())
        except CrewtraceError:
            raise HTTPException(404, "This run has no one span with that id.") from None
    failed = [node for node in tree.nodes if span_rows.is_failed(node)]
    by_id = {node.id: node for node in tree.nodes if node.id != tree.run.root_span_id}
    telling = [by_id[span_id] for span_id in at_fault if span_id in by_id]
    return next(iter([*telling, *failed[::-1], *tree.nodes[:1]]), None)


def _as_text(named: object) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in (sorted(named.items()) if isinstance(named, dict) else ())
    }


def _like(db: Store, run: RunDetails) -> list[Run]:
    """Offer runs to compare with: the latest earlier ones of the same crew and case."""
    alike = Selection(
        crews=(run.name,) if run.name else (), cases=(run.case_id,) if run.case_id else ()
    )
    earlier = replace(alike, before=(run.start_ns, run.run_id), last=_LIKE_RUNS)
    return runs.find(db, earlier)[::-1]


def _golden_case(db: Store, run: RunDetails, store: str | None) -> dict[str, object]:
    from crewtrace.suites import add_case, from_run  # slow to import

    try:
        proposal = from_run.propose_from(db, run, mock_tools=False)
    except CrewtraceError as error:
        return {"case": None, "warnings": [str(error)]}
    words = ["crewtrace", "add-case", short_id(run.run_id), "suite.yaml"]
    return {
        "case": add_case.as_yaml({proposal.name: proposal.body}),
        "warnings": proposal.warnings,
        "command": shlex.join(words + (["--store", store] if store else [])),
    }
