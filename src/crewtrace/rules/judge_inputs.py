"""Gathers what a judge is shown of a run, task or agent."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from crewtrace import conventions
from crewtrace.model.score import WHOLE_RUN
from crewtrace.rules import missing_data, outputs
from crewtrace.rules.conversation import turns_by_session
from crewtrace.rules.judge_question import NoJudgement, Section
from crewtrace.rules.plan import Row
from crewtrace.rules.scope import Scope
from crewtrace.store.sql_text import literal
from crewtrace.store.user_query import parsed
from crewtrace.text import encodable, one_line

MOST_CHARACTERS = 400_000
_CUT = conventions.CUT_MARK.lstrip("…")
_INPUTS = f"json_extract_string(attributes, {literal('/' + conventions.INPUTS)})"


def scored_parts(scope: Scope) -> str:
    """Give a subquery for the scope's top spans, with the `kind` and `subject` that scores name."""
    if scope.is_whole_run:
        return (
            f"(SELECT run_id, root_span_id AS span_id, start_ns, end_ns, '{WHOLE_RUN}' AS kind, "
            f"'' AS subject, NULL AS brief FROM {scope.plan.runs})"
        )
    is_root = f"span_id IN ({scope.plan.roots})"
    return (
        f"(SELECT run_id, span_id, start_ns, end_ns, {_INPUTS} AS brief, "
        f"CASE WHEN {is_root} THEN '{WHOLE_RUN}' ELSE kind END AS kind, "
        f"CASE WHEN {is_root} THEN '' ELSE coalesce(subject, '') END AS subject "
        f"FROM {scope.final_tops})"
    )


@dataclass(frozen=True)
class JudgeInput:
    """One output, with what led to it."""

    run: Row
    part: Row
    tasks: list[Row]
    tool_calls: list[Row] | None  # None when the judge is to see no evidence
    earlier_turns: list[Row]

    def sections(self) -> tuple[Section, ...]:
        """Build the sections of the judge's prompt. Raises NoJudgement if any is missing."""
        run, part = self.run, self.part
        if part["text"] is None and part["status"] == "error":
            raise NoJudgement("there is no output to judge, because of an error. Mend that first")
        if part["text"] is None and run["status"] == "incomplete":
            raise NoJudgement(missing_data.UNFINISHED.message)
        if part["text"] is None or part["cut"]:
            raise NoJudgement(missing_data.why_lost("the output", part["text"], part["cut"]))
        if run["inputs_cut"]:
            raise NoJudgement(missing_data.why_lost("an input", run["inputs"], True))
        sections = (
            *self._conversation(),
            *self._request(),
            *self._evidence(),
            Section("OUTPUT", part["text"]),
        )
        if (size := sum(len(text) for _, text in sections)) > MOST_CHARACTERS:
            raise NoJudgement(
                f"there are {size:,} characters to judge, and the limit is {MOST_CHARACTERS:,}. "
                "Judge less with `task`, or set `evidence: false`"
            )
        return sections

    def _conversation(self) -> Iterator[Section]:
        for number, turn in enumerate(self.earlier_turns, start=1):
            if turn["inputs"] is None or turn["inputs_cut"]:
                label = "an earlier turn's input"
                raise NoJudgement(missing_data.why_lost(label, turn["inputs"], True))
            if turn["output_cut"] or (turn["output"] is None and turn["status"] == "ok"):
                label = "an earlier turn's output"
                raise NoJudgement(missing_data.why_lost(label, turn["output"], True))
            answer = turn["output"] or "(none)"
            yield Section(
                f"EARLIER TURN {number}",
                _shown({"asked": parsed(turn["inputs"]), "replied": answer}),
            )

    def _request(self) -> Iterator[Section]:
        if inputs := parsed(self.run["inputs"]):
            yield Section("INPUTS", _shown(inputs))
        if self.part["kind"] != WHOLE_RUN:
            briefs = [parsed(self.part["brief"])]
        else:  # what tasks passed to one another is the crew's own work, not the request
            briefs = [_without_context(parsed(task["brief"])) for task in self.tasks]
        for brief in dict.fromkeys(_shown(brief) for brief in briefs if brief):
            if _CUT in brief:
                raise NoJudgement("a task's description or context" + missing_data.CUT)
            yield Section("TASK", brief)

    def _evidence(self) -> Iterator[Section]:
        if self.tool_calls is None:
            return
        if not self.run["tools_complete"]:
            raise NoJudgement(missing_data.TOOLS_UNSEEN.message)
        for call in filter(self._is_within, self.tool_calls):
            is_absent = call["output"] is None and call["outcome"] in ("ok", "cached", None)
            tool = one_line(str(call["subject"]))
            if is_absent or call["output_cut"]:
                raise NoJudgement(
                    missing_data.why_lost(f"the result of {tool}", call["output"], True)
                )
            if call["arguments_cut"]:
                raise NoJudgement(
                    missing_data.why_lost(f"an argument of {tool}", call["arguments"], True)
                )
            shown = {"tool": call["subject"], "arguments": parsed(call["arguments"])}
            shown |= {key: call[key] for key in ("task", "step") if call[key] is not None}
            if call["outcome"] in ("ok", "cached"):
                yield Section("TOOL CALL", _shown(shown | {"result": call["output"]}))
            else:
                yield Section("TOOL CALL", _shown(shown | {"failed": call["output"] or "yes"}))

    def _is_within(self, call: Row) -> bool:
        start, end = self.part["start_ns"], self.part["end_ns"]
        return self.part["kind"] == WHOLE_RUN or end is None or start <= call["start_ns"] <= end


def judge_inputs(scope: Scope, *, evidence: bool) -> Iterator[tuple[str, list[JudgeInput]]]:
    """Yield what there is to judge in each run that the rule may apply to."""
    parts = (
        f"(SELECT p.*, o.text, o.cut, o.status FROM {scored_parts(scope)} p "
        f"JOIN {outputs.outputs(scope)} o "
        "ON p.run_id = o.run_id AND p.span_id IS NOT DISTINCT FROM o.span_id)"
    )
    stored = f"(SELECT *, root_span_id AS span_id FROM {scope.plan.kickoffs()})"
    columns = "status, inputs, inputs_cut, tools_complete, session_id, first_ns, last_ns"
    tasks = scope.spans("kind = 'task' AND status != 'skipped'")
    call_columns = (
        "start_ns, task, step, subject, arguments, arguments_cut, outcome, output, output_cut"
    )
    for runs in scope.candidates().batches():
        own = runs.grouped(parts, "start_ns, end_ns, kind, subject, brief, text, cut, status")
        briefs = runs.grouped(tasks, f"{_INPUTS} AS brief")
        calls = runs.grouped(scope.tool_calls, call_columns) if evidence else None
        kickoffs = runs.grouped(stored, columns)
        sessions = turns_by_session(scope.plan, chain.from_iterable(kickoffs.values()))
        for id_, turns in kickoffs.items():
            seen, found = None if calls is None else calls[id_], []
            for part in own[id_]:
                run = _turn_of(part, turns)
                before = [t for t in sessions[run["session_id"]] if t["first_ns"] < run["first_ns"]]
                found.append(JudgeInput(run, part, briefs[id_], seen, before))
            yield id_, found


def _turn_of(part: Row, turns: list[Row]) -> Row:
    """Find the turn that a task or agent worked in. A whole session is judged by its last."""
    if part["kind"] == WHOLE_RUN:
        return next((t for t in turns if t["span_id"] == part["span_id"]), turns[-1])
    return next((t for t in turns if t["last_ns"] >= part["start_ns"]), turns[-1])


def _without_context(brief: Any) -> Any:
    return {k: v for k, v in brief.items() if k != "context"} if isinstance(brief, dict) else brief


def _shown(value: Any) -> str:
    """Format a value with its top level spelt out. JSON's escapes make long text hard to read."""
    if isinstance(value, dict):
        value = "\n".join(f"{key}: {_flat(value[key])}" for key in sorted(value))
    return encodable(_flat(value))


def _flat(value: Any) -> str:
    return (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    )
