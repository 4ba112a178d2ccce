"""Gathers what a judge is shown of a run, task or agent."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from crewtrace import conventions
from crewtrace.model.score import WHOLE_RUN
from crewtrace.rules import missing_data, outputs, retrieval
from crewtrace.rules.conversation import turns_by_session
from crewtrace.rules.judge_question import NoJudgement, Section
from crewtrace.rules.judge_settings import JudgeSettings
from crewtrace.rules.plan import Row
from crewtrace.rules.scope import Scope
from crewtrace.store.sql_text import literal
from crewtrace.store.user_query import parsed
from crewtrace.text import encodable, one_line

MOST_CHARACTERS = 400_000
RETRIEVED = "RETRIEVED"  # the title of a passage's section
_NO_SEARCH = (
    "no search of knowledge or memory is recorded, so there is no retrieved text to judge. If a "
    "tool does the searching, set `evidence: true` under `judge`. To leave such runs out, add "
    '`when: {retrieves: "*"}`'
)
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

    settings: JudgeSettings
    run: Row
    part: Row
    tasks: list[Row]
    # These three are empty where the judge is not to see them.
    tool_calls: list[Row]
    searches: list[Row]
    passages: list[Row]
    earlier_turns: list[Row]

    def sections(self) -> tuple[Section, ...]:
        """Build the sections of the judge's prompt. Raises NoJudgement if any is missing."""
        output = [] if self.settings.uses("relevance") else [self._output()]
        if self.run["inputs_cut"]:
            raise NoJudgement(missing_data.why_lost("an input", self.run["inputs"], True))
        request = [*self._conversation(), *self._request()]
        evidence = [*self._retrieved(), *self._tool_calls()]
        if self.settings.is_about_retrieval and not evidence:
            raise NoJudgement(_NO_SEARCH)
        if not (output or request):
            raise NoJudgement(
                "the request, which relevance is judged by," + missing_data.UNRECORDED
            )
        sections = (*request, *evidence, *output)
        if (size := sum(len(text) for _, text in sections)) > MOST_CHARACTERS:
            raise NoJudgement(
                f"there are {size:,} characters to judge, and the limit is {MOST_CHARACTERS:,}. "
                "Judge less with `task`, or set `evidence: false`"
            )
        return sections

    def _output(self) -> Section:
        part = self.part
        if part["text"] is None and part["status"] == "error":
            raise NoJudgement("there is no output to judge, because of an error. Mend that first")
        if part["text"] is None and self.run["status"] == "incomplete":
            raise NoJudgement(missing_data.UNFINISHED.message)
        if part["text"] is None or part["cut"]:
            raise NoJudgement(missing_data.why_lost("the output", part["text"], part["cut"]))
        return Section("OUTPUT", part["text"])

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

    def _retrieved(self) -> Iterator[Section]:
        if not (self.settings.sees_evidence or self.settings.is_about_retrieval):
            return
        if self.run["status"] == "incomplete":
            raise NoJudgement(missing_data.UNFINISHED.message)
        if unseen := missing_data.unseen({*retrieval.KINDS} & {*self.run["unseen"].split()}):
            raise NoJudgement(unseen[0].message)
        searches = list(filter(self._is_within, self.searches))
        if gap := next((search["gap"] for search in searches if search["gap"]), None):
            raise NoJudgement(gap)
        place = itemgetter("start_ns", "span_id", "number")
        found = sorted(filter(self._is_within, self.passages), key=place)
        # A retry finds the same passages again.
        yield from dict.fromkeys(_passage(list(rows)) for _, rows in groupby(found, place))
        if searches and not found and self.settings.is_about_retrieval:
            yield Section(RETRIEVED, "(nothing was found)")

    def _tool_calls(self) -> Iterator[Section]:
        if not self.settings.sees_evidence:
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

    def _is_within(self, span: Row) -> bool:
        """Tell whether a span is this part's, and not that of another which ran beside it."""
        part = self.part
        if part["kind"] == WHOLE_RUN:
            return True
        is_during = part["end_ns"] is None or part["start_ns"] <= span["start_ns"] <= part["end_ns"]
        return is_during and [part["kind"], part["subject"]] in json.loads(span["lineage"])


def judge_inputs(scope: Scope, settings: JudgeSettings) -> Iterator[tuple[str, list[JudgeInput]]]:
    """Yield what there is to judge in each run that the rule may apply to."""
    parts = (
        f"(SELECT p.*, o.text, o.cut, o.status FROM {scored_parts(scope)} p "
        f"JOIN {outputs.outputs(scope)} o "
        "ON p.run_id = o.run_id AND p.span_id IS NOT DISTINCT FROM o.span_id)"
    )
    stored = f"(SELECT *, root_span_id AS span_id FROM {scope.plan.kickoffs()})"
    columns = "status, inputs, inputs_cut, tools_complete, unseen, session_id, first_ns, last_ns"
    tasks = scope.spans("kind = 'task' AND status != 'skipped'")
    sees_retrieval = settings.sees_evidence or settings.is_about_retrieval
    of_calls = "task, step, subject, arguments, arguments_cut, outcome, output, output_cut"
    evidence = (
        (settings.sees_evidence, scope.tool_calls, of_calls),
        (sees_retrieval, retrieval.searches(scope), "gap"),
        (sees_retrieval, retrieval.passages(scope), "kind, number, source, text, metadata"),
    )
    for runs in scope.candidates().batches():
        own = runs.grouped(parts, "start_ns, end_ns, kind, subject, brief, text, cut, status")
        briefs = runs.grouped(tasks, f"{_INPUTS} AS brief")
        seen = [
            runs.grouped(source, f"start_ns, lineage, {read}") if is_seen else {}
            for is_seen, source, read in evidence
        ]
        kickoffs = runs.grouped(stored, columns)
        sessions = turns_by_session(scope.plan, chain.from_iterable(kickoffs.values()))
        for id_, turns in kickoffs.items():
            calls, searches, passages = (each.get(id_, []) for each in seen)
            found = []
            for part in own[id_]:
                run = _turn_of(part, turns)
                before = [t for t in sessions[run["session_id"]] if t["first_ns"] < run["first_ns"]]
                found.append(
                    JudgeInput(settings, run, part, briefs[id_], calls, searches, passages, before)
                )
            yield id_, found


def _passage(rows: list[Row]) -> Section:
    """Show a passage, which has a row for each source. Its score is left out: memory's drifts."""
    first = rows[0]
    if first["text"] is None:
        raise NoJudgement("the text of a retrieved passage" + missing_data.UNRECORDED)
    if _CUT in first["text"]:
        raise NoJudgement("a retrieved passage" + missing_data.CUT)
    shown = {"text": first["text"]}
    if sources := sorted({row["source"] for row in rows} - {None}):
        shown["source"] = ", ".join(sources)
    if first["kind"] == "memory" and first["metadata"]:
        shown["metadata"] = parsed(first["metadata"])
    return Section(RETRIEVED, _shown(shown))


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
