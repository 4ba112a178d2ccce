"""Random runs as plain values, the same runs with data hidden, and both as spans."""

import copy
import json
import random
from dataclasses import dataclass, field

from crewtrace import conventions as c
from tests.support.traces import RunBuilder

TOOLS = ["lookup", "look_back", "refund", "delegate"]
TEXTS = ["High risk claim", "low risk", "cut it\n\nsee https://a.b now", '{"id": "A", "n": 7}']
TEXTS += [
    "can\u2019t\u00a0pay the cafe\u0301",
    '{"id": "B", "to": "caf\\u00e9\\nrisk"}',
    "风险 low",
]
RESULTS = ['{"id": "A"}', '{"id": "B", "n": 50}', "no such risk", "B or AA", '{"id": "\\u200bA"}']
SOURCES = ["docs/faq.md", "docs/old/FAQ.md", "docs\\prices.csv", "notes", "myfaq.md"]


@dataclass(frozen=True)
class Partial:
    """A value that is unrecorded, or cut after `left`, or redacted."""

    left: str
    recorded: str | None = None


@dataclass
class Call:
    tool: str
    args: object
    result: object
    outcome: str | None
    start: float
    end: float | None


@dataclass
class ModelCall:
    model: str
    read: int
    written: int
    cost: float
    metered: bool = True
    was_cut: bool = False


@dataclass
class Search:
    kind: str
    passages: list  # each one's sources, which are none if they are not known
    shape: str  # how it is recorded
    is_whole: bool = True


@dataclass
class Part:
    """A task, and the one agent that works on it."""

    task: str
    agent: str
    retry: bool
    failed: bool
    output: object
    start: float
    end: float = 0
    calls: list = field(default_factory=list)
    models: list = field(default_factory=list)
    unended: bool = False
    searches: list = field(default_factory=list)


@dataclass
class Run:
    name: str
    parts: list
    inputs: object
    state: object
    output: object
    failed: bool
    last_seen: float
    killed: bool = False
    lost: bool = False
    blind: str | None = None


def random_run(rng):
    """Time is in quarters of a second, and no two calls begin together."""
    pick, parts, now = rng.choice, [], 0
    for _ in range(rng.randint(1, 3)):
        failed = rng.random() < 0.15
        output = None if failed else pick(TEXTS)
        names = pick(["triage", "settle"]), pick(["clerk", "auditor"])
        part = Part(*names, rng.random() < 0.2, failed, output, now)
        for _ in range(rng.randint(1, 2)):
            usage = rng.randint(1, 4) * 100, rng.randint(1, 4) * 10, pick([0.25, 0.5])
            model = pick(["gpt-4o", "gpt-4o", "claude"])
            part.models.append(ModelCall(model, *usage, was_cut=usage[1] == 40))
        for _ in range(rng.randint(0, 4)):
            args = {
                "id": pick([*"AAAABB", "A\u200b", ["A"], ["B"]]),
                "n": pick([7, 7, 7, 50, 50, "7", "7 USD"]),
            }
            args = pick([args, args, dict(reversed(args.items())), {"id": "A"}, [1], "raw"])
            outcome = pick(["ok", "ok", "ok", "cached", "error", "blocked"])
            now += 0.25
            end = now + pick([0, 0.25, 0.25, 1])
            part.calls.append(Call(pick(TOOLS), args, pick(RESULTS), outcome, now, end))
        part.end = now = max([now, *(call.end for call in part.calls)]) + 0.25
        part.searches = _searches(random.Random(repr(part)))
        parts.append(part)
    failed = rng.random() < 0.2
    inputs, state = {"id": pick("AB")}, {"id": pick("AB"), "n": pick([7, 50])}
    name, output = pick(["claims", "claims", "sales"]), None if failed else pick(TEXTS)
    return Run(name, parts, inputs, state, output, failed, now)


def _searches(rng):
    def search():
        shape = rng.choice(["own", "own", "listed", "flattened"])
        most = 2 if shape == "own" else 1
        passages = [rng.sample(SOURCES, rng.randint(1, most)) for _ in range(rng.randint(0, 2))]
        return Search(rng.choice(["knowledge", "knowledge", "memory"]), passages, shape)

    return [search() for _ in range(rng.randint(0, 2))]


def _hide_searches(part, is_lost, rng):
    part.searches = part.searches[: 1 if is_lost else None]
    for search in part.searches:
        search.passages = [each if rng.random() < 0.8 else [] for each in search.passages]
        if rng.random() < 0.2:
            search.passages, search.is_whole = search.passages[: rng.randint(0, 1)], False


def _found(search):
    cut = [] if search.is_whole else [c.CUT_MARK]
    if not (search.passages or search.is_whole):
        return {}
    if search.shape == "own" or not search.passages:
        items = [{"content": "text", "sources": each} for each in search.passages]
        return {c.OUTPUT: json.dumps(items + cut)}
    metadata = [{"source": each[0]} if each else {} for each in search.passages]
    if search.shape == "listed":
        items = [{"page_content": "text", "metadata": each} for each in metadata]
        return {c.OUTPUT: json.dumps({"documents": items + cut})}
    return {"retrieval.documents.truncated": bool(cut)} | {
        f"retrieval.documents.{n}.document.{key}": value
        for n, each in enumerate(metadata)
        for key, value in (("content", "text"), ("metadata", json.dumps(each)))
    }


def with_data_hidden(run, rng):
    """What happened is the same, but less of it was recorded."""
    run = copy.deepcopy(run)

    def hidden(value):
        if value is None or rng.random() < 0.7:
            return value
        if isinstance(value, dict) and rng.random() < 0.5:
            return Partial("", '"[REDACTED]"') if value in (run.inputs, run.state) else Partial("")
        if isinstance(value, str) and value != "raw" and rng.random() < 0.7:
            left = value[: rng.randint(1, len(value) - 1)]
            return Partial("" if "{" in left else left, ("" if "{" in left else left) + c.CUT_MARK)
        return Partial("")

    run.inputs, run.state, run.output = hidden(run.inputs), hidden(run.state), hidden(run.output)
    run.blind = rng.choice([None] * 8 + ["tool", "llm"])
    run.lost = rng.random() < 0.15
    for part in run.parts:
        part.output = hidden(part.output)
        _hide_searches(part, run.lost, random.Random(repr(part)))
        if run.lost or run.blind == "tool":
            part.calls = [call for call in part.calls if rng.random() < 0.6]
        if run.lost or run.blind == "llm":
            part.models = part.models[:1]
        for call in part.calls:
            call.args, call.result = hidden(call.args), hidden(call.result)
        for call in part.models:
            call.metered = rng.random() < 0.9
    return run


def killed(run, rng):
    run = copy.deepcopy(run)
    run.killed, run.failed, run.lost, run.blind = True, False, False, None
    run.output, run.state, last = None, Partial(""), run.parts[-1]
    if rng.random() < 0.7:
        last.unended, last.failed, last.output = True, False, None
        for call in last.calls[-1:]:
            call.outcome, call.end, call.result = None, None, Partial("")
        run.last_seen = max([last.start, *(call.end or call.start for call in last.calls)])
    return run


def _recorded(key, value):
    if not isinstance(value, Partial):
        is_text = value is None or (isinstance(value, str) and key != c.TOOL_ARGUMENTS)
        return {key: value if is_text else json.dumps(value)}
    return {key: value.recorded}


def _attributes(**values):
    found = {}
    for name, value in values.items():
        found |= _recorded(getattr(c, name), value)
    cut = [key for key, text in found.items() if text and c.CUT_MARK in text]
    return found | {c.CUT: cut or None}


def as_spans(run):
    built = RunBuilder(name=run.name, kind="flow")
    built.spans[0]["attributes"] |= _attributes(INPUTS=run.inputs)
    for part in run.parts:
        ending = {"attributes": _attributes(OUTPUT=part.output), "error": part.failed and "broke"}
        first = len(built.spans)
        with built.task(part.task, **ending):
            with built.agent(part.agent, part.retry, **ending):
                for search in part.searches:
                    with built.span(search.kind, "search", attributes=_found(search)):
                        pass
                for call in part.models:
                    usage = (call.read, call.written) if call.metered else (None, None)
                    cost = call.cost if call.metered else None
                    ended = {c.FINISH_REASONS: ["length" if call.was_cut else "stop"]}
                    with built.step():
                        built.llm(
                            *usage,
                            call.model,
                            cost,
                            start=part.start,
                            end=part.start,
                            attributes=ended,
                        )
                for call in part.calls:
                    built.tool(
                        call.tool,
                        outcome=call.outcome,
                        delegation=call.tool == "delegate",
                        start=call.start,
                        end=call.end,
                        attributes=_attributes(TOOL_ARGUMENTS=call.args, TOOL_RESULT=call.result),
                    )
                built._now = part.end
            for span in built.spans[first : first + 2] if part.unended else ():
                span["attributes"][c.OUTPUT] = None
        for span in built.spans[first : first + 2] if part.unended else ():
            del span["endTimeUnixNano"]
    if run.killed:
        return built
    ending = _attributes(OUTPUT=run.output, FLOW_STATE=run.state)
    if run.lost:
        ending[c.RUN_SPANS] = len(built.spans) + 1
    return built.finish(error=run.failed and "broke", blind=run.blind or (), attributes=ending)
