"""Memory and knowledge, with real stores and an embedder that needs no model."""

import threading

import pytest
from crewai.flow.flow import Flow, start
from crewai.knowledge.knowledge import Knowledge
from crewai.knowledge.source.string_knowledge_source import StringKnowledgeSource
from crewai.knowledge.storage.knowledge_storage import KnowledgeStorage
from crewai.memory.unified_memory import Memory

from crewtrace import conventions as names
from crewtrace.tracing import spans
from tests.support.crews import DONE, agent, crew, task
from tests.support.model_server import by_turn, in_order, say
from tests.support.retrieval import FACT, analyst, embedder, informed_crew
from tests.support.span_tree import root


def embed(texts):
    return [[1.0, 0.5, 0.25, 0.125] for _ in texts]


@pytest.fixture
def memory(world, tmp_path):
    made = Memory(llm=world.llm(analyst), embedder=embed, storage=str(tmp_path / "memory"))
    yield made
    made.close()


def test_memory_searches_and_saves_hold_their_model_calls(world, traced, memory):
    crew(task(agent(world.llm(by_turn(DONE)))), memory=memory).kickoff()
    memory.drain_writes()

    run = root(traced)
    assert run.outline("flow", "method", "agent", "step", "memory", "llm") == [
        "agent Clerk",
        "  memory search",
        "  step 1",
        "    llm",
        "  memory extract",
        "    llm",
        "  memory save",
        "    llm",
    ]
    assert run.all("memory")[-1].json(names.INPUTS) == {"contents": [FACT]}
    assert len(run.all("llm")) == len(world.server.ledger)


def test_a_save_that_outlives_its_run_stays_in_it(world, traced, memory):
    class Notes(Flow):
        @start()
        def note(self):
            memory._submit_save(run_is_over.wait, 30)
            memory.remember_many([FACT])

    run_is_over = threading.Event()
    Notes().kickoff()
    run_is_over.set()
    memory.drain_writes()

    assert root(traced).outline("method", "memory", "llm") == [
        "method note",
        "  memory save",
        "    llm",
    ]
    billed = sum(line.prompt_tokens for line in world.server.ledger)
    assert traced.sql("select status, input_tokens from runs") == [
        {"status": "ok", "input_tokens": billed}
    ]


def test_a_search_records_what_it_found(traced, memory):
    class Recalls(Flow):
        @start()
        def recall_it(self):
            memory.recall("refunds", depth="shallow")

    memory.remember(FACT, scope="/", categories=["policy"], importance=0.5)
    Recalls().kickoff()

    search = root(traced).one("memory")
    assert search.json(names.INPUTS) == {"query": "refunds"}
    assert [found["content"] for found in search.json(names.OUTPUT)] == [FACT]


def test_a_knowledge_search_and_the_call_that_writes_its_query_are_no_steps(world, traced):
    class Shelf(KnowledgeStorage):
        def search(self, query, *_, **__):
            return [{"id": "1", "content": FACT, "metadata": {}, "score": 0.9}]

    shelf = Knowledge(collection_name="policies", sources=[], storage=Shelf())
    clerk = agent(world.llm(in_order(say("refund policy"), DONE)), knowledge=shelf)
    crew(task(clerk)).kickoff()

    run = root(traced)
    assert run.outline("knowledge", "step", "llm") == [
        "knowledge write query",
        "  llm",
        "knowledge search",
        "step 1",
        "  llm",
    ]
    search = run.all("knowledge")[1]
    assert search.json(names.INPUTS) == {"query": ["refund policy"]}
    assert search.json(names.OUTPUT) == [{"content": FACT, "score": 0.9}]


def test_a_crew_with_knowledge_and_memory_has_its_whole_bill(world, traced, tmp_path):
    with embedder() as (settings, bills):
        informed, memory = informed_crew(world, settings, tmp_path)
        informed.kickoff()
        memory.drain_writes()

    calls = traced.sql(
        "select e.run_id is not null as in_run, above.kind, above.subject, tokens, cost_usd "
        "from embedding_calls e join spans s using (span_id) "
        "join spans above on above.span_id = s.parent_span_id order by e.start_time"
    )
    assert [call["tokens"] for call in calls] == bills
    assert {tuple(call.values())[:3] for call in calls} >= {
        (False, "knowledge", "save"),  # as the crew was built
        *((True, "knowledge", "search"), (True, "memory", "search"), (True, "memory", "save")),
    }
    in_run = sum(call["tokens"] for call in calls if call["in_run"])
    [run] = traced.sql("select * from runs")
    [models] = traced.sql("select sum(cost_usd) as cost from llm_calls")
    assert run["input_tokens"] == sum(line.prompt_tokens for line in world.server.ledger)
    assert run["cost_usd"] == pytest.approx(models["cost"] + in_run * 0.02e-6)
    assert run["cost_complete"] and run["llm_calls"] == len(world.server.ledger)
    [built] = traced.sql("select sum(cost_usd) as cost from embedding_calls where run_id is null")
    assert built["cost"] == pytest.approx((sum(bills) - in_run) * 0.02e-6)


def test_the_knowledge_of_a_crew_that_is_built_inside_a_run_is_in_that_runs_cost(world, traced):
    with embedder() as (settings, bills), spans.start("flow", "desk").entered():
        source = StringKnowledgeSource(content=FACT)
        crew(task(world.clerk()), knowledge_sources=[source], embedder=settings)
    assert bills and traced.sql("select cost_usd, cost_complete from runs") == [
        {"cost_usd": pytest.approx(sum(bills) * 0.02e-6), "cost_complete": True}
    ]
