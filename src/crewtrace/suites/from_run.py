"""Turns a stored run into a new case."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from crewtrace.errors import CrewtraceError
from crewtrace.ingest.content import is_withheld
from crewtrace.model.run import RunDetails
from crewtrace.model.stored_span import StoredToolCall
from crewtrace.redaction import MARK
from crewtrace.store import runs, spans
from crewtrace.store.database import reading
from crewtrace.store.selection import Selection
from crewtrace.text import listing, one_line, short_id

_REDACTED = MARK.rstrip("]")  # a mark may carry a digest
_TOKEN_ROOM = 1.5


@dataclass(frozen=True)
class Proposal:
    run_id: str
    name: str
    body: dict[str, Any]
    warnings: tuple[str, ...]


def propose(store: str | None, prefix: str, *, mock_tools: bool) -> Proposal:
    with reading(store) as db:
        run = runs.one(db, Selection(), prefix)
        calls = [call for call in spans.tool_calls(db, [run]) if not call.delegation]
        routes = [call.route for call in spans.method_calls(db, [run]) if call.route]
    inputs = _inputs(run)
    body: dict[str, Any] = {"inputs": inputs} if inputs else {}
    warnings = []
    if redacted := [one_line(key) for key, value in inputs.items() if _is_redacted(value)]:
        warnings.append(
            f"a secret was redacted from the input {listing(redacted)}. Put a test value there"
        )
    if mock_tools and (tools := _mocks(calls, warnings)):
        body["tools"] = tools
    body["expect"] = _expect(run, calls, routes)
    return Proposal(run.run_id, f"run {short_id(run.run_id)}", body, tuple(warnings))


def _inputs(run: RunDetails) -> dict[str, Any]:
    subject = f"the inputs of run {short_id(run.run_id)}"
    if run.inputs_cut:
        raise CrewtraceError(
            f"{subject} were cut or withheld when they were stored, so a case made of them would "
            "test something else. Write the case by hand."
        )
    inputs = json.loads(run.inputs or "null")
    if not isinstance(inputs, dict):
        raise CrewtraceError(
            f"{subject} were not stored by name: content was off (CREWTRACE_CONTENT), or the run "
            "is not a Crew's or a Flow's. Write the case by hand."
        )
    return inputs


def _is_redacted(value: object) -> bool:
    return _REDACTED in json.dumps(value) or is_withheld(value)


def _expect(run: RunDetails, calls: list[StoredToolCall], routes: list[str]) -> dict[str, Any]:
    """Propose expectations from what the run did, but not from the wording of its output."""
    expect: dict[str, Any] = {"completes": True}
    if routes:
        expect["visits"] = list(dict.fromkeys(routes))
    if tools := [call.tool for call in calls if call.succeeded]:
        expect["calls"] = list(dict.fromkeys(tools))
    tokens = (run.input_tokens or 0) + (run.output_tokens or 0)
    if tokens and run.status == "ok" and run.usage_complete:
        step = 10 ** max(0, len(str(tokens)) - 2)
        expect["tokens"] = f"at most {math.ceil(tokens * _TOKEN_ROOM / step) * step}"
    return expect


def _mocks(calls: list[StoredToolCall], warnings: list[str]) -> dict[str, Any]:
    by_tool: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    for call in calls:
        tool = one_line(call.tool or "")
        if call.outcome not in ("ok", "cached", "error") or not call.tool:
            continue
        arguments = json.loads(call.arguments or "null")
        key, result = ("returns", call.result) if call.succeeded else ("raises", call.error)
        if call.arguments_cut or call.result_cut or result is None or type(arguments) is not dict:
            raise CrewtraceError(
                f"a call of {tool} was cut or not stored, so it cannot be frozen. "
                "Leave out --mock-tools, and write its mock by hand."
            )
        answer = {"args": arguments, key: result} if arguments else {key: result}
        if _is_redacted(answer):
            warnings.append(f"a secret was redacted from a call of {tool}. Check its mock")
        first = by_tool[call.tool].setdefault(json.dumps(arguments, sort_keys=True), answer)
        if first != answer:
            warnings.append(f"{tool} answered the same arguments differently; the first is kept")
    warnings[:] = dict.fromkeys(warnings)
    # A mock answers any call that has its arguments, so the fuller ones must come first.
    return {
        tool: sorted(answers.values(), key=lambda answer: -len(answer.get("args", ())))
        for tool, answers in by_tool.items()
    }
