import json
import random
from dataclasses import replace

import pytest

from crewtrace import conventions as names
from crewtrace.ingest.content import Definitions
from crewtrace.ingest.content_filter import without_content
from crewtrace.ingest.rows import trace_rows
from tests.ingest import told as tell
from tests.ingest.told import (
    CLERK,
    DIALECTS,
    LOOKUP,
    chat,
    event,
    failed,
    inference,
    inference_call,
    rows_of,
    spans_of,
    told,
    usage,
)

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
COST = (300 * 2.5 + 30 * 10) / 10**6


def of_kind(kind, rows):
    return [row for row in rows if row.kind == kind]


def withheld(spans, keep_tools=False):
    rows = {row.span_id: row for row in rows_of(spans)[0]}
    return [without_content(one, rows[one.span_id], keep_tools=keep_tools)[0] for one in spans]


@each_dialect
def test_every_dialect_tells_the_same_story(dialect):
    rows, run = rows_of(spans_of(dialect()))
    calls = [(row.model, row.input_tokens, row.output_tokens) for row in of_kind("llm", rows)]
    assert calls == [("gpt-4o", 100, 10), ("gpt-4o", 200, 20)]
    (tool,) = of_kind("tool", rows)
    assert (tool.subject, json.loads(tool.arguments)) == ("lookup", {"query": "refunds"})
    assert (tool.output, tool.outcome, tool.executions) == ("30 days", "ok", 1)
    assert (run.status, run.output, run.input_tokens, run.output_tokens) == (
        "ok",
        "approved",
        300,
        30,
    )
    assert run.name == ("support" if of_kind("crew", rows) else "Clerk")
    assert run.cost_usd == pytest.approx(COST)
    assert run.usage_complete and run.tools_complete and run.llm_complete
    if dialect is not tell.langsmith:  # whose agents are chains like any other
        assert [row.subject for row in of_kind("agent", rows)] == [tool.agent] == ["Clerk"]


@pytest.mark.parametrize("dialect", [one for one in DIALECTS if one is not tell.adk])
@pytest.mark.parametrize("change", [list, withheld])
def test_a_tool_that_was_asked_for_and_has_no_span_is_unknown_not_absent(dialect, change):
    spans = spans_of(dialect())
    (tool,) = of_kind("tool", rows_of(spans)[0])
    rest = [one for one in spans if tool.span_id not in (one.span_id, one.parent_id)]
    run = rows_of(change(rest))[1]
    assert (run.tool_calls, run.tools_complete) == (0, False)


@pytest.mark.parametrize(
    "dialect", [tell.openinference, tell.native, tell.mlflow, tell.langfuse, tell.monocle]
)
@pytest.mark.parametrize("change", [list, withheld])
@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        ("Error executing tool: down", "error"),
        ("Tool execution blocked by hook. Tool: x", "blocked"),
    ],
)
def test_crewais_answer_for_a_tool_that_did_not_work_is_no_success(
    dialect, change, result, outcome
):
    (tool,) = of_kind("tool", rows_of(change(spans_of(dialect(result))))[0])
    assert (tool.outcome, tool.executions) == (outcome, int(outcome == "error"))


@each_dialect
def test_without_content_the_counts_stay_and_the_content_is_unknown(dialect):
    spans = withheld(spans_of(dialect()))
    assert not any(word in str(spans) for word in ("refunds", "30 days", "approved"))
    rows, run = rows_of(spans)
    assert (run.llm_calls, run.input_tokens, run.output_tokens) == (2, 300, 30)
    (tool,) = of_kind("tool", rows)
    assert (tool.subject, tool.arguments_digest, tool.arguments_cut) == ("lookup", None, True)
    assert run.output is None or run.output_cut


@pytest.mark.parametrize(
    ("sent", "arguments"),
    [
        ('{"args": [], "kwargs": {"q": 1}}', {"q": 1}),
        ('{"args": ["{\\"q\\": 1}"], "kwargs": {}}', {"q": 1}),
        ('{"args": [1, 2], "kwargs": {"q": 1}}', {"args": [1, 2], "q": 1}),
        ('{"args": ["-l"], "program": "ls"}', {"args": ["-l"], "program": "ls"}),
        ('"{\\"q\\": 1}"', {"q": 1}),
        ("{'q': True, 'r': None}", {"q": True, "r": None}),
        ("Paris", "Paris"),
    ],
)
def test_arguments_are_as_the_tool_got_them(sent, arguments):
    (row,), _ = rows_of(spans_of(told("t", inference("TOOL", input__value=sent))))
    assert (json.loads(row.arguments), row.arguments_cut) == (arguments, False)


def test_arguments_that_the_sender_cut_are_marked():
    (row,), _ = rows_of(spans_of(told("t", inference("TOOL", input__value='{"q": "ref'))))
    assert row.arguments_cut


@pytest.mark.parametrize(
    ("attributes", "counts"),
    [
        ({"llm.token_count.prompt": "12", "llm.token_count.completion": 3.0}, (12, 3, None)),
        (chat(12, 3, "stop") | {"gen_ai.usage.cache_read_input_tokens": 8}, (12, 3, 8)),
        (chat(2, 3, "stop") | {"gen_ai.usage.cache_read.input_tokens": 90}, (92, 3, 90)),
    ],
    ids=["a span that lost its kind", "an older spelling", "a count that leaves the cache out"],
)
def test_usage_in_other_spellings(attributes, counts):
    (row,), _ = rows_of(spans_of(told("call", attributes)))
    assert (row.kind, (row.input_tokens, row.output_tokens, row.cached_tokens)) == ("llm", counts)


@pytest.mark.parametrize(
    "attributes",
    [
        inference("EMBEDDING", llm__token_count__prompt=5),
        {"llm.token_count.prompt": 5},
        {"mlflow.spanType": '"EMBEDDING"'},
        tell.operation("embeddings", request__model="text-embedding-3-small") | usage(5, 0),
    ],
)
def test_an_embedding_is_no_model_call(attributes):
    run = rows_of(spans_of(told("a", CLERK, told("embed", attributes))))[1]
    assert (run.llm_calls, run.input_tokens) == (0, None)


@pytest.mark.parametrize(
    ("fields", "is_free"),
    [
        (failed("BadRequestError: Error code: 400 - too long"), True),
        (
            failed() | {"events": [event("exception", **{"exception.message": "Error code: 429"})]},
            True,
        ),
        (failed("Error code: 500"), False),
        (failed("timed out"), False),
    ],
)
def test_only_a_refused_call_is_known_to_be_free(fields, is_free):
    tree = told("a", CLERK, inference_call(5, 1, "stop"), told("call", inference("LLM"), **fields))
    assert rows_of(spans_of(tree))[1].usage_complete == is_free


def test_traceloops_agents_report_all_their_tokens_so_far_and_no_tools():
    def turn(*tokens):
        about = {"crewai.agent.id": "1", "crewai.agent.role": "Clerk", "crewai.agent.tools": "[1]"}
        return told("Clerk.agent", {"traceloop.span.kind": "agent"} | about | usage(*tokens))

    crew = {"crewai.crew.agents": "[]", "crewai.crew.name": "support"}
    run = rows_of(spans_of(told("crewai.workflow", crew, turn(100, 10), turn(300, 30))))[1]
    assert (run.name, run.input_tokens, run.output_tokens) == ("support", 300, 30)
    assert (run.llm_complete, run.tools_complete) == (False, False)


@pytest.mark.parametrize(
    ("given", "coworker"), [('{"coworker": "Clerk"}', "Clerk"), ("__REDACTED__", None)]
)
def test_a_coworkers_calls_are_not_the_managers(given, coworker):
    asked = inference("TOOL", tool__name="Delegate work to coworker", input__value=given)
    work = told("loop", {}, inference_call(5, 1, "tool_calls"), told("lookup", LOOKUP))
    tree = told(
        "Manager", inference("AGENT"), told("ask", asked, work), inference_call(9, 1, "stop")
    )
    agents = [row.agent for row in rows_of(spans_of(tree))[0] if row.kind in ("llm", "tool")]
    assert agents == ["Manager", coworker, coworker, "Manager"]


@pytest.mark.parametrize(
    ("first", "last", "status"), [({}, failed(), "error"), (failed(), {}, "ok")]
)
def test_a_run_of_openais_agents_sdk_ends_as_its_last_agent_did(first, last, status):
    agents = told("a", inference("AGENT"), **first), told("b", inference("AGENT"), **last)
    scope = "openinference.instrumentation.openai_agents"
    tree = told("Agent workflow", inference("AGENT"), *agents, scope=scope)
    assert rows_of(spans_of(tree))[1].status == status


def test_a_crewai_instrumentor_beside_crewtrace_adds_no_second_agent():
    def ours(kind, name, *children, **more):
        own = {names.KIND: kind, names.SUBJECT: name, names.RUN_ID: "1" * 32}
        return told(name, own | more, *children)

    helper = told("Helper", inference("AGENT"), inference_call(5, 1, "stop"))
    task = ours("task", "decide", ours("agent", "Clerk", ours("tool", "ask", helper)))
    twice = told(
        "decide.task", {"traceloop.span.kind": "task"}, told("Clerk", inference("AGENT"), task)
    )
    rows, _ = rows_of(spans_of(ours("crew", "support", twice, **{names.RUN_ROOT: True})))
    assert [name for _, name in json.loads(rows[-1].lineage)] == [
        "support",
        "decide",
        "Clerk",
        "Helper",
    ]


def side_by_side(*calls):
    """Calls that were all under way at once, and know nothing of each other."""
    top, *spans = spans_of(told("a", CLERK, *calls))
    times = {"start_ns": top.start_ns + 1, "end_ns": top.end_ns - 1}
    return [top, *(replace(one, **times) for one in spans)]


def reply(scope, tokens=5, id=None):
    return told(
        "chat", chat(tokens, 1, "stop") | ({names.RESPONSE_ID: id} if id else {}), scope=scope
    )


@pytest.mark.parametrize(
    ("calls", "real"),
    [
        ([reply("a", id="1"), reply("b", 4, id="1")], 1),
        ([reply("a"), reply("b"), reply("c", id="1")], 1),
        ([reply("a"), reply("a"), reply("b"), reply("b")], 2),
        ([reply("a"), reply("b"), reply("b")], 2),
        ([reply("a", id="1"), reply("b", id="2")], 2),
        ([reply("a"), reply("b", 6)], 2),
    ],
)
def test_two_instrumentations_side_by_side_describe_one_call(calls, real):
    assert rows_of(side_by_side(*calls))[1].llm_calls == real


def test_calls_that_only_look_alike_are_all_counted():
    in_turn = told("a", CLERK, reply("a"), reply("b"))
    in_a_tool = told("chat", chat(5, 1, "stop"), told("lookup", LOOKUP, reply("b")), scope="a")
    top, *calls = side_by_side(reply("a"), reply("a"))
    workers = [
        replace(one, origin=json.dumps({"resource": {"pid": n}})) for n, one in enumerate(calls)
    ]
    for spans in (spans_of(in_turn), spans_of(in_a_tool), [top, *workers]):
        assert rows_of(spans)[1].input_tokens == 10


ODD = [None, True, -1, 2**62, 1.5, "", "x", "[]", "{}", "null", '{"kwargs": 1}', '[{"parts": 1}]']
ODD += [
    [],
    [[]],
    {"a": {}},
    '{"messages": [1]}',
    '{"type": [], "content": 1}',
    "{'a': {1}}",
    "[" * 999,
]


@each_dialect
def test_any_value_in_any_attribute_still_gives_rows(dialect):
    rng, spans = random.Random(1), spans_of(dialect())
    every_key = sorted({key for one in DIALECTS for it in spans_of(one()) for key in it.attributes})
    for _ in range(150):
        victim = rng.choice(spans)
        keys = rng.choice(list(victim.attributes)), rng.choice(every_key)
        odd = replace(victim, attributes=victim.attributes | {key: rng.choice(ODD) for key in keys})
        rows, _ = trace_rows([odd if one is victim else one for one in spans], Definitions())
        assert len(rows) == len(spans)
        assert {type(row.subject) for row in rows} <= {str, type(None)}


def claude_code(step, *inside, **attributes):
    return told(f"claude_code.{step}", {"span.type": step} | attributes, *inside)


def test_claude_code_has_its_cache_beside_its_input_and_a_tools_outcome_in_its_steps():
    def tool(name, decision, *execution, **more):
        asked = claude_code("tool.blocked_on_user", decision=decision)
        return claude_code("tool", asked, *execution, tool_name=name, **more)

    counts = {"input_tokens": 900, "output_tokens": 40, "cache_read_tokens": 80}
    call = claude_code("llm_request", model="claude-haiku-4-5", cache_creation_tokens=20, **counts)
    ran, broke = (claude_code("tool.execution", success=each) for each in (True, False))
    steps = (
        tool("Bash", "accept", broke, full_command="ls"),
        tool("Edit", "reject", broke),
        tool("Grep", "accept", ran, tool_input='[TOOL INPUT: Grep]\n{"pattern":"x"}'),
        tool("Task", "accept", claude_code("tool.execution", call, success=True)),
    )
    rows, run = rows_of(spans_of(claude_code("interaction", call, *steps, user_prompt="Tidy up")))
    assert (run.input_tokens, run.cached_tokens, run.output_tokens) == (2000, 160, 80)
    assert (run.llm_calls, run.status, run.inputs) == (2, "ok", '"Tidy up"')
    assert run.cost_usd == pytest.approx(2 * (900 + 80 * 0.1 + 20 * 1.25 + 40 * 5) / 1e6)
    assert [
        (r.subject, r.outcome, r.arguments, r.arguments_cut) for r in of_kind("tool", rows)
    ] == [
        ("Bash", "error", '{"command":"ls"}', True),
        ("Edit", "blocked", None, False),
        ("Grep", "ok", '{"pattern":"x"}', False),
        ("Task", "ok", None, False),
    ]


RAW_BILL = {"input_tokens": 900, "cache_read_input_tokens": 80}


@pytest.mark.parametrize(
    "stated",
    [
        {
            "ai.usage.inputTokens": 1000,
            "ai.usage.inputTokenDetails.cacheReadTokens": 80,
            "ai.usage.inputTokenDetails.cacheWriteTokens": 20,
        },
        {
            "ai.usage.promptTokens": 900,
            "ai.response.providerMetadata": json.dumps(
                {"anthropic": {"usage": RAW_BILL, "cacheCreationInputTokens": 20}}
            ),
        },
    ],
    ids=["version 6", "version 5"],
)
def test_the_vercel_ai_sdks_cache_writes_are_part_of_the_input(stated):
    call = {"ai.operationId": "ai.generateText.doGenerate", "ai.usage.outputTokens": 40}
    ((row,), _) = rows_of(spans_of(told("ai.generateText.doGenerate", call | stated)))
    assert (row.input_tokens, row.cached_tokens, row.cache_write_tokens) == (1000, 80, 20)
