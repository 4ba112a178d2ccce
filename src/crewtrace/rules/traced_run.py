"""Defines a run as the function of a `python` rule sees it. `Run` is public."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from crewtrace.rules import missing_data, outputs
from crewtrace.rules.plan import Row, Runs
from crewtrace.rules.scope import Scope
from crewtrace.text import one_line


class NotRecorded(BaseException):
    """The signal that a rule read unrecorded data. A rule's `except Exception` cannot hide it."""


def _whole(label: str, text: str | None, is_cut: bool) -> str:
    if text is None or is_cut:
        raise NotRecorded(missing_data.why_lost(label, text, is_cut))
    return text


def _unredacted(label: str, text: str | None, is_cut: bool) -> str:
    text = _whole(label, text, is_cut)
    if "[REDACTED" in text or "__REDACTED__" in text:
        raise NotRecorded(label + missing_data.REDACTED)
    return text


@dataclass(frozen=True)
class ToolCall:
    tool: str
    outcome: str | None
    agent: str | None
    task: str | None
    _row: Row = field(repr=False)

    @property
    def arguments(self) -> Any:
        label = f"an argument of {one_line(str(self.tool))}"
        return json.loads(_whole(label, self._row["arguments"], self._row["arguments_cut"]))

    @property
    def result(self) -> str | None:
        """The tool's result. None for a call that failed or was blocked, and gave nothing."""
        if self._row["output"] is None and self.outcome in ("error", "blocked"):
            return None
        label = f"the result of {one_line(str(self.tool))}"
        return _unredacted(label, self._row["output"], self._row["output_cut"])


class Run:
    """A run as a `python` rule sees it. Reading what was not recorded makes the rule undecided."""

    def __init__(self, row: Row, load: Callable[[str], list[Row]]) -> None:
        self.id: str = row["run_id"]
        self.name: str | None = row["name"]
        self.case: str | None = row["case_id"]
        self.experiment: str | None = row["experiment"]
        self.status: str = row["status"]
        self._row = row
        self._load = load

    @property
    def inputs(self) -> Any:
        content = self._load("content")[-1]
        return json.loads(_whole("an input", content["inputs"], content["inputs_cut"]))

    @property
    def state(self) -> Any:
        content = self._load("content")[-1]
        return json.loads(_whole("the state", content["state"], content["state_cut"]))

    @property
    def output(self) -> str:
        """The run's output, or with a scope the task's or agent's last. Empty if it failed."""
        found = self._load("outputs")
        if found and found[-1]["text"] is None and found[-1]["status"] == "error":
            return ""
        if not found or found[-1]["text"] is None:
            self._require_end()
        return _unredacted("the output", found[-1]["text"], found[-1]["cut"]) if found else ""

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes of the run's top span."""
        for top in self._load("tops"):
            return dict(json.loads(top["attributes"]))
        raise NotRecorded(missing_data.NO_ROOT.message)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Every attempt within the rule's scope, in the order they began."""
        self._require_end()
        if not self._row["tools_complete"]:
            raise NotRecorded(missing_data.TOOLS_UNSEEN.message)
        rows = self._load("calls")
        return [ToolCall(r["subject"], r["outcome"], r["agent"], r["task"], r) for r in rows]

    def _require_end(self) -> None:
        if self.status == "incomplete":
            raise NotRecorded(missing_data.UNFINISHED.message)


def traced_runs(scope: Scope) -> Iterator[Run]:
    for batch in scope.candidates().batches():
        yield from _batch(scope, batch)


def _batch(scope: Scope, runs: Runs) -> Iterator[Run]:
    """Yield a batch's runs. Each kind of content is fetched for all when one first asks for it."""
    roots = f"span_id IN (SELECT root_span_id FROM {scope.plan.runs})"
    sources = {
        "content": (
            f"(SELECT *, root_span_id AS span_id FROM {scope.plan.kickoffs()})",
            "inputs, inputs_cut, state, state_cut",
        ),
        "outputs": (outputs.outputs(scope), "status, text, cut"),
        "tops": (scope.plan.spans(roots), "attributes"),
        "calls": (
            scope.tool_calls,
            "subject, outcome, agent, task, arguments, arguments_cut, output, output_cut",
        ),
    }

    @cache
    def fetched(kind: str) -> dict[str, list[Row]]:
        return runs.grouped(*sources[kind])

    def loader(run_id: str) -> Callable[[str], list[Row]]:
        return lambda kind: fetched(kind)[run_id]

    for row in runs.rows("name", "case_id", "experiment", "status", "tools_complete"):
        yield Run(row, loader(row["run_id"]))
