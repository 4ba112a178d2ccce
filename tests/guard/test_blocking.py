import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from crewai.flow.flow import Flow, listen, start
from crewai.tools import tool

import crewtrace
from crewtrace.guard.history import HistorySpan
from crewtrace.tracing import spans
from tests.support.cli import crewtrace as command
from tests.support.crews import DONE, crew, task
from tests.support.model_server import by_turn, call, in_order, together
from tests.support.tool_calls import both_protocols, tool_hooks  # noqa: F401

LOOKUP_FIRST = "{each_call: refund, preceded_by: {tool: policy_lookup, same: query}}"
LOOKUP, REFUND = call("policy_lookup", query="P-1"), call("refund", query="P-1")
CORRECTED = ["refund blocked", "policy_lookup ok", "refund ok"]
SENTENCE = 'It breaks the rule "rule 0"'


@both_protocols
def test_a_refund_is_blocked_until_the_policy_is_looked_up(guarded, model):
    guarded.enforce(LOOKUP_FIRST)
    guarded.run([REFUND, LOOKUP, REFUND], model=model, cache=True)

    assert guarded.world.executed == ["policy_lookup", "refund"]
    assert guarded.calls() == CORRECTED
    assert guarded.marks() == [("tool", "blocked", ["rule 0"])]
    assert guarded.told.count(SENTENCE) == 1
    assert 'refund(query="P-1"): no policy_lookup with the same query had' in guarded.told
    [violation] = guarded.check()[0].violations
    assert "(it was blocked)" in violation.message
    shown = command("show", "--store", guarded.traced.store).stdout
    assert "tool refund blocked" in shown
    assert "rule rule 0" in " ".join(shown.split())


@both_protocols
def test_a_call_that_the_cache_would_answer_is_blocked(guarded, model):
    guarded.enforce("{each_call: policy_lookup, never_after: refund}")
    other = call("policy_lookup", query="P-2")
    guarded.run([LOOKUP, other, LOOKUP, REFUND, LOOKUP], model=model, cache=True)
    assert guarded.calls()[2:] == ["policy_lookup cached", "refund ok", "policy_lookup blocked"]
    assert guarded.told.count("30 days") == 4


@both_protocols
def test_a_block_is_never_the_final_answer(guarded, model):
    guarded.enforce(LOOKUP_FIRST)
    refund = guarded.world.tool("refund", lambda: "paid")
    refund.result_as_answer, refund.max_usage_count = True, 1
    result = guarded.run([REFUND, LOOKUP, REFUND], "policy_lookup", refund, model=model)
    assert (result.raw, guarded.calls()) == ("paid", CORRECTED)


@both_protocols
@pytest.mark.parametrize("way", ["akickoff", "kickoff_async", "async task", "lone agent"])
def test_every_way_to_run(guarded, model, way):
    guarded.enforce(LOOKUP_FIRST)
    clerk = guarded.agent([REFUND, LOOKUP, REFUND], model=model)
    if way == "lone agent":
        clerk.kickoff("Refund P-1")
    elif way == "async task":
        crew(task(clerk, async_execution=True)).kickoff()
    else:
        asyncio.run(getattr(crew(task(clerk)), way)())
    assert guarded.calls() == CORRECTED
    assert SENTENCE in guarded.told


@both_protocols
def test_it_judges_the_arguments_that_hooks_leave(guarded, model, tool_hooks):  # noqa: F811
    def rewrite(context):
        context.tool_input["query"] = context.tool_input["query"].upper()

    guarded.enforce("{each_call: refund, args: {query: {excludes: all, matches: '^[A-Z]'}}}")
    tool_hooks.clear_all_tool_call_hooks()
    tool_hooks.register_before_tool_call_hook(rewrite)
    guarded.run([call("refund", query="one"), call("refund", query="all")], model=model)
    assert guarded.calls() == ["refund ok", "refund blocked"]


@both_protocols
def test_a_hook_that_raises_lets_nothing_through(guarded, model, tool_hooks):  # noqa: F811
    guarded.enforce("never_calls: refund")
    tool_hooks.register_before_tool_call_hook(lambda _context: 1 / 0)
    guarded.run([REFUND], model=model)
    assert (guarded.world.executed, guarded.calls()) == ([], ["refund blocked"])


def test_of_identical_calls_side_by_side_one_runs(guarded, tool_hooks):  # noqa: F811
    guarded.enforce("identical_calls: at most 1")
    all_open = threading.Barrier(4, timeout=30)
    tool_hooks.register_before_tool_call_hook(lambda _context: all_open.wait() and None)
    guarded.run([together(*[REFUND] * 4)])
    assert guarded.world.executed == ["refund"]
    assert sorted(guarded.calls()) == ["refund blocked"] * 3 + ["refund ok"]
    [result] = guarded.check()
    assert result.verdict == "pass"
    assert "the guard blocked 3 calls" in " ".join(result.messages)


def test_a_lookup_that_is_still_running_does_not_count(guarded, tool_hooks):  # noqa: F811
    guarded.enforce(LOOKUP_FIRST, fail_open=True)  # it is no matter of doubt
    answered = threading.Event()
    slow = guarded.world.tool("policy_lookup", lambda: str(answered.wait(30)))
    tool_hooks.register_after_tool_call_hook(lambda _context: answered.set())
    guarded.run([together(LOOKUP, REFUND), REFUND], slow, "refund")
    assert sorted(guarded.calls()) == sorted(CORRECTED)
    assert guarded.world.executed == ["policy_lookup", "refund"]


def test_runs_side_by_side_never_see_each_others_calls(guarded):
    guarded.enforce(LOOKUP_FIRST)
    met = threading.Barrier(2, timeout=30)
    wait, meet = call("meet", query="a"), lambda: str(met.wait())

    def kickoff(*replies):
        guarded.run(replies, "policy_lookup", "refund", guarded.world.tool("meet", meet))

    with ThreadPoolExecutor(2) as pool:
        careful = pool.submit(kickoff, LOOKUP, wait, call("meet", query="b"))
        pool.submit(kickoff, wait, REFUND, call("meet", query="b")).result()
        careful.result()
    assert "refund blocked" in guarded.calls()
    assert "refund" not in guarded.world.executed


def test_a_coworker_shares_the_run_and_keeps_its_own_scope(guarded):
    guarded.enforce(LOOKUP_FIRST, "{agent: Intern, never_calls: refund}")
    ask = call("delegate_work_to_coworker", task="Look", context="", coworker="Intern")
    intern = guarded.agent([LOOKUP, REFUND], role="Intern")
    boss = guarded.agent([ask, REFUND], "refund", role="Boss", allow_delegation=True)
    team = crew(task(boss))
    team.agents.append(intern)
    team.kickoff()
    assert guarded.calls()[1:] == ["policy_lookup ok", "refund blocked", "refund ok"]
    assert guarded.marks() == [("tool", "blocked", ["rule 1"])]


def test_a_scope_may_name_a_role_by_its_template(guarded):
    guarded.enforce("{agent: '{city} clerk', never_calls: refund}")
    crew(task(guarded.agent([REFUND], role="{city} clerk"))).kickoff({"city": "Oslo"})
    assert guarded.calls() == ["refund blocked"]


def test_a_flow_is_one_history_and_its_own_code_gets_an_error(guarded):
    guarded.enforce(LOOKUP_FIRST)
    refund = guarded.world.tool("refund")

    class Claims(Flow):
        @start()
        def hasty(self):
            with pytest.raises(crewtrace.ToolBlocked, match=SENTENCE) as blocked:
                refund.run(query="P-1")
            assert blocked.value.rule == "rule 0"

        @listen(hasty)
        def research(self):
            guarded.run([LOOKUP])

        @listen(research)
        def pay(self):
            return refund.run(query="P-1")

    assert Claims().kickoff() == "30 days"
    assert guarded.calls() == CORRECTED


def test_an_async_tool_that_code_awaits(guarded):
    guarded.enforce("never_calls: refund")

    @tool("refund")
    async def refund(query: str) -> str:
        """Pay."""
        return guarded.world.execute("refund")

    async def pay():
        with spans.start("flow", "claims").entered(), pytest.raises(crewtrace.ToolBlocked):
            await refund.arun(query="P-1")

    asyncio.run(pay())
    assert (guarded.world.executed, guarded.calls()) == ([], ["refund blocked"])


def test_a_function_that_the_model_object_runs(guarded):
    guarded.enforce("never_calls: refund")
    offered = [{"type": "function", "function": {"name": "refund", "parameters": {}}}]
    with spans.start("flow", "claims").entered():
        answer = guarded.world.llm(in_order(REFUND)).call(
            "Pay", offered, available_functions={"refund": lambda query: pytest.fail("it ran")}
        )
    assert SENTENCE in answer
    assert guarded.calls() == ["refund blocked"]


@pytest.mark.parametrize(
    "variable", [None, ("CREWTRACE_CONTENT", "none"), ("CREWTRACE_DISABLED", "true")]
)
def test_it_reads_what_the_store_never_gets(guarded, monkeypatch, variable):
    if variable:
        monkeypatch.setenv(*variable)
    guarded.enforce("{each_call: refund, args: {query: {from: policy_lookup}}}", redact=r"P-\d")
    long = guarded.world.tool("policy_lookup", lambda: "x " * 200_000 + "P-1")
    guarded.run([LOOKUP, call("refund", query="P-2"), REFUND], long, "refund")
    assert guarded.world.executed == ["policy_lookup", "refund"]
    assert guarded.told.count(SENTENCE) == 1


def test_a_dry_run_only_says_what_it_would_do(guarded, caplog):
    guarded.enforce(LOOKUP_FIRST, "steps: at most 1", dry_run=True)
    guarded.run([call("refund", query="P-2"), LOOKUP, REFUND])
    assert guarded.calls() == ["refund ok", "policy_lookup ok", "refund ok"]
    assert guarded.marks() == [
        ("crew", "would stop", ["rule 1"]),
        ("tool", "would block", ["rule 0"]),
    ]
    assert "the guard would block a call of refund: rule 0" in caplog.text
    assert "(guard would block)" in command("show", "--store", guarded.traced.store).stdout


@pytest.mark.parametrize(("fail_open", "outcome"), [(False, "blocked"), (True, "ok")])
def test_an_undecided_call(guarded, caplog, fail_open, outcome):
    guarded.enforce("{each_call: refund, args: {query: at most 5}}", fail_open=fail_open)
    guarded.run([call("refund", query="9 [REDACTED]"), LOOKUP])
    assert guarded.calls() == [f"refund {outcome}", "policy_lookup ok"]
    assert "could not apply 'rule 0'" in caplog.text


@pytest.mark.parametrize(("fail_open", "outcome"), [(False, "blocked"), (True, "ok")])
@pytest.mark.parametrize(
    "broken", ["evaluation.live.runner.RowsRunner.rows", "guard.history.HistorySpan.set"]
)
def test_a_fault_in_the_guard(guarded, monkeypatch, caplog, broken, fail_open, outcome):
    guarded.enforce(LOOKUP_FIRST, fail_open=fail_open)
    monkeypatch.setattr(f"crewtrace.{broken}", lambda *_: 1 / 0)
    guarded.run([LOOKUP, REFUND])
    assert guarded.calls() == ["policy_lookup ok", f"refund {outcome}"]
    assert caplog.text.count("ZeroDivisionError") == 1


def test_history_is_freed_even_if_something_holds_the_run(guarded):
    guarded.enforce(LOOKUP_FIRST)
    held = []

    def look():
        held.append(spans.current())
        held.extend(weakref.ref(each) for each in gc.get_objects() if type(each) is HistorySpan)
        return "30 days"

    gc.collect()
    guarded.run(by_turn(LOOKUP, DONE), guarded.world.tool("policy_lookup", look))
    span, *entries = held
    assert span.run.guards
    assert len(entries) >= 5
    assert not any(entry() for entry in entries)
