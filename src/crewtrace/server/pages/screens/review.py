"""Reads the run that is up for review, its neighbours, and how judges agree with people."""

from __future__ import annotations

from dataclasses import replace

from crewtrace.rules import judge_agreement
from crewtrace.server.pages import listing, transcript
from crewtrace.server.pages.visit import View, Visit, named_run
from crewtrace.store import browsing, runs, scores
from crewtrace.store.protocol import Store
from crewtrace.store.run_tree import load_trees


def show(visit: Visit, db: Store) -> View:
    selection, pairs = visit.selection(db), scores.judges_beside_people(db)
    values: dict[str, object] = {
        "choices": browsing.choices(db),
        "total": runs.total(db, selection),
        "score_names": list(dict.fromkeys([*(n for n, _ in pairs), *scores.names_by_people(db)])),
        "agreements": {key: judge_agreement.measured(own) for key, own in pairs.items()},
        "run": None,
    }
    if typed := visit.given.get("run"):
        found = [] if typed == "end" else [named_run(db, typed)]
    else:
        found = runs.details(db, replace(selection, last=1))
    for run in found:
        [tree] = load_trees(db, [run], messages=False)
        values |= {
            "run": run,
            "judged": listing.judged(db, [run])[0],
            "span_ids": {node.id for node in tree.nodes},
            "place": browsing.place(db, selection, run),
            "transcript": transcript.read(db, tree, visit.number("page")),
        }
    return View("review.html", values)
