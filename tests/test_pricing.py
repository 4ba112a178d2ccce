import random
import sys
from datetime import datetime, timezone

import pytest
from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from hypothesis import given
from hypothesis import strategies as st

from crewtrace.errors import CrewtraceError
from crewtrace.pricing import Rates, cost_usd, read_prices

JUNE_2025 = 1_750_000_000 * 10**9


def cost(model, provider=None, tokens=(1000, 100, None, None)):
    return cost_usd(model, provider, *tokens, JUNE_2025)


@pytest.fixture
def price_file(tmp_path, monkeypatch):
    def write(text):
        path = tmp_path / "prices.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        monkeypatch.setenv("CREWTRACE_PRICES", str(path))
        return path

    return write


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("gpt-4o-2024-08-06", "openai"),
        ("GPT-4o", None),
        ("openai/gpt-4o", None),
        ("openai/gpt-4o", "openai"),
        ("openai/gpt-4o", "litellm"),
        ("gpt-4o", "azure.ai.inference"),
    ],
)
def test_a_listed_model_is_found_however_it_is_named(model, provider):
    assert cost(model, provider) == pytest.approx((1000 * 2.5 + 100 * 10) / 1e6)


def test_cache_reads_and_writes_are_charged_once_at_their_own_rates():
    dollars = cost("claude-sonnet-4-20250514", "anthropic", (1000, 100, 300, 200))
    assert dollars == pytest.approx((500 * 3 + 300 * 0.3 + 200 * 3.75 + 100 * 15) / 1e6)


def test_a_long_prompt_pays_the_higher_tier():
    assert cost("models/gemini-2.5-pro", "gcp.gemini", (400_000, 0, 0, 0)) == pytest.approx(1.0)


def test_a_call_pays_the_price_of_its_day():
    may_2025 = JUNE_2025 - 30 * 86_400 * 10**9
    assert cost_usd("o3", "openai", 10**6, 0, 0, 0, may_2025) == 10
    assert cost_usd("o3", "openai", 10**6, 0, 0, 0, JUNE_2025) == 2


@pytest.mark.parametrize(
    ("model", "provider", "tokens"),
    [
        ("in-house", "openai", (10, 1, 0, 0)),
        ("deepseek-r1", "ollama", (10, 1, 0, 0)),
        ("ollama/deepseek-r1", None, (10, 1, 0, 0)),
        (None, "openai", (10, 1, 0, 0)),
        ("gpt-4o", "openai", (None, 1, 0, 0)),
        ("gpt-4o", "openai", (10, None, 0, 0)),
        ("gpt-4o", "openai", (10, 1, 11, 0)),
    ],
)
def test_an_unknown_price_or_usage_has_no_cost(model, provider, tokens):
    assert cost(model, provider, tokens) is None


@given(
    st.sampled_from(["gpt-4o", "claude-sonnet-4-5", "gemini-2.5-pro"]) | st.text(),
    st.none() | st.text(),
    st.tuples(*[st.none() | st.integers(-1, 2**63)] * 4),
    st.integers(0, 2**64),
)
def test_any_span_can_be_priced_without_raising(model, provider, tokens, at_ns):
    dollars = cost_usd(model, provider, *tokens, at_ns)
    assert dollars is None or dollars >= 0


def test_an_exact_name_beats_a_glob_which_beats_the_list(price_file):
    price_file("prices:\n  gpt-*: {input: 1, output: 0}\n  gpt-4o: {input: 7, output: 0}")
    assert cost("openai/gpt-4o") == pytest.approx(0.007)
    assert cost("gpt-4.1") == pytest.approx(0.001)
    assert cost("o3") == pytest.approx(0.0028)


def test_own_prices_do_not_need_genai_prices(price_file, monkeypatch):
    for name in ("genai_prices", "genai_prices.data_snapshot"):
        monkeypatch.setitem(sys.modules, name, None)
    price_file("prices: {mine: {input: 2, output: 10, cached: 1, cache_write: 4}}")

    assert cost("mine", None, (1000, 100, 300, 200)) == pytest.approx(0.0031)
    assert cost("not-mine") is None


@pytest.mark.parametrize(
    "text",
    [
        "version: 1\nprices:\n  mine:\n    input: 0.5\n    output: 2\n",
        "\ufeffPrices:\r\n  MINE: {Input: $0.50, Output: '2'}\r\n",
        '{\n\t"prices": {\n\t\t"mine": {"input": 5e-1, "output": 2}\n\t}\n}',
    ],
)
def test_a_price_file_is_read_as_people_write_it(text, price_file):
    assert read_prices(price_file(text)).models == {"mine": Rates(0.5, 2, 0.5, 0.5, 0.5)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("mine: {input: 1, output: 2}", "only version, prices and tools"),
        ("version: 2\nprices: {}", "version 1 only"),
        ("prices: [mine]", "expected names with values"),
        ("prices:\n  mine: {input: 1}", "line 2: 'mine' has no output rate"),
        ("prices:\n  mine: {input: 1, ouput: 2}", "'ouput' is not a rate"),
        ("prices:\n  mine:\n    input: 1,5", "line 3: '1,5' is not a price"),
        ("prices:\n  mine: {input: -1, output: 2}", "'-1' is not a price"),
        ("prices:\n  mine: {input: nan, output: 2}", "'nan' is not a price"),
        ("prices:\n  a: {input: 1, output: 2}\n  A: {}", "line 3: 'a' appears twice"),
        ("prices:\n  *: {input: 1, output: 2}", "line 2: .* quote names"),
        ("prices: {}".encode("utf-16"), "not UTF-8"),
        pytest.param("{a: " * 1000, "nested too deeply", id="deep"),
        pytest.param("#" * 1_000_001, "over 1 MB", id="large"),
    ],
)
def test_a_bad_price_file_is_explained(text, message, price_file):
    with pytest.raises(CrewtraceError, match=f"prices.yaml: .*{message}"):
        read_prices(price_file(text))


def test_a_bad_price_file_warns_once_and_prices_nothing(price_file, caplog):
    price_file("prices: nonsense")

    assert [cost("gpt-4o"), cost("gpt-4o")] == [None, None]
    assert caplog.text.count("Cannot use the price file") == 1


def test_listed_models_cost_what_the_library_says():
    rng, now = random.Random(1), datetime(2026, 1, 1, tzinfo=timezone.utc)
    compared = 0
    for provider in get_snapshot().providers:
        for model in provider.models:
            if not model.is_match(model.id) or provider.find_model(model.id) is not model:
                continue
            if "Tier" not in repr(model.prices) and rng.random() < 0.9:
                continue
            for size in (0, 1, rng.randrange(5000), 200_000, 200_001, rng.randrange(2_000_000)):
                cached = rng.randint(0, size)
                counts = (size, rng.randrange(9000), cached, rng.randint(0, size - cached))
                names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
                usage = Usage(**dict(zip(names, counts, strict=True)))
                expected = float(model.get_prices(now).calc_price(usage)["total_price"])
                ours = cost_usd(model.id, provider.id, *counts, int(now.timestamp()) * 10**9)
                assert ours == pytest.approx(expected, abs=1e-11), (provider.id, model.id, counts)
                compared += 1
    assert compared > 500
