"""A tool result that a model is shown, and that no span accounts for, marks the run."""

import json

import openai
import pytest
from crewai.flow.flow import Flow, start
from crewai.llms.base_llm import BaseLLM

from crewtrace.integrations.llm_clients import messages
from crewtrace.integrations.missed_calls import MissedCallDetector
from crewtrace.testing import ScriptedLLM, ToolCall
from crewtrace.tracing import spans
from tests.support.crews import DONE, LOOKUP, TEXT_ONLY_MODEL, agent, crew, task
from tests.support.model_server import by_turn, call, say, together
from tests.support.tool_calls import both_protocols, run

QUESTION = {"role": "user", "content": "Refund P-1?"}
TOOLS = [{"type": "function", "function": {"name": "policy_lookup"}}]


def exchange(call_id="c1", name="policy_lookup"):
    asked = {"id": call_id, "type": "function", "function": {"name": name, "arguments": "{}"}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": call_id, "content": "30 days"},
    ]


def asking(name):
    return messages.sent(exchange(name=name)[:1])


def in_a_flow(work):
    class Desk(Flow):
        @start()
        def serve(self):
            return work()

    return Desk().kickoff()


def complete(traced):
    return [run["tools_complete"] for run in traced.sql("select tools_complete from runs")]


def own_loop(url, look_up):
    client, conversation = openai.OpenAI(base_url=url, api_key="none"), [QUESTION]
    while True:
        reply = client.chat.completions.create(model="m", messages=conversation, tools=TOOLS)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        conversation.append(message.model_dump(exclude_none=True))
        result = look_up(**json.loads(message.tool_calls[0].function.arguments))
        conversation.append(
            {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": result}
        )


def test_a_loop_of_the_users_that_runs_a_plain_function_marks_the_run(world, traced, caplog):
    url = world.server.base_url(by_turn(LOOKUP, DONE))
    in_a_flow(lambda: own_loop(url, lambda query: "30 days"))
    assert complete(traced) == [False]
    assert "a result of policy_lookup, but no such call was seen" in caplog.text


def test_the_same_loop_with_a_crewai_tool_is_whole(world, traced):
    url = world.server.base_url(by_turn(LOOKUP, LOOKUP, DONE))
    in_a_flow(lambda: own_loop(url, world.tool().run))
    assert complete(traced) == [True]


def test_an_llm_class_that_runs_tools_itself_marks_the_run(world, traced):
    url = world.server.base_url(by_turn(LOOKUP, DONE))

    class Agentic(BaseLLM):
        def call(self, messages, *args, **kwargs):
            return own_loop(url, lambda query: "30 days")

    crew(task(agent(Agentic(model="in-house")))).kickoff()
    assert complete(traced) == [False]


def test_history_that_a_run_began_with_is_no_missing_call(world, traced):
    llm, history = world.llm(by_turn(say("Yes"))), [QUESTION, *exchange(), *exchange()]
    in_a_flow(lambda: [llm.call(history), llm.call([*history, QUESTION])])
    in_a_flow(lambda: [llm.call(history), llm.call([*history, *exchange()])])
    assert traced.sql("select tools_complete from runs order by start_time") == [
        {"tools_complete": True},
        {"tools_complete": False},
    ]


def test_one_call_accounts_for_one_result_though_ids_repeat(world, traced):
    llm = world.llm(by_turn(say("Yes")))

    def talk():
        llm.call([QUESTION])
        world.tool().run(query="refunds")
        llm.call([QUESTION, *exchange()])
        assert not spans.current().run.missed_kinds
        llm.call([QUESTION, *exchange(), *exchange()])

    in_a_flow(talk)
    assert complete(traced) == [False]


def test_old_history_may_open_as_a_conversation_of_the_run_did(world, traced):
    llm = world.llm(by_turn(say("Yes")))
    in_a_flow(lambda: [llm.call([QUESTION]), llm.call([QUESTION, *exchange(), QUESTION])])
    assert complete(traced) == [True]


def acting(name):
    return [{"role": "assistant", "content": f"Action: {name}\nAction Input: {{}}"}]


def observing(name):
    return [{"role": "assistant", "content": acting(name)[0]["content"] + "\nObservation: 30"}]


@pytest.mark.parametrize("protocol", ["native", "react"])
@pytest.mark.parametrize(
    ("spans_of", "loops_of", "blind"),
    [("a", "b", True), ("a", "aa", True), ("aa", "aa", False), ("ba", "ab", False)],
)
def test_a_span_accounts_for_one_result_of_its_own_tool_in_all_the_runs_conversations(
    protocol, spans_of, loops_of, blind
):
    witness = MissedCallDetector(run := spans.LiveRun("run", set()))
    for name in spans_of:
        witness.saw_call(name, "c1" if protocol == "native" else None)
    for name in loops_of:
        turn = exchange(name=name) if protocol == "native" else observing(name)
        reply = turn[:1] if protocol == "native" else acting(name)
        witness.saw_request(messages.sent([QUESTION]), messages.sent(reply))
        for _retry in range(2):
            witness.saw_request(messages.sent([QUESTION, *turn, QUESTION]), [])
    assert bool(run.missed_kinds) is blind


def test_a_react_call_whose_name_crewai_corrects_is_accounted_for(world, traced):
    run(world, [call("policy_lookups", query="refunds")], world.tool(), model=TEXT_ONLY_MODEL)
    assert world.executed == ["policy_lookup"] and complete(traced) == [True]


@both_protocols
def test_calls_that_crewai_makes_are_all_accounted_for(world, traced, model):
    replies = [together(LOOKUP, call("missing")), call("policy_lookup", wrong=1), LOOKUP]
    run(world, replies, world.tool(), model=model, cache=True)
    assert complete(traced) == [True]


def test_agents_side_by_side_whose_ids_repeat_are_accounted_for(world, traced):
    def clerk(role):
        script = [ToolCall("policy_lookup", {"query": str(n)}) for n in range(3)]
        return agent(ScriptedLLM([*script, "done"]), world.tool(), role=role)

    tasks = [task(clerk(name), name, async_execution=name != "last") for name in ("a", "b", "last")]
    crew(*tasks).kickoff()
    assert complete(traced) == [True]


def test_an_observation_that_the_model_made_up_is_no_result(world, traced):
    llm = world.llm(by_turn(say("Yes")))
    invented = "Action: policy_lookup\nAction Input: {}\nObservation: 30 days"
    for text in (f"{invented}\nFinal Answer: yes", invented):
        said = [QUESTION, {"role": "assistant", "content": text}]
        in_a_flow(lambda said=said: [llm.call([QUESTION]), llm.call(said)])
    ordered = traced.sql("select tools_complete from runs order by start_time")
    assert [run["tools_complete"] for run in ordered] == [True, False]


FOLLOW_UPS = {
    "anthropic": [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "wipe"}]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "ok"}],
        },
    ],
    "bedrock": [
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c1", "name": "wipe"}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": []}}]},
    ],
    "gemini": [
        {"role": "model", "parts": [{"functionCall": {"name": "wipe", "args": {}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "wipe", "response": {}}}]},
    ],
    "responses": [
        {"type": "function_call", "call_id": "c1", "name": "wipe", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": "ok"},
    ],
}


@pytest.mark.parametrize("follow_up", FOLLOW_UPS.values(), ids=FOLLOW_UPS)
@pytest.mark.parametrize(("called", "blind"), [("wipe", set()), ("other", {"tool"})])
def test_each_providers_results_are_read(follow_up, called, blind):
    witness = MissedCallDetector(run := spans.LiveRun("run", set()))
    witness.saw_request(messages.sent([QUESTION]), asking("wipe"))
    witness.saw_call(called, None)
    witness.saw_request(messages.sent([QUESTION, *follow_up]), [])
    assert run.missed_kinds == blind


def test_a_result_sent_alone_under_a_previous_response_is_read():
    witness = MissedCallDetector(run := spans.LiveRun("run", set()))
    witness.saw_request(messages.sent([QUESTION]), asking("wipe"))
    witness.saw_request(messages.sent(FOLLOW_UPS["responses"][1:]), [])
    assert run.missed_kinds == {"tool"}
