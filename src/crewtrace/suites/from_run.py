"""Turns a stored run, with the conversation before it, into a new case."""

from __future__ import annotations

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from crewtrace.errors import CrewtraceError
from crewtrace.ingest.content import is_withheld
from crewtrace.model.run import RunDetails
from crewtrace.model.stored_span import StoredToolCall
from crewtrace.redaction import MARK
from crewtrace.rules import groups
from crewtrace.store import runs, spans
from crewtrace.store.database import reading
from crewtrace.store.protocol import Store
from crewtrace.store.selection import Selection
from crewtrace.suites.branches import is_conversational
from crewtrace.suites.suite import SESSION
from crewtrace.text import listing, one_line, short_id

_REDACTED = MARK.rstrip("]")  # a mark may carry a digest
_TOKEN_ROOM = 1.5
_NAMES_A_SESSION = re.compile("(?i)id$|session|conversation|thread|chat")


@dataclass(frozen=True)
class Proposal:
    run_id: str
    name: str
    body: dict[str, Any]
    warnings: tuple[str, ...]


class _Work(NamedTuple):
    """A run with the runs that continued it. In a session, it is a turn."""

    parts: list[RunDetails]
    calls: list[StoredToolCall]
    mockable: list[StoredToolCall]
    routes: list[str]


def propose(store: str | None, prefix: str | None, *, mock_tools: bool) -> Proposal:
    with reading(store) as db:
        return propose_from(db, runs.one(db, Selection(), prefix), mock_tools=mock_tools)


def propose_from(db: Store, run: RunDetails, *, mock_tools: bool) -> Proposal:
    warnings: list[str] = []
    works = [_work(db, parts) for parts in _up_to(db, run, warnings)]
    declared = runs.definitions(db, Selection().among([works[-1].parts[0].run_id]))
    is_chat = any(map(is_conversational, declared[:1]))
    steps = [_step(work, warnings) for work in works]
    mocks: dict[str, Any] = {}
    if mock_tools:
        tools = _mocks([call for work in works for call in work.mockable], [])
        mocks = ({"tools": tools} if tools else {}) | {"real_tools": False}
        for step, work in zip(steps, works, strict=True):
            if own := _differing(_mocks(work.mockable, warnings), tools):
                step["tools"] = own
    expect = {"expect": _expect(works[-1])}
    if run.session_id and (len(steps) > 1 or "message" in steps[0].get("inputs", ())):
        steps[-1] |= expect
        body = mocks | {"turns": [_turn(step, run.session_id, is_chat) for step in steps]}
    else:
        body = steps[0] | mocks | expect
    return Proposal(run.run_id, f"run {short_id(run.run_id)}", body, tuple(dict.fromkeys(warnings)))


def _up_to(db: Store, run: RunDetails, warnings: list[str]) -> list[list[RunDetails]]:
    """List the parts of each turn of a run's session, up to its own turn."""
    company = runs.details(db, Selection().among(groups.company(db, [run.run_id], "session")))
    if (began := runs.session_start_ns(db, run.run_id)) and began < company[0].start_ns:
        warnings.append("the session's first turns are no longer stored. Write them by hand")
    by_first: dict[str, list[RunDetails]] = defaultdict(list)
    for each in company:
        by_first[each.first_run_id or each.run_id].append(each)
    works = list(by_first.values())[: list(by_first).index(run.first_run_id or run.run_id) + 1]
    name = works[-1][0].name
    if others := {one_line(parts[0].name or "") for parts in works if parts[0].name != name}:
        warnings.append(f"the session's runs of {listing(sorted(others))} are left out")
    return [parts for parts in works if parts[0].name == name]


def _work(db: Store, parts: list[RunDetails]) -> _Work:
    if parts[0].first_run_id:
        raise CrewtraceError(
            f"run {short_id(parts[0].run_id)} continues a run that is not in the store, so how it "
            "began is not known. Write the case by hand."
        )
    calls = [call for call in spans.tool_calls(db, parts) if not call.delegation]
    routes = [call.route for call in spans.method_calls(db, parts) if call.route]
    absent = spans.tools_never_reached(db, parts)  # a mock of one would fail the case
    return _Work(parts, calls, [call for call in calls if call.tool not in absent], routes)


def _step(work: _Work, warnings: list[str]) -> dict[str, Any]:
    """Give what a person put into a run: its inputs, and the answers that resumed it."""
    inputs, *later = map(_inputs, work.parts)
    # A restored checkpoint repeats the first run's inputs, which may have such a key.
    answers = [str(own["feedback"]) for own in later if "feedback" in own and own != inputs]
    if redacted := [one_line(key) for key, value in inputs.items() if _is_redacted(value)]:
        warnings.append(
            f"a secret was redacted from the input {listing(redacted)}. Put a test value there"
        )
    if _is_redacted(answers):
        warnings.append("a secret was redacted from an answer under `human`")
    if work.parts[-1].waiting:
        warnings.append("the run is still waiting for a person. Add the answer under `human`")
    return {key: value for key, value in (("inputs", inputs), ("human", answers)) if value}


def _turn(step: dict[str, Any], session: str, is_chat: bool) -> dict[str, Any] | str:
    inputs = {
        name: SESSION if str(value) == session and _NAMES_A_SESSION.match(name) else value
        for name, value in step.get("inputs", {}).items()
        if not (is_chat and name == "id")
    }
    message = inputs.get("message")
    turn = (
        {"message": inputs.pop("message")} if isinstance(message, str) and message.strip() else {}
    )
    turn |= {"inputs": inputs} if inputs or not turn else {}
    turn |= {key: value for key, value in step.items() if key != "inputs"}
    return str(message) if list(turn) == ["message"] else turn


def _differing(own: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """Give a turn's own mocks of the tools that answered it otherwise than an earlier turn."""
    return {
        tool: _fullest_first([*answers, *(a for a in shared[tool] if a.get("args") not in asked)])
        for tool, answers in own.items()
        if any(answer not in shared[tool] for answer in answers)
        for asked in [[answer.get("args") for answer in answers]]
    }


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


def _expect(work: _Work) -> dict[str, Any]:
    """Propose expectations from what the run did, but not from the wording of its output."""
    expect: dict[str, Any] = {"completes": True}
    if work.routes:
        expect["visits"] = list(dict.fromkeys(work.routes))
    if tools := [call.tool for call in work.calls if call.succeeded]:
        expect["calls"] = list(dict.fromkeys(tools))
    tokens = sum((run.input_tokens or 0) + (run.output_tokens or 0) for run in work.parts)
    is_whole = all(run.status == "ok" and run.usage_complete for run in work.parts)
    if tokens and is_whole and not work.parts[-1].waiting:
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
    return {tool: _fullest_first(answers.values()) for tool, answers in by_tool.items()}


def _fullest_first(answers: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Order a mock's answers. One fits any call that has its arguments, so fuller ones go first."""
    return sorted(answers, key=lambda answer: -len(answer.get("args", ())))
