"""Reads the runs that rules are mined from, once and within limits."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from crewtrace.model.run import Run, RunDetails
from crewtrace.model.stored_span import StoredToolCall
from crewtrace.rules import groups, names
from crewtrace.rules.plan import Plan
from crewtrace.rules.vocabulary import Noun, StoredVocabulary, Vocabulary
from crewtrace.store import spans
from crewtrace.store.protocol import Store
from crewtrace.store.runs import details, find, total
from crewtrace.store.selection import Selection
from crewtrace.text import count

MOST_RUNS = 500
MOST_CALLS = 10_000
MOST_CALLS_IN_A_RUN = 300  # rules on order compare each pair of a run's calls
MOST_CHARACTERS = 20_000  # of one value
_MOST_DEPTH = 4
_SUMMED = ("llm_calls", "tool_calls", "input_tokens", "output_tokens", "cost_usd")
R = TypeVar("R", bound=Run)


@dataclass(eq=False)
class SampledCall:
    tool: str  # in one spelling for all its calls
    arguments: dict[str, str]  # by path, those that are text or numbers
    stored: StoredToolCall


@dataclass(eq=False)
class SampledRun:
    id: str
    case: str
    stored: RunDetails  # of a run that was resumed, all its parts as one
    parts: list[str]  # their ids
    calls: list[SampledCall] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        return bool(self.stored.has_ended and self.stored.root_span_id)

    @cached_property
    def called(self) -> list[str]:
        """The tools that succeeded, in the order they first did."""
        return list(dict.fromkeys(call.tool for call in self.calls if call.stored.succeeded))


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
        """The declared tools and those that succeeded. One that the model made up is neither."""
        known = [*self.vocabulary.declared("tool"), *(t for r in self.runs for t in r.called)]
        return sorted({names.normalise(name): name for name in known}.values())


class Sample:
    def __init__(self, db: Store, asked: Selection) -> None:
        self.db = db
        self.notes: list[str] = []
        self.selection = Selection().among(groups.company(db, self._within_limits(asked), "run"))
        self.plan = Plan.of(db, self.selection)
        stored = _newest_first(details(db, self.selection, MOST_CHARACTERS))
        parts = defaultdict(list)
        for run in stored:
            parts[run.first_run_id or run.run_id].append(run)
        self.runs = {own[0].run_id: _as_one(own) for own in parts.values()}
        self._by_part = {part: run for run in self.runs.values() for part in run.parts}
        self._add_calls(spans.tool_calls(db, stored, MOST_CHARACTERS))
        for call in spans.method_calls(db, stored):
            if call.method is not None and call.status != "skipped":
                self._by_part[call.run_id].methods.append(call.method)
                self._by_part[call.run_id].labels += [call.route] if call.route else []

    def crews(self) -> list[Crew]:
        """Group the whole runs by crew, the one with most runs first."""
        by_name: dict[str | None, list[SampledRun]] = defaultdict(list)
        for run in self.runs.values():
            if run.is_whole:
                by_name[run.stored.name].append(run)
        return [
            Crew(
                name,
                runs,
                StoredVocabulary(
                    Plan.of(self.db, Selection().among(p for r in runs for p in r.parts))
                ),
            )
            for name, runs in sorted(by_name.items(), key=lambda item: -len(item[1]))
        ]

    def _within_limits(self, asked: Selection) -> list[str]:
        selected = total(self.db, asked)
        newest = replace(asked, last=min(asked.last or MOST_RUNS, MOST_RUNS))
        chosen, too_long, calls_left = [], 0, MOST_CALLS
        for run in _newest_first(find(self.db, newest)):
            if run.tool_calls > MOST_CALLS_IN_A_RUN:
                too_long += 1
            elif (calls_left := calls_left - run.tool_calls) < 0:
                break
            else:
                chosen.append(run.run_id)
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

    def _add_calls(self, calls: list[StoredToolCall]) -> None:
        spellings: dict[str, str] = {}
        for call in calls:
            if call.tool is not None:
                tool = spellings.setdefault(names.normalise(call.tool), call.tool)
                found = leaves(parsed(call.arguments))
                values = {path: v for path, v in found if path and "*" not in path.split(".")}
                self._by_part[call.run_id].calls.append(SampledCall(tool, values, call))


def _as_one(parts: list[RunDetails]) -> SampledRun:
    """Add up a run's parts, given the newest first, as rules do."""
    last, first = parts[0], parts[-1]
    totals: dict[str, Any] = {
        name: sum(known) if known else None
        for name in _SUMMED
        for known in [[getattr(run, name) for run in parts if getattr(run, name) is not None]]
    }
    whole = replace(
        last,
        status="incomplete" if last.waiting or first.first_run_id else last.status,
        start_ns=last.end_ns - sum(run.end_ns - run.start_ns for run in parts),
        usage_complete=all(run.usage_complete for run in parts),
        **totals,
    )
    return SampledRun(last.run_id, last.case_id or last.run_id, whole, [r.run_id for r in parts])


def parsed(text: str | None) -> Any:
    """Parse JSON, which may be in a code fence. Return None for anything else."""
    try:
        return json.loads(re.sub(r"(?is)^```(?:json)?\s(.*)```$", r"\1", (text or "").strip()))
    except (ValueError, RecursionError):
        return None


def leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Yield the text and numbers in JSON by path, where `*` is any item of a list."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else (("*", item) for item in value)
        for key, item in items if len(path) < _MOST_DEPTH else ():
            yield from leaves(item, (*path, key))
    elif not isinstance(value, bool) and value not in (None, ""):
        text = str(value)
        yield ".".join(path), text.removesuffix(".0") if isinstance(value, float) else text


def _newest_first(runs: list[R]) -> list[R]:
    return sorted(runs, key=lambda run: -run.start_ns)
