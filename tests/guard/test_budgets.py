import asyncio
import itertools
import pickle
import threading
import time

import httpx
import pytest
from crewai.flow.flow import Flow, listen, start

from crewtrace import BudgetExceeded
from crewtrace.tracing import spans
from tests.support.cli import crewtrace as command
from tests.support.crews import DONE, crew, task
from tests.support.model_server import call, in_order, say
from tests.support.tool_calls import both_protocols


def looping():
    numbers = itertools.count()
    return lambda _request: call("policy_lookup", query=f"P-{next(numbers)}")


def stopped(work):
    """The error that `work` ends with. A hang fails the test, and does not hold up the rest."""
    caught = []

    def run():
        try:
            caught.append(work())
        except Exception as error:
            caught.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(120)
    assert [type(each) for each in caught] == [BudgetExceeded], caught
    return caught[0]


def billed(world):
    return [each.prompt_tokens + each.completion_tokens for each in world.server.ledger]


@both_protocols
def test_no_model_call_follows_the_one_that_passes_the_budget(guarded, model):
    guarded.enforce("tokens: at most 1k")
    error = stopped(lambda: guarded.run(looping(), model=model, max_retry_limit=5))

    bill = billed(guarded.world)
    assert sum(bill[:-1]) <= 1000 < sum(bill)
    assert len(guarded.world.executed) == len(bill) - 1
    assert f'"rule 0": it used {sum(bill):,} tokens; expected at most' in str(error)
    assert pickle.loads(pickle.dumps(error)).rule == "rule 0"
    [run] = guarded.traced.sql("select status, error, llm_calls from stored_runs")
    assert run == {"status": "error", "error": f"BudgetExceeded: {error}", "llm_calls": len(bill)}
    assert guarded.marks()[0] == ("crew", "stopped", ["rule 0"])
    assert guarded.traced.sql("select 1 from stored_spans where retry") == []
    assert guarded.check()[0].verdict == "fail"
    assert "(guard stopped)" in command("show", "--store", guarded.traced.store).stdout


@pytest.mark.parametrize(
    ("budget", "model_calls", "tool_calls"),
    [
        ("steps: at most 3", 3, 3),
        ("steps: between 2 and 3", 3, 3),
        ("llm_calls: at most 2", 2, 2),
        ("tool_calls: at most 2", 3, 2),
        ("output_tokens: at most 30", 2, 1),
        ("input_tokens: at most 1", 1, 0),
        ("cost: at most $0.000001", 1, 0),
        ("{steps: at most 1, when: {calls: {tool: policy_lookup, times: at least 3}}}", 3, 3),
    ],
)
def test_each_budget(guarded, budget, model_calls, tool_calls):
    guarded.enforce(budget)
    stopped(lambda: guarded.run(looping()))
    assert (len(billed(guarded.world)), len(guarded.world.executed)) == (model_calls, tool_calls)


@pytest.mark.parametrize("scope", ["", "crew: support,", "task: decide,", "agent: clerk,"])
def test_time_is_looked_at_between_calls(guarded, monkeypatch, scope):
    guarded.enforce(f"{{{scope} duration: at most 10m}}")
    clock = time.time_ns

    def an_hour_passes():
        monkeypatch.setattr(time, "time_ns", lambda: clock() + 3600 * 10**9)
        return "30 days"

    slow = guarded.world.tool("policy_lookup", an_hour_passes)
    assert "it took 1h00m; expected" in str(stopped(lambda: guarded.run(looping(), slow)))
    assert len(billed(guarded.world)) == 1


def test_a_scoped_budget_counts_only_its_part(guarded):
    guarded.enforce("{task: second, llm_calls: at most 2}")
    first = guarded.agent([call("policy_lookup", query=str(n)) for n in range(3)])
    stopped(crew(task(first, "first"), task(guarded.agent(looping()), "second")).kickoff)
    assert len(billed(guarded.world)) == 4 + 2


def test_an_answer_that_has_been_paid_for_is_returned(guarded):
    guarded.enforce("tokens: at most 1")
    assert "approved" in guarded.run([]).raw
    assert guarded.check()[0].verdict == "fail"


def test_each_run_has_the_whole_budget(guarded):
    guarded.enforce("llm_calls: at most 1")
    stopped(lambda: guarded.run(looping()))
    assert "approved" in guarded.run([]).raw


def test_a_model_with_no_price_is_warned_of(guarded, caplog):
    guarded.enforce("cost: at most $0.000001")
    guarded.run([call("policy_lookup", query="P-1")], model="openai/gpt-homemade")
    assert caplog.text.count("counts only part of the spending for 'rule 0'") == 1


def _delegating(guarded, model):
    ask = call("delegate_work_to_coworker", task="Look", context="", coworker="Intern")
    team = crew(task(guarded.agent([ask], role="Boss", allow_delegation=True, model=model)))
    team.agents.append(guarded.agent(looping(), role="Intern"))
    return team.kickoff()


def _swallowing_flow(guarded):
    class Stubborn(Flow):
        @start()
        def research(self):
            for _ in range(3):
                try:
                    guarded.run(looping())
                except Exception:
                    continue

        @listen(research)
        def publish(self):
            guarded.world.execute("publish")

    return Stubborn().kickoff()


def _streaming(guarded):
    return list(crew(task(guarded.agent(looping())), stream=True).kickoff())


def _rejected(guarded, guardrail, script):
    clerk = guarded.agent(script)
    return crew(task(clerk, guardrail=guardrail, guardrail_max_retries=9)).kickoff()


WAYS = {
    "akickoff": lambda g: asyncio.run(crew(task(g.agent(looping()))).akickoff()),
    "kickoff_async": lambda g: asyncio.run(crew(task(g.agent(looping()))).kickoff_async()),
    "async task": lambda g: crew(
        task(g.agent(looping()), async_execution=True), task(g.agent([]), "next")
    ).kickoff(),
    "time limit": lambda g: g.run(looping(), max_execution_time=100),
    "forced answer": lambda g: g.run(looping(), max_iter=2),
    "lone agent": lambda g: g.agent(looping()).kickoff("Go"),
    "guardrail": lambda g: _rejected(g, lambda output: (False, "no"), []),
    "model as guardrail": lambda g: _rejected(
        g, "Be brief", in_order(DONE, say('{"valid": false, "feedback": "no"}'))
    ),
    "delegation": lambda g: _delegating(g, "gpt-4o-mini"),
    "delegation in text": lambda g: _delegating(g, "o1-mini"),
    "flow": _swallowing_flow,
    "stream": _streaming,
}


@pytest.mark.parametrize("way", WAYS)
def test_nothing_swallows_the_stop(guarded, way):
    guarded.enforce("llm_calls: at most 2")
    stopped(lambda: WAYS[way](guarded))
    assert len(billed(guarded.world)) == 2
    assert "publish" not in guarded.world.executed
    assert guarded.traced.sql("select status from runs") == [{"status": "error"}]


@both_protocols
def test_a_tool_that_meets_the_stop_is_not_run_again_nor_the_answer(guarded, model):
    guarded.enforce("llm_calls: at most 1")
    inner = guarded.world.llm(in_order(DONE))
    asks = guarded.world.tool("policy_lookup", lambda: inner.call("Well?"))
    asks.result_as_answer = True
    stopped(lambda: guarded.run(looping(), asks, model=model))
    assert (len(billed(guarded.world)), guarded.world.executed) == (1, ["policy_lookup"])


def test_a_request_that_code_sends_itself_is_refused(guarded):
    guarded.enforce("llm_calls: at most 2")
    url = guarded.world.server.base_url(in_order(DONE)) + "/chat/completions"
    with spans.start("flow", "own").entered():
        guarded.world.llm(in_order(DONE)).call("Hello")
        httpx.post(url, json={"model": "gpt-4o-mini", "messages": []})
        with pytest.raises(BudgetExceeded):
            httpx.post(url, json={"model": "gpt-4o-mini", "messages": []})
    assert len(billed(guarded.world)) == 2
