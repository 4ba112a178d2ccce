import datetime
import enum
import json
from dataclasses import dataclass, field
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr

from crewtrace import conventions as names
from crewtrace.tracing import faults
from crewtrace.tracing.values import LONGEST_VALUE, case_digest, recorded


class Band(enum.Enum):
    LOW = "low"


class Quote(BaseModel):
    band: Band = Band.LOW
    pin: SecretStr = SecretStr("1234")
    internal: str = Field("hidden", exclude=True)


@dataclass
class Holder:
    name: str = "Ada"
    handle: str = field(default="hidden", repr=False)


class Client:
    def __repr__(self):
        return "Client(hidden)"


class Unreadable(dict):
    def items(self):
        raise RuntimeError("closed")


def stored(value):
    text, cut = recorded(names.INPUTS, value)
    assert len(text) <= LONGEST_VALUE
    return json.loads(text.encode(), parse_constant=pytest.fail), cut


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Quote(), {"band": "low", "pin": "[REDACTED]"}),
        (Holder(), {"name": "Ada"}),
        (Client(), "<Client>"),
        (iter([1]), "<list_iterator>"),
        ([float("nan"), float("-inf")], ["nan", "-inf"]),
        ({3, 1, 2}, [1, 2, 3]),
        (
            {1: Decimal("1.10"), None: datetime.date(2026, 1, 2)},
            {"1": "1.10", "None": "2026-01-02"},
        ),
        (b"abc", "<3 bytes, crc 352441c2>"),
        (["a\ud800b"], ["a?b"]),
        ('{"already": "json"}', {"already": "json"}),
        ("bare words", "bare words"),
    ],
)
def test_any_value_becomes_strict_json_from_its_named_fields(value, expected):
    assert stored(value) == (expected, False)


def test_an_agent_among_the_inputs_is_only_named():
    from crewai import LLM, Agent

    agent = Agent(role="r", goal="g", backstory="b", llm=LLM(model="gpt-4o", api_key="none"))
    assert stored({"helper": agent}) == ({"helper": "<Agent>"}, False)


def test_a_cycle_is_named_and_a_shared_value_is_not_one():
    shared = [1]
    loop = {"a": shared, "b": shared}
    loop["self"] = loop
    assert stored(loop) == ({"a": [1], "b": [1], "self": "<cycle>"}, False)


def test_a_value_that_cannot_be_read_costs_only_itself():
    faults.counts.clear()
    assert stored({"bad": Unreadable(), "good": 1}) == ({"bad": "…[cut]", "good": 1}, True)
    assert faults.counts == {"value": 1}


def nested(depth, width):
    value = []
    for _ in range(depth):
        value = [value] * width
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda: "x" * 5_000_000,
        lambda: ["word " * 20_000] * 50,
        lambda: list(range(500_000)),
        lambda: {"k" * 300_000: 1},
        lambda: nested(5_000, 1),
        lambda: nested(30, 3),
        lambda: 10**5_000,
    ],
    ids=["text", "texts", "items", "key", "deep", "exponential", "number"],
)
def test_a_huge_value_is_cut_and_its_neighbours_are_kept(make):
    data, cut = stored({"policy": "P-1", "huge": make()})
    assert cut
    assert data["policy"] == "P-1"


def test_a_key_that_straddles_the_limit_leaves_no_beginning():
    text, cut = recorded(names.OUTPUT, " " * (LONGEST_VALUE - 18) + "sk-" + "A1" * 20 + " end" * 9)
    assert cut
    assert "sk-" not in text
    assert len(text) == LONGEST_VALUE


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        (names.TOOL_RESULT, 7, "7"),
        (names.OUTPUT, {"a": 1}, '{"a": 1}'),
        (names.INPUT_TOKENS, 7, 7),
        (names.INPUT_TOKENS, 2**70, str(2**70)),
        (names.FINISH_REASONS, ["stop"], ("stop",)),
    ],
)
def test_content_is_text_and_other_attributes_keep_their_type(key, value, expected):
    assert recorded(key, value) == (expected, False)


@given(st.dictionaries(st.text("abc"), st.integers() | st.text(), min_size=1))
def test_the_default_case_depends_on_the_inputs_but_not_their_order(inputs):
    assert case_digest("c", inputs) == case_digest("c", dict(reversed(inputs.items())))
    assert case_digest("c", inputs) != case_digest("c", {**inputs, "z": 1})
    assert case_digest("c", inputs) != case_digest("d", inputs)


def test_inputs_that_differ_only_past_the_cut_are_different_cases():
    long = "x" * 2 * LONGEST_VALUE
    assert case_digest("c", {"text": long + "a"}) != case_digest("c", {"text": long + "b"})


@pytest.mark.parametrize("key", [names.INPUTS, names.INPUT_MESSAGES])
def test_keys_of_other_types_and_lone_surrogates_are_written(key):
    assert json.loads(recorded(key, [{1: 2, 2.5: 3}])[0]) == [{"1": 2, "2.5": 3}]
    assert recorded(key, {None: 1, 7: 2, "7": 3})[0].replace(" ", "") == '{"None":1,"7":3}'
    assert json.loads(recorded(key, ["a\ud800"])[0]) == ["a?"]
