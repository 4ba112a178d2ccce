"""Custom LLM classes, wrappers, threads, failures, and leaving the crew unharmed."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from crewai import LLM, BaseLLM
from crewai.hooks import register_before_llm_call_hook, unregister_before_llm_call_hook

import crewtrace
from crewtrace.integrations.llm_clients import messages, usage
from crewtrace.integrations.llm_clients import providers as dialects
from crewtrace.tracing import spans
from tests.support.crews import agent, crew, task
from tests.support.model_calls import billed, tokens
from tests.support.provider_servers import Turn

pytest_plugins = ["tests.support.model_calls", "tests.support.provider_servers"]


class Canned(BaseLLM):
    """Defined before tracing starts, unlike the classes inside the tests."""

    def call(self, messages, *args, **kwargs):
        return "Final Answer: approved"


def openai(providers, **options):
    return LLM(model="gpt-4o", base_url=f"{providers.url}/v1", api_key="none", **options)


def test_a_class_that_reports_no_usage_has_unknown_tokens(traced, recorded):
    crew(task(agent(Canned(model="in-house")))).kickoff()

    (call,) = recorded()
    assert call["gen_ai.request.model"] == "in-house"
    assert "gen_ai.provider.name" not in call
    assert "approved" in call["output_messages"]
    query = "SELECT llm_calls, input_tokens, cost_usd, usage_complete FROM runs"
    assert traced.sql(query) == [
        {"llm_calls": 1, "input_tokens": None, "cost_usd": None, "usage_complete": False}
    ]


def test_usage_that_a_class_reports_to_crewai_is_stored(recorded):
    class Reporting(BaseLLM):
        def call(self, messages):
            self._track_token_usage_internal({"prompt_tokens": 12, "completion_tokens": 5})
            self._track_token_usage_internal({"input_tokens": 7, "output_tokens": 3})
            return spans.current().kind

    assert Reporting(model="in-house").call("Refund?") == "llm"
    assert [tokens(call) for call in recorded()] == [(12, 5), (7, 3)]


def test_a_class_that_posts_to_a_known_api_is_billed_once(providers, recorded):
    class Posting(BaseLLM):
        def call(self, messages):
            requests.post(f"{providers.url}/audit-log", json={})
            reply = requests.post(f"{providers.url}/v1/chat/completions", json={}).json()
            self._track_token_usage_internal(reply["usage"])
            return reply["choices"][0]["message"]["content"]

    assert Posting(model="in-house").call("Refund?") == "approved"
    assert [tokens(call) for call in recorded()] == billed(providers)


def test_super_call_and_a_mixin_are_one_call(recorded):
    class Mixin:
        def call(self, messages):
            return super().call(messages).upper()

    class Loud(Mixin, Canned):
        pass

    assert Loud(model="in-house").call(messages="Refund?") == "FINAL ANSWER: APPROVED"
    assert len(recorded()) == 1


@pytest.mark.parametrize("keeps_context", [True, False])
def test_acall_that_runs_call_in_a_thread_is_one_call(keeps_context, recorded):
    class Threaded(Canned):
        async def acall(self, messages):
            if keeps_context:
                return await asyncio.to_thread(self.call, messages)
            return await asyncio.get_running_loop().run_in_executor(None, self.call, messages)

    async def three_at_once():
        llm = Threaded(model="in-house")
        await asyncio.gather(*(llm.acall("Refund?") for _ in range(3)))

    asyncio.run(three_at_once())
    assert len(recorded()) == 3


@pytest.mark.parametrize("times", [1, 2])
def test_a_wrapper_adds_no_call_to_those_it_delegates(times, providers, traced, recorded):
    class Wrapper(BaseLLM):
        def call(self, messages, *args, **kwargs):
            return [openai(providers).call(messages) for _ in range(times)][-1]

    providers.will(Turn("Final Answer: approved"))
    crew(task(agent(Wrapper(model="router")))).kickoff()

    calls = recorded()
    assert [tokens(call) for call in calls] == billed(providers)
    assert [call["gen_ai.request.model"] for call in calls] == ["gpt-4o"] * times
    assert traced.sql("SELECT llm_calls, input_tokens FROM runs") == [
        {"llm_calls": times, "input_tokens": sum(bill.input for bill in providers.bills)}
    ]


def test_a_fallbacks_failure_is_not_excused_by_the_refusal_before_it(providers, recorded):
    class Broken(BaseLLM):
        def call(self, messages):
            raise RuntimeError("lost the reply")

    class Fallback(BaseLLM):
        def call(self, messages):
            try:
                return openai(providers).call(messages)
            except Exception:
                return Broken(model="spare").call(messages)

    providers.will(Turn(status=401))
    with pytest.raises(RuntimeError, match="lost the reply"):
        Fallback(model="router").call("Refund?")

    assert [(call["error.type"], call.get("crewtrace.llm.refused")) for call in recorded()] == [
        ("AuthenticationError", True),
        ("RuntimeError", None),
    ]


def test_an_llm_shared_between_threads_gives_each_call_its_own_bill(providers, recorded):
    llm = openai(providers)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(llm.call, ["Refund?"] * 12))

    stored = sorted((call["gen_ai.response.id"], *tokens(call)) for call in recorded())
    assert stored == sorted((bill.id, bill.input, bill.output) for bill in providers.bills)
    assert len(stored) == 12


def test_a_model_call_made_by_a_function_is_a_call_of_its_own(providers, recorded):
    providers.will(Turn(tool=True), Turn("30 days"))
    llm = openai(providers)
    llm.call("Refund?", available_functions={"policy_lookup": lambda query: llm.call(query)})

    assert [tokens(call) for call in recorded()] == billed(providers)
    assert len(providers.bills) == 2


def test_a_connection_never_made_is_a_refusal(recorded):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        with pytest.raises(ConnectionError):
            LLM(model="gpt-4o", base_url=url, api_key="none", max_retries=0).call("Refund?")

    assert [call["crewtrace.llm.refused"] for call in recorded()] == [True]


def test_a_call_that_a_hook_blocks_is_a_refusal(providers, recorded):
    def block(_context):
        return False

    register_before_llm_call_hook(block)
    try:
        with pytest.raises(ValueError, match="blocked"):
            openai(providers).call("Refund?")
    finally:
        unregister_before_llm_call_hook(block)

    assert [call["crewtrace.llm.refused"] for call in recorded()] == [True]


def test_a_cancelled_call_ends_with_unknown_usage(providers, recorded):
    async def give_up():
        pending = asyncio.ensure_future(openai(providers).acall("Refund?"))
        await asyncio.to_thread(providers.asked.wait, 10)
        pending.cancel()
        await pending

    providers.will(Turn(hangs=True))
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(give_up())

    (call,) = recorded()
    assert (call["error.type"], tokens(call)) == ("CancelledError", (None, None))
    assert "crewtrace.llm.refused" not in call


@pytest.mark.parametrize(
    ("module", "name"),
    [(dialects, "dialect_at"), (usage, "of_chat"), (messages, "sent"), (spans, "start")],
)
@pytest.mark.faulty
def test_a_fault_in_capture_changes_neither_request_nor_result(
    module, name, providers, traced, monkeypatch
):
    llm = openai(providers, stream=True)
    llm.call("Refund?")
    monkeypatch.setattr(module, name, lambda *args, **kwargs: 1 / 0)

    assert llm.call("Refund?") == "approved"
    assert providers.requests[0] == providers.requests[1]


def test_uninstrument_restores_every_class_and_the_request_is_the_same(providers, traced):
    import httpx

    def seams():
        return Canned.call, httpx.Client.send, type(llm).acall

    llm = openai(providers, stream=True)
    llm.call("Refund?")
    patched = seams()
    crewtrace.uninstrument()
    llm.call("Refund?")

    class Later(BaseLLM):
        def call(self, messages):
            return spans.current()

    assert seams() == tuple(seam.__wrapped__ for seam in patched)
    assert Later(model="in-house").call("Refund?") is None
    assert providers.requests[0] == providers.requests[1]


def test_the_users_price_is_stamped_on_the_call(providers, recorded, tmp_path, monkeypatch):
    prices = tmp_path / "prices.json"
    prices.write_text(json.dumps({"prices": {"gpt-*": {"input": 2, "output": 10, "cached": 1}}}))
    monkeypatch.setenv("CREWTRACE_PRICES", str(prices))
    openai(providers).call("Refund?")

    assert recorded()[0]["crewtrace.cost_usd"] == pytest.approx((700 * 2 + 301 + 101 * 10) / 1e6)


def test_a_bad_price_file_costs_only_the_price(providers, recorded, tmp_path, monkeypatch):
    monkeypatch.setenv("CREWTRACE_PRICES", str(tmp_path / "absent.yaml"))

    assert openai(providers).call("Refund?") == "approved"
    assert [tokens(call) for call in recorded()] == billed(providers)
