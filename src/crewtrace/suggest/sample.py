"""The runs that rules are mined from, read once and within limits."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from crewtrace.rules import names
from crewtrace.rules.plan import Plan, Row
from crewtrace.rules.vocabulary import Noun, StoredVocabulary, Vocabulary
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.text import count

MOST_RUNS = 500
MOST_CALLS = 10_000
MOST_CALLS_IN_A_RUN = 300  # rules on order compare each pair of a run's calls
MOST_CHARACTERS = 20_000  # of one value
_MOST_DEPTH = 4


@dataclass(eq=False)
class SampledCall:
    tool: str
    start: int
    end: int | None
    succeeded: bool
    arguments: dict[str, str]  # by path, those that are text or numbers
    digest: int | None
    result: str | None


@dataclass(eq=False)
class SampledRun:
    id: str
    case: str
    row: Row  # the columns of `stored_runs`
    calls: list[SampledCall] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        return bool(self.row["status"] != "incomplete" and self.row["root_span_id"])

    @cached_property
    def called(self) -> list[str]:
        """The tools that succeeded, in the order they first did."""
        return list(dict.fromkeys(call.tool for call in self.calls if call.succeeded))


@dataclass(frozen=True)
class Crew:
    """The whole runs of one crew or Flow, newest first."""

    name: str | None
    runs: list[SampledRun]
    vocabulary: Vocabulary

    @cached_property
    def cases(self) -> int:
        return len({run.case for run in self.runs})

    @cached_property
    def attempts(self) -> dict[str, dict[SampledRun, list[SampledCall]]]:
        found: dict[str, dict[SampledRun, list[SampledCall]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for run in self.runs:
            for call in run.calls:
                found[call.tool][run].append(call)
        return dict(found)

    def unused(self, noun: Noun) -> list[str]:
        used = {names.normalise(name) for name in self.vocabulary.used(noun)}
        return sorted(n for n in self.vocabulary.declared(noun) if names.normalise(n) not in used)

    @cached_property
    def tools(self) -> list[str]:
        """A tool that the model made up never succeeds, and is not among them."""
        known = [*self.vocabulary.declared("tool"), *(t for r in self.runs for t in r.called)]
        return sorted({names.normalise(name): name for name in known}.values())


class Sample:
    def __init__(self, db: Store, asked: Selection) -> None:
        self.db = db
        self.notes: list[str] = []
        self.selection = Selection().among(self._within_limits(asked))
        self.plan = Plan.of(db, self.selection)
        self.runs = self._runs()
        self._add_calls()
        methods = self.plan.spans("kind = 'method' AND status != 'skipped' AND subject IS NOT NULL")
        query = f"SELECT run_id, subject, route FROM {methods} ORDER BY start_ns, span_id"
        for run_id, method, label in db.rows(query):
            self.runs[run_id].methods.append(method)
            self.runs[run_id].labels += [label] if label else []

    def crews(self) -> list[Crew]:
        """The one with most runs first."""
        by_name: dict[str | None, list[SampledRun]] = defaultdict(list)
        for run in self.runs.values():
            if run.is_whole:
                by_name[run.row["name"]].append(run)
        return [
            Crew(
                name,
                runs,
                StoredVocabulary(Plan.of(self.db, Selection().among(run.id for run in runs))),
            )
            for name, runs in sorted(by_name.items(), key=lambda item: -len(item[1]))
        ]

    def _within_limits(self, asked: Selection) -> list[str]:
        [(selected,)] = self.db.rows(f"SELECT count(*) FROM ({asked.sql()})")
        newest = replace(asked, last=min(asked.last or MOST_RUNS, MOST_RUNS))
        query = f"SELECT run_id, tool_calls FROM ({newest.sql()}) ORDER BY start_ns DESC, run_id"
        chosen, too_long, calls_left = [], 0, MOST_CALLS
        for run_id, calls in self.db.rows(query):
            if calls > MOST_CALLS_IN_A_RUN:
                too_long += 1
            elif (calls_left := calls_left - calls) < 0:
                break
            else:
                chosen.append(run_id)
        if too_long:
            self.notes.append(
                f"left out {count(too_long, 'run')} of over {MOST_CALLS_IN_A_RUN} tool calls"
            )
        if len(chosen) + too_long < selected:
            self.notes.append(
                f"read the newest {len(chosen):,} of {selected:,} runs: the limit is {MOST_RUNS} "
                f"runs or {MOST_CALLS:,} tool calls. Choose others with --crew, --experiment or "
                "--case"
            )
        return chosen

    def _runs(self) -> dict[str, SampledRun]:
        rows = self.db.dicts(
            "SELECT run_id, root_span_id, name, case_id, experiment, status, llm_calls, "
            "tool_calls, input_tokens + output_tokens AS tokens, cost_usd AS cost, "
            "(end_ns - start_ns) / 1e9 AS duration, usage_complete, "
            f"{_opening('inputs')}, {_opening('output')}, {_opening('state')} "
            f"FROM stored_runs WHERE {self.plan.selected} ORDER BY start_ns DESC, run_id"
        )
        return {r["run_id"]: SampledRun(r["run_id"], r["case_id"] or r["run_id"], r) for r in rows}

    def _add_calls(self) -> None:
        calls = self.plan.spans("kind = 'tool' AND subject IS NOT NULL")
        spellings: dict[str, str] = {}
        for run_id, name, start, end, outcome, arguments, digest, result in self.db.rows(
            f"SELECT run_id, subject, start_ns, end_ns, outcome, {_opening('arguments')}, "
            f"arguments_digest, {_opening('output')} FROM {calls} ORDER BY start_ns, span_id"
        ):
            tool = spellings.setdefault(names.normalise(name), name)
            values = {p: v for p, v in leaves(parsed(arguments)) if p and "*" not in p.split(".")}
            call = SampledCall(
                tool, start, end, outcome in ("ok", "cached"), values, digest, result
            )
            self.runs[run_id].calls.append(call)


def parsed(text: str | None) -> Any:
    """JSON, which may stand in a code fence. None for anything else."""
    try:
        return json.loads(re.sub(r"(?is)^```(?:json)?\s(.*)```$", r"\1", (text or "").strip()))
    except (ValueError, RecursionError):
        return None


def leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """The text and numbers in JSON by path, where `*` is any item of a list."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else (("*", item) for item in value)
        for key, item in items if len(path) < _MOST_DEPTH else ():
            yield from leaves(item, (*path, key))
    elif not isinstance(value, bool) and value not in (None, ""):
        text = str(value)
        yield ".".join(path), text.removesuffix(".0") if isinstance(value, float) else text


def _opening(column: str) -> str:
    return f"substr({column}, 1, {MOST_CHARACTERS}) AS {column}"
