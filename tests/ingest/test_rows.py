import json

import pytest

from crewtrace import conventions as names
from crewtrace.ingest import otlp_json
from crewtrace.ingest.content import Definitions
from crewtrace.ingest.rows import trace_rows
from tests.store.building import agent, chat, hex_id, ours, request, root, span, tool, usage


def rows(*spans, resource=None, definitions=None):
    decoded = otlp_json.decode(request(*spans, resource=resource))
    span_rows, runs = trace_rows(decoded, definitions or Definitions())
    return {row.name: row for row in span_rows}, runs


def run_of(*spans, **options):
    (run,) = rows(*spans, **options)[1]
    return run


@pytest.mark.parametrize(
    ("spans", "calls", "tokens"),
    [
        pytest.param(
            [agent("a", tokens=(30, 3)), chat("1", "a", (10, 1)), chat("2", "a", (20, 2))],
            2,
            (30, 3),
            id="a parent repeats its children's total",
        ),
        pytest.param([agent("a", tokens=(30, 3))], 0, (30, 3), id="usage only on the agent"),
        pytest.param(
            [agent("a", tokens=(30, 3)), chat("1", "a"), agent("b", "a", (20, 2)), chat("2", "b")],
            2,
            (30, 3),
            id="agents within agents",
        ),
        pytest.param(
            [chat("1", None, (9, 1)), span("http", "1"), chat("2", "http", (9, 1)), chat("3", "2")],
            1,
            (9, 1),
            id="one call in three wrappers",
        ),
        pytest.param(
            [chat("w", None, (30, 3)), chat("1", "w", (10, 1)), chat("2", "w", (20, 2))],
            2,
            (30, 3),
            id="one wrapper around two calls",
        ),
        pytest.param(
            [chat("1", None, (10, 1)), tool("t", "1"), chat("2", "t", (20, 2))],
            2,
            (30, 3),
            id="a call under a tool is real",
        ),
        pytest.param(
            [root(), ours("llm", "1", "crew", usage((10, 1))), chat("2", "1", (8, 1))],
            1,
            (10, 1),
            id="an instrumentor under our call",
        ),
        pytest.param(
            [root(), chat("w", "crew", (8, 1)), ours("llm", "1", "w", usage((10, 1)))],
            1,
            (10, 1),
            id="an instrumentor around our call",
        ),
        pytest.param(
            [root(), ours("llm", "1", "crew"), chat("2", "1", (8, 1))],
            1,
            (8, 1),
            id="only the instrumentor saw the usage",
        ),
        pytest.param(
            [root(), ours("llm", "1", "crew", usage((1, 1))), ours("llm", "2", "1", usage((2, 2)))],
            2,
            (3, 3),
            id="our own calls are all real",
        ),
        pytest.param([chat("1", None, ("12", 3.0))], 1, (12, 3), id="strings and floats"),
    ],
)
def test_each_token_is_counted_once(spans, calls, tokens):
    by_name, (run,) = rows(*spans)
    assert (run.llm_calls, (run.input_tokens, run.output_tokens)) == (calls, tokens)
    assert sum(row.input_tokens or 0 for row in by_name.values()) == tokens[0]
    assert run.usage_complete


@pytest.mark.parametrize("tokens", [None, (-1, "many"), (2**62, True)])
def test_a_call_without_usable_counts_leaves_the_totals_incomplete(tokens):
    run = run_of(agent("a"), chat("1", "a", (10, 1)), chat("2", "a", tokens))
    assert (run.input_tokens, run.usage_complete, run.cost_complete) == (10, False, False)


def test_a_refused_call_costs_nothing_and_leaves_usage_complete():
    refused = ours("llm", "no", "crew", {names.REFUSED: True}, error="429")
    by_name, (run,) = rows(root(), refused, chat("yes", "crew", (1_000, 100)))
    assert (by_name["no"].status, by_name["no"].cost_usd) == ("error", 0)
    assert run.cost_usd == pytest.approx(0.0035)
    assert run.usage_complete and run.cost_complete


def test_a_run_whose_calls_were_all_refused_is_known_to_be_free():
    run = run_of(agent("a"), chat("1", "a", more={names.ERROR_TYPE: "RateLimitError"}))
    assert (run.input_tokens, run.cost_usd, run.usage_complete) == (0, 0, True)


def test_an_application_span_in_a_trace_of_its_own_makes_no_second_run():
    assert rows(span("job", None, {names.RUN_ID: hex_id("r", 32)}))[1] == []


def test_an_unknown_price_is_null_even_beside_a_refused_call():
    unknown = chat("1", "crew", (5, 5), {names.REQUEST_MODEL: "home-made"})
    run = run_of(root(), unknown, ours("llm", "no", "crew", {names.REFUSED: True}, error="429"))
    assert (run.cost_usd, run.cost_complete) == (None, False)


def test_a_cost_on_the_span_comes_before_the_list_price():
    assert run_of(chat("1", None, (5, 5), {names.COST_USD: 2.5})).cost_usd == 2.5


@pytest.mark.parametrize(
    ("spans", "status"),
    [
        ([root(more={names.RUN_SPANS: 2}), ours("task", "t", "crew")], "ok"),
        ([root(error="boom")], "error"),
        ([root(ended=False), ours("task", "t", "crew")], "incomplete"),
        ([ours("task", "t", "crew")], "incomplete"),
        ([root(more={names.RUN_SPANS: 2})], "incomplete"),
        ([root(more={names.RUN_SPANS: 2}), ours("tool", "t", "crew", ended=False)], "incomplete"),
        ([agent("a", "absent"), span("http", "a", error="404")], "ok"),
        ([chat("1", "absent"), tool("t", "absent")], "incomplete"),
        ([span("request"), agent("a", "request", error="boom")], "error"),
        ([span("request"), agent("a", "request", error="boom"), agent("b", "request", at=2)], "ok"),
        ([agent("a", "b"), agent("b", "a")], "ok"),
    ],
)
def test_a_runs_status_follows_its_top_span_and_what_is_missing(spans, status):
    assert run_of(*spans).status == status


def test_a_trace_with_no_agent_model_or_tool_is_no_run():
    by_name, runs = rows(span("GET /"), span("SELECT", "GET /"))
    assert runs == []
    assert [row.run_id for row in by_name.values()] == [None, None]


def test_one_trace_holds_several_of_our_runs():
    by_name, runs = rows(
        agent("wrapper"),
        root("one", "wrapper", run="1"),
        span("query", "one"),
        root("two", "wrapper", run="2", at=1),
    )
    assert [(run.run_id, run.spans) for run in runs] == [(hex_id(1, 32), 2), (hex_id(2, 32), 1)]
    assert (by_name["one"].parent_span_id, by_name["one"].agent) == (None, None)
    assert by_name["one"].outer_span_id == hex_id("wrapper")


def test_a_span_knows_what_encloses_it():
    by_name, (run,) = rows(
        root(),
        ours("task", "quote", "crew"),
        ours("agent", "clerk", "quote"),
        ours("step", "s", "clerk", {names.STEP_NUMBER: 3}),
        ours("tool", "lookup", "s", ended=False),
    )
    call = by_name["lookup"]
    assert (call.agent, call.task, call.step, run.steps) == ("clerk", "quote", 3, 1)
    assert json.loads(call.lineage) == [["crew", "crew"], ["task", "quote"], ["agent", "clerk"]]
    assert (call.status, call.outcome, call.executions) == ("incomplete", None, None)


def test_a_chain_of_thousands_of_agents_is_stored():
    assert run_of(*(agent(f"a{n}", n and f"a{n - 1}") for n in range(2000))).spans == 2000


def test_what_may_have_gone_unrecorded_is_flagged():
    blind = run_of(root(more={names.RUN_BLIND: ["llm"]}))
    assert (blind.llm_complete, blind.usage_complete, blind.tools_complete) == (False, False, True)
    no_tools = run_of(agent("a"), chat("1", "a", more={names.FINISH_REASONS: ["tool_calls"]}))
    assert (no_tools.tools_complete, no_tools.llm_complete, no_tools.steps) == (False, True, None)


def test_equal_arguments_have_equal_digests():
    by_name, _ = rows(
        tool("a", None, '{"x": 1, "y": ["é"]}'),
        tool("b", None, '{"y":["\\u00e9"],"x":1.0}'),
        tool("c", None, {"y": ["é"], "x": 1}),
        tool("d", None, '{"x": true, "y": ["é"]}'),
    )
    a, b, c, d = (by_name[name].arguments_digest for name in "abcd")
    assert a == b == c != d


@pytest.mark.parametrize("text", ["Paris", '{"x": NaN}', "", "[" * 5000, '"\\ud800"'])
def test_arguments_that_are_not_json_become_a_json_string(text):
    assert json.loads(rows(tool("t", None, text))[0]["t"].arguments) == text


def test_arguments_that_are_absent_cut_or_withheld_have_no_digest():
    by_name, _ = rows(
        tool("absent", None),
        tool("cut", None, '{"x": "a"}', {names.CUT: [names.TOOL_ARGUMENTS]}),
        tool("withheld", None, "__REDACTED__"),
    )
    found = {name: (row.arguments_digest, row.arguments_cut) for name, row in by_name.items()}
    assert found == {"absent": (None, False), "cut": (None, True), "withheld": (None, True)}


def test_imported_tool_calls_get_an_outcome_and_delegation_is_marked():
    by_name, (run,) = rows(
        agent("a"),
        tool("Delegate work to coworker", "a"),
        tool("fails", "a", error="boom"),
        tool("again", "fails", more={names.TOOL_NAME: "fails"}),
        tool("execute_tool (merged)", "a"),
    )
    assert run.tool_calls == 2
    assert by_name["Delegate work to coworker"].delegation
    failed = by_name["fails"]
    assert (failed.outcome, failed.executions, failed.error) == ("error", 1, "boom")


def test_an_imported_run_has_its_answer_and_labels():
    said = json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": "Yes."}]}])
    run = run_of(
        span("POST /ask"),
        agent("a", "POST /ask", more={names.OUTPUT_MESSAGES: said, names.CASE: 7}),
        resource={names.EXPERIMENT: "v2"},
    )
    assert (run.name, run.output, run.case_id, run.experiment) == ("a", "Yes.", "7", "v2")


def test_a_run_lists_each_distinct_definition_once():
    definitions = Definitions()
    crews = [ours("crew", name, "f", {names.DEFINITION: '{"c":1}'}) for name in "ab"]
    flow = root("f", more={names.DEFINITION: '{"f":1}'}, kind="flow")
    run = run_of(flow, *crews, definitions=definitions)
    assert json.loads(definitions.by_digest[run.definition_digest]) == [{"f": 1}, {"c": 1}]


@pytest.mark.parametrize("kind", ["llm", "tool"])
def test_a_call_of_ours_outside_any_kickoff_is_stored_but_is_no_run(kind):
    bare = span("bare", "request", {names.KIND: kind})
    by_name, runs = rows(span("request"), bare)
    assert (runs, by_name["bare"].kind, by_name["bare"].run_id) == ([], kind, None)
    assert run_of(span("request"), bare, root(parent="request")).spans == 1


def test_an_instrumentors_span_around_our_tool_call_is_the_same_call():
    wrapper = tool("wrapper", "crew", more={names.TOOL_NAME: "lookup"})
    assert run_of(root(), wrapper, ours("tool", "lookup", "wrapper")).tool_calls == 1
    assert run_of(root(), wrapper, ours("tool", "another", "wrapper")).tool_calls == 2


@pytest.mark.parametrize(("answered", "cost"), [("too-new", 2.5), ("gpt-4o-mini", 0.15)])
def test_the_model_asked_for_is_priced_only_when_the_one_that_answered_is_not(answered, cost):
    call = chat("1", None, (1_000, 0), {names.RESPONSE_MODEL: answered})
    assert run_of(call).cost_usd == pytest.approx(cost / 1_000)


def test_a_users_price_for_the_model_asked_for_beats_the_list(tmp_path, monkeypatch):
    (tmp_path / "prices.yaml").write_text("prices: {gpt-4o: {input: 7, output: 0}}")
    monkeypatch.setenv("CREWTRACE_PRICES", str(tmp_path / "prices.yaml"))
    call = chat("1", None, (1_000_000, 0), {names.RESPONSE_MODEL: "gpt-4o-2024-08-06"})
    assert run_of(call).cost_usd == 7
