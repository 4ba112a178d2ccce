"""Which recorded answers are reused, with real crews and a model over HTTP."""

import uuid

import pytest
from crewai.events import crewai_event_bus

import crewtrace
from crewtrace.testing import recording
from crewtrace.testing.cassettes.reuser import reusing
from tests.support.crews import DONE, LOOKUP, agent, crew, task
from tests.support.model_server import by_turn, call, fail, in_order, say
from tests.support.retrieval import embedder, informed_crew
from tests.support.scenarios import SCENARIOS

TOKENS = """
select list_sort(list(input_tokens + output_tokens)) as tokens from runs group by experiment
"""
MARKED = """
select distinct input_tokens + output_tokens as total,
    (attributes ->> '$."crewtrace.recorded_run.tokens"')::bigint as recorded
from spans join runs using (run_id) where attributes ->> '$."crewtrace.reused"' = 'true'
"""


@pytest.fixture
def twice(world, tmp_path):
    """Records a program, then runs it with reuse. Gives the requests of the second time."""

    def twice(program):
        for experiment, block in (("live", recording), ("again", reusing)):
            earlier = len(world.server.ledger)
            with crewtrace.label(experiment=experiment), block(tmp_path / "case.yaml"):
                program()
            crewai_event_bus.flush()
        return world.server.ledger[earlier:]

    return twice


@pytest.mark.parametrize(
    "name",
    [
        "react_text",
        "hierarchical",
        "concurrent_async",
        "streaming",
        "converter_retry",
        "nested_crew",
    ],
)
def test_an_unchanged_crew_pays_nothing_and_has_the_same_tokens(name, world, traced, twice):
    program, executed = SCENARIOS[name][0], []

    def perform():
        program(world)
        executed.append(len(world.executed))

    assert twice(perform) == []
    assert executed[1] == 2 * executed[0]
    live, again = (row["tokens"] for row in traced.sql(TOKENS))
    assert live == again
    assert {row["total"] == row["recorded"] for row in traced.sql(MARKED)} == {True}


def test_a_tool_runs_and_its_own_model_calls_are_reused(world, traced, twice):
    inner = world.llm(by_turn(say("30 days")))
    llm, tool = world.llm(by_turn(LOOKUP, DONE)), world.tool(body=lambda: inner.call("How long?"))
    assert twice(lambda: crew(task(agent(llm, tool))).kickoff()) == []
    assert len(world.executed) == 2
    [marked] = traced.sql(MARKED)
    billed = sum(each.prompt_tokens + each.completion_tokens for each in world.server.ledger)
    assert marked == {"total": billed, "recorded": billed}


def test_a_new_tool_result_goes_to_the_model_with_distinct_call_ids(world, twice):
    results, requests = iter(["a", "b", "a", "changed"]), []
    turns = by_turn(LOOKUP, call("policy_lookup", query="returns"), DONE)
    llm = world.llm(lambda request: requests.append(request) or turns(request))
    tool = world.tool(body=lambda: next(results))
    assert len(twice(lambda: crew(task(agent(llm, tool)), cache=False).kickoff())) == 1
    answered = {
        m["tool_call_id"]: m["content"] for m in requests[-1]["messages"] if m["role"] == "tool"
    }
    assert list(answered.values()) == ["a", "changed"]


def test_memory_is_real_and_its_model_calls_and_knowledges_embeddings_are_reused(
    world, traced, twice, tmp_path
):
    folders, remembered = iter(["first", "second"]), []

    def perform():
        informed, memory = informed_crew(world, settings, tmp_path / next(folders))
        informed.kickoff()
        remembered.append(len(memory.list_records()))

    with embedder() as (settings, _):
        assert twice(perform) == []
    assert remembered == [1, 1]
    assert traced.sql("select * from embedding_calls where replayed")


def test_an_answer_is_used_once(world, twice):
    llm, times, said = world.llm(in_order(*map(say, "abc"))), iter([2, 3]), []
    assert len(twice(lambda: said.extend(llm.call("Pick") for _ in range(next(times))))) == 1
    assert said == [*"ab", *"abc"]


def test_an_outage_is_not_reused(world, twice):
    llm, said = world.llm(in_order(fail(500), say("Back")), max_retries=0), []

    def ask():
        try:
            said.append(llm.call("Hello"))
        except Exception:
            said.append("down")

    twice(ask)
    assert said == ["down", "Back"]


def test_a_call_that_runs_a_tool_itself_is_not_reused(world, twice):
    llm, tool = world.llm(by_turn(LOOKUP)), {"name": "policy_lookup", "description": "Look."}
    functions = {"policy_lookup": lambda query: world.execute(query)}
    tools = [{"type": "function", "function": tool}]
    twice(lambda: llm.call("Look", tools, available_functions=functions))
    assert world.executed == ["refunds", "refunds"]


@pytest.mark.parametrize(
    "make", [lambda: str(uuid.uuid4()), lambda: f"sk-proj-{uuid.uuid4().hex}Ab"], ids=["id", "key"]
)
def test_live_code_never_gets_an_old_id_or_a_redacted_secret(world, twice, make):
    llm = world.llm(lambda request: say(request["messages"][-1]["content"]))

    def echo():
        assert llm.call(text := f"Use {make()}") == text

    assert len(twice(echo)) == 1
