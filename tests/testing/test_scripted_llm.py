import asyncio

import pytest
from crewai import Agent, Crew, Task
from crewai.tools import tool
from pydantic import BaseModel

from crewtrace.testing import Reply, ScriptedLLM, ScriptError, ToolCall


class Verdict(BaseModel):
    approved: bool


def crew_with(llm, called=None, **task):
    @tool("Policy Lookup")
    def lookup(policy_id: str) -> str:
        """Find a policy."""
        called.append(policy_id)
        return f"{policy_id} is active"

    tools = [] if called is None else [lookup]
    agent = Agent(role="Clerk", goal="Help", backstory="Careful", llm=llm, tools=tools)
    job = Task(description="Check the policy", expected_output="A word", agent=agent, **task)
    return Crew(agents=[agent], tasks=[job])


def test_a_list_answers_in_order_and_then_says_what_it_lacks():
    llm = ScriptedLLM(["one", "two"])
    assert [llm.call("a"), llm.call("b")] == ["one", "two"]
    with pytest.raises(ScriptError, match=r"ran out after 2 answers.*third question"):
        llm.call("third question")


def test_a_dict_answers_by_the_first_phrase_that_the_prompt_contains():
    llm = ScriptedLLM({"refund": ["no", "yes"], "hello": "hi"})
    asked = ["hello", "hello, a refund", "refund!", "hello"]
    assert [llm.call(text) for text in asked] == ["hi", "no", "yes", "hi"]
    with pytest.raises(ScriptError, match=r"none of 'refund', 'hello'.*goodbye"):
        llm.call("goodbye")


def test_one_text_answers_every_prompt_sync_or_async():
    llm = ScriptedLLM("always")
    assert [llm.call("a"), asyncio.run(llm.acall("b"))] == ["always", "always"]


@pytest.mark.parametrize("native", [True, False])
def test_a_real_crew_runs_the_scripted_tools_and_the_script_sees_their_results(native):
    def script(prompt):
        if len(prompt.tool_results) < 4:
            return ToolCall("policy_lookup", {"policy_id": f"P-{len(prompt.tool_results)}"})
        return " / ".join(prompt.tool_results)

    called = []
    result = crew_with(ScriptedLLM(script, native_tools=native), called).kickoff()
    assert called == ["P-0", "P-1", "P-2", "P-3"]
    assert result.raw == " / ".join(f"{policy} is active" for policy in called)


def test_one_reply_calls_several_tools():
    calls = [ToolCall("policy_lookup", {"policy_id": policy}) for policy in ("A", "B")]
    called = []
    crew_with(ScriptedLLM([Reply(tools=calls), "done"]), called).kickoff()
    assert sorted(called) == ["A", "B"]
    with pytest.raises(ScriptError, match="several tools at once"):
        ScriptedLLM([Reply(tools=calls)], native_tools=False).call("go")


def test_a_direct_call_runs_the_function_that_it_is_given():
    llm = ScriptedLLM([ToolCall("double", {"n": 4})])
    assert str(llm.call("go", available_functions={"double": lambda n: 2 * n})) == "8"


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("answer", [Verdict(approved=True), {"approved": True}])
def test_structured_answers_become_the_task_s_model(answer, native):
    llm = ScriptedLLM(lambda _prompt: answer, native_tools=native)
    assert crew_with(llm, output_pydantic=Verdict).kickoff().pydantic == Verdict(approved=True)


def test_an_answer_that_fails_the_schema_raises_and_is_still_billed():
    llm = ScriptedLLM([Reply('{"approved": "perhaps"}', input_tokens=7, output_tokens=3)])
    with pytest.raises(ValueError, match="Verdict"):
        llm.call("go", response_model=Verdict)
    assert llm.get_token_usage_summary().total_tokens == 10


def test_a_scripted_error_is_raised_and_costs_nothing():
    llm = ScriptedLLM([TimeoutError("slow"), 42])
    with pytest.raises(TimeoutError, match="slow"):
        llm.call("go")
    with pytest.raises(ScriptError, match="answered 42"):
        llm.call("go")
    assert llm.get_token_usage_summary().total_tokens == 0


def test_usage_follows_the_size_of_the_prompt_and_the_answer():
    short, long = ScriptedLLM("x" * 40), ScriptedLLM("x" * 40)
    short.call("a")
    long.call("a" * 401)
    short, long = short.get_token_usage_summary(), long.get_token_usage_summary()
    assert long.prompt_tokens - short.prompt_tokens == 100
    assert short.completion_tokens == 10


def test_copies_of_a_crew_share_the_script():
    results = crew_with(ScriptedLLM(["first", "second"])).kickoff_for_each([{}, {}])
    assert [result.raw for result in results] == ["first", "second"]
