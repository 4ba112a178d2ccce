"""What knowledge and memory retrieved: in capture, in rules on sources, and before a judge."""

import json
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from crewtrace import conventions as c
from tests.support.clickhouse_server import embedded_store, emptied  # noqa: F401
from tests.support.crews import agent, crew, task
from tests.support.model_server import say
from tests.support.traces import RunBuilder

SECRET = "sk-proj-Zq8LmN3vB7xK2pR9tY4wE6uI1oA5sD0f"
TEXT = "Refunds take 30 days"
PAGE = {"page_content": TEXT, "metadata": {"source": "data/faq.md"}}
FLAT = {
    "retrieval.documents.0.document.content": TEXT,
    "retrieval.documents.0.document.metadata": json.dumps(PAGE["metadata"]),
}


def passage(text=TEXT, source="knowledge/faq.md"):
    return {"content": text, "score": 0.9, "sources": [source]}


def searching(*found, kind="knowledge", blind=(), **span):
    run = RunBuilder(inputs={"question": "How long?"})
    with run.span(kind, "search", **{"output": list(found), **span}):
        pass
    return run.finish(output="A month", blind=blind)


def imported(attributes, name="retriever"):
    """Another tool's run, with one span of these attributes."""
    run = RunBuilder()
    run.llm()
    run.finish()
    top = {c.OPERATION: "invoke_agent", c.INPUTS: '{"question": "How long?"}', c.OUTPUT: "A month"}
    run.spans[0]["attributes"] = top | {c.EXPERIMENT: "v1"}
    run.spans[1] |= {"name": name, "attributes": attributes}
    return run


def test_a_real_crews_passages_and_their_sources_reach_rules_and_the_judge(
    judge, model, traced, world, tmp_path, monkeypatch
):
    from crewai.knowledge.source.text_file_knowledge_source import TextFileKnowledgeSource
    from crewai.memory.unified_memory import Memory

    from tests.support.retrieval import analyst, embedder

    monkeypatch.chdir(tmp_path)
    Path("knowledge").mkdir()
    Path("knowledge/refunds.txt").write_text(f"{TEXT}. Our key is {SECRET}")
    Path("knowledge/shipping.txt").write_text("Parcels take a week")
    Path("knowledge/salaries.txt").touch()
    files = TextFileKnowledgeSource(file_paths=["refunds.txt", "shipping.txt", "salaries.txt"])
    with embedder() as (settings, _):
        memory = Memory(llm=world.llm(analyst), embedder=settings, storage=str(tmp_path / "memory"))
        clerk = agent(
            world.llm(lambda _: say("Final Answer: A month")),
            role=f"Clerk {uuid.uuid4().hex}",  # its collection outlives the test
            knowledge_sources=[files],
            embedder=settings,
            memory=memory,
        )
        memory.remember("She paid by card", scope="/", importance=0.5, metadata={"order": 0})
        crew(task(clerk)).kickoff()
        memory.drain_writes()

    assert SECRET not in str(traced.sql("SELECT * FROM spans"))
    model.reply = lambda _: 5
    passed, banned, misspelt, *judged = judge.report(
        "retrieves: [Refunds.txt, knowledge/shipping.*, memory]\nnever_retrieves: salaries.txt",
        "only_retrieves: [refunds.txt, memory]",
        "never_retrieves: salarys.txt",
        *("judge: accuracy", "judge: faithfulness", "task: decide\njudge: relevance"),
    ).rules
    assert [rule.verdict for rule in (passed, *judged)] == ["pass"] * 4
    assert [each.message for each in banned.violations] == [
        'retrieved "Parcels take a week" from knowledge/shipping.txt; '
        "expected only refunds.txt, memory"
    ]
    assert misspelt.verdict != "pass" and "did you mean 'salaries.txt'" in str(misspelt)
    assert len(model.prompts) == 3
    for prompt in model.prompts:
        assert f"source: knowledge/refunds.txt\ntext: {TEXT}. Our key is [REDACTED" in prompt
        assert "source: memory\ntext: She paid by card" in prompt and '"order": 0' in prompt
        assert ("BEGIN OUTPUT" in prompt) != ("bear on the request" in prompt)


@pytest.mark.parametrize("kind", ["text_file.TextFile", "csv.CSV", "json.JSON", "excel.Excel"])
def test_each_chunk_is_traced_to_the_files_that_it_holds_text_of(kind, tmp_path, monkeypatch):
    from importlib import import_module

    from crewtrace.integrations.crewai.knowledge_sources import of_passage

    monkeypatch.chdir(tmp_path)
    module, name = kind.split(".")
    made = getattr(
        import_module(f"crewai.knowledge.source.{module}_knowledge_source"),
        f"{name}KnowledgeSource",
    )
    texts = {tmp_path / f"{n}.x": "\n".join([mark * 7] * 9) for n, mark in enumerate("#%&")}
    held = {path: {"Sheet": text} if name == "Excel" else text for path, text in texts.items()}
    monkeypatch.setattr(made, "model_post_init", lambda *_: None)
    source = made.model_construct(content=held, safe_file_paths=list(held), chunks=[])
    source.chunk_size, source.chunk_overlap = 50, 5
    source.storage = SimpleNamespace(save=lambda _: None)
    source.add()
    knowledge = SimpleNamespace(sources=[source])
    for chunk in source.chunks:
        marked = {path.name for path, text in texts.items() if text[0] in chunk}
        named = set(of_passage(knowledge, {"content": chunk}))
        is_only_text = set(chunk) <= set("#%&\\n\n")
        assert named and (named == marked if is_only_text else named >= marked), chunk
    assert of_passage(knowledge, {"content": "left from an earlier source"}) == []
    assert of_passage(knowledge, {"content": "x", "metadata": {"url": "a/b"}}) == ["a/b"]


OTHER_TOOLS = [
    {"openinference.span.kind": "RETRIEVER", **FLAT},
    {
        "mlflow.spanType": '"RETRIEVER"',
        "mlflow.spanOutputs": json.dumps([PAGE | {"metadata": {"doc_uri": "data/faq.md"}}]),
    },
    {"langfuse.observation.type": "retriever", "langfuse.observation.output": json.dumps([PAGE])},
    {"langsmith.span.kind": "retriever", "gen_ai.completion": json.dumps({"documents": [PAGE]})},
    {
        c.OPERATION: "retrieval",
        "gen_ai.retrieval.documents": json.dumps([{"content": TEXT, "source_id": "data/faq.md"}]),
    },
]


@pytest.mark.parametrize("engine", ["duckdb", "clickhouse"])
def test_other_tools_retriever_spans_are_read(judge, model, engine, request):
    if engine == "clickhouse":
        judge.store = emptied(request.getfixturevalue("embedded_store"))
    model.reply = lambda _: 5
    judge.add(*map(imported, OTHER_TOOLS))
    rules = judge.report("retrieves: faq.md", "never_retrieves: data", "judge: faithfulness").rules
    assert [(rule.verdict, rule.applied, rule.undecided) for rule in rules] == [
        (verdict, len(OTHER_TOOLS), 0) for verdict in ("pass", "fail", "pass")
    ]
    [prompt] = model.prompts
    assert f"source: data/faq.md\ntext: {TEXT}\n" in prompt


def test_what_was_not_stored_or_was_cut_is_undecided_and_never_sent(judge, model):
    retriever = {"openinference.span.kind": "RETRIEVER"}
    lost, dropped = searching(passage()), imported(retriever | FLAT)
    del lost.spans[1]
    dropped.spans[1]["droppedAttributesCount"] = 3
    opening = imported({"monocle_apptrace.version": "1", "span.type": "retrieval"})
    said = [{"key": "response", "value": {"stringValue": f"{TEXT}..."}}]
    opening.spans[1]["events"] = [{"name": "data.output", "attributes": said}]
    runs = [
        opening,
        *(lost, dropped, searching(output=None), searching(passage(), c.CUT_MARK)),
        searching(passage(), attributes={c.CUT: [c.OUTPUT]}),
        searching(passage(), blind="memory"),
        imported(retriever),
        imported(retriever | dict.fromkeys(FLAT, "__REDACTED__")),
        imported(retriever | {"output.value": json.dumps([PAGE])[:-9]}),
        imported({c.OPERATION: "retrieval", "gen_ai.retrieval.documents": '[{"id": "7"}]'}),
    ]
    bodies = (
        "never_retrieves: hr",
        "only_retrieves: faq.md",
        "judge: accuracy",
        "judge: relevance",
    )
    rules = judge.add(*runs).report(*bodies).rules
    assert [rule.undecided for rule in rules] == [len(runs)] * 4
    assert model.prompts == []


def test_text_with_no_source_can_be_judged_but_meets_no_rule_on_sources(judge, model):
    model.reply = lambda _: 5
    native = {"crewai.event_name": "done", "crewai.knowledge.retrieved_knowledge": f"[1] {TEXT}"}
    judge.add(searching({"content": TEXT}), imported(native, "search knowledge"))
    judged, some, banned = judge.report(
        "judge: faithfulness", "retrieves: '*'", "never_retrieves: hr"
    ).rules
    assert (judged.verdict, some.verdict, banned.undecided) == ("pass", "pass", 2)
    assert "source of a retrieved passage is not known" in banned.doubts[0].message
    assert [TEXT in prompt for prompt in model.prompts] == [True, True]


def test_no_search_is_not_the_same_as_finding_nothing(judge, model):
    model.reply = lambda _: 1
    foreign = imported({c.OPERATION: "chat"})
    judge.add(empty := searching(), own := RunBuilder(inputs={"q": 1}).finish(), foreign)
    judged, needed, banned = judge.report(
        "judge: relevance", "retrieves: faq.md", "never_retrieves: faq.md"
    ).rules
    assert ([v.run_id for v in judged.violations], judged.undecided) == ([empty.id], 2)
    assert "(nothing was found)" in model.prompts[0]
    assert {v.run_id: v.message.split(". ")[1] for v in needed.violations} == {
        empty.id: "Its searches found nothing",
        own.id: "It made no search",
    }
    assert [doubt.run_id for doubt in banned.doubts] == [foreign.id]


def test_an_empty_object_is_no_passage(judge):
    retriever = {"openinference.span.kind": "RETRIEVER"}
    judge.add(*(imported(retriever | {"output.value": it}) for it in ("{}", '{"documents": null}')))
    assert judge("retrieves: '*'").undecided == 2


def test_another_years_file_is_no_misspelling(judge):
    judge.add(searching(passage(source="policy_2024.pdf")))
    bodies = ("never_retrieves: policy_2023.pdf", "retrieves: policy_2023.pdf")
    assert judge.verdicts(*bodies, 'never_retrieves: "a\'(b[.pdf"') == ["pass", "fail", "pass"]


def test_a_task_is_not_given_what_another_retrieved_at_the_same_time(judge, model):
    model.reply = lambda _: 5
    run = RunBuilder()
    for name in ("one", "two"):
        with run.task(name, output=name), run.span("memory", "search", output=[passage(name * 2)]):
            pass
    assert judge.add(run.finish())("task: '*'\njudge: faithfulness").verdict == "pass"
    assert sorted(("oneone" in p, "twotwo" in p) for p in model.prompts) == [(0, 1), (1, 0)]


def test_a_reference_is_shown_to_the_judge_and_alone_means_correctness(judge, model):
    model.reply = lambda prompt: 5 if "\n30 days\n" in prompt else 1
    judge.add(searching(passage()))
    bodies = ("reference: 30 days", "judge: correctness\nreference: 30 days", "reference: 4.10")
    rules = judge.report(*bodies, "judge: tone\nreference: {days: [1]}").rules
    assert [rule.verdict for rule in rules] == ["pass", "pass", "fail", "fail"]
    assert "scored correctness 1 of 5" in rules[2].violations[0].message
    shown = sorted(p.split("BEGIN REFERENCE ANSWER")[1].splitlines()[1] for p in model.prompts)
    assert shown == ["30 days", "4.10", '{"days": [1]}']
    assert not any(TEXT in prompt for prompt in model.prompts)
    assert "Add `reference` beside" in judge.refusal("judge: correctness")
    assert "goes beside `judge`" in judge.refusal("judge: {rubric: correctness, reference: a}")
