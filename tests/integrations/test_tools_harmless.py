"""Watching tools changes nothing for the crew, and what goes unseen is admitted."""

import copy
import dataclasses
import inspect
import json
import pickle
from unittest import mock

import pytest
from crewai.agents.cache.cache_handler import CacheHandler
from crewai.tools import BaseTool
from crewai.tools.base_tool import Tool
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import crewtrace
from crewtrace.integrations.crewai.tools.call import LiveToolCall
from crewtrace.tracing import spans
from tests.support.crews import LOOKUP
from tests.support.tool_calls import both_protocols, outcomes, run

pytest_plugins = ["tests.support.crews", "tests.support.tracing"]


class Echo(BaseTool):
    name: str = "policy_lookup"
    description: str = "Repeat the query."

    def _run(self, query: str) -> str:
        return query


def blind_runs(traced):
    roots = traced.sql("select attributes from spans where kind = 'crew'")
    return [
        "tool" in str(json.loads(root["attributes"]).get("crewtrace.run.blind")) for root in roots
    ]


def test_tools_and_their_classes_are_left_as_they_were(world, traced):
    echo, own_class = Echo(), dict(vars(Echo))
    before = dict(vars(echo))
    run(world, [LOOKUP], echo)
    assert blind_runs(traced) == [False]
    crewtrace.uninstrument()
    assert vars(echo) == {**before, "current_usage_count": 1}
    assert dict(vars(Echo)) == own_class
    assert "__getattribute__" not in vars(BaseTool)
    assert not hasattr(BaseTool.run, "__wrapped__")
    assert not hasattr(Tool.run, "__wrapped__")


def test_during_a_run_a_tool_looks_and_copies_as_before(traced):
    echo = Echo()
    echo._usage_lock = None  # CrewAI's own lock cannot be pickled
    echo.args_schema = None  # nor can the schema that it generates
    echo.cache_function = None  # nor, in CrewAI 1.10, this default
    signature = inspect.signature(echo._run)
    with spans.start("flow", "direct").entered():
        assert inspect.signature(echo._run) == signature
        assert echo._run == echo._run
        assert copy.deepcopy(echo._run)("x") == "x"
        assert pickle.loads(pickle.dumps(echo._run))("x") == "x"
        assert pickle.loads(pickle.dumps(echo)).name == copy.copy(echo).name == "policy_lookup"


def test_a_mocked_body_is_counted_and_stays_a_mock(traced):
    echo = Echo()
    with spans.start("flow", "direct").entered(), mock.patch.object(echo, "_run", return_value="m"):
        assert echo.run(query="x") == "m"
        echo._run.assert_called_once_with(query="x")
    assert outcomes(traced) == [("policy_lookup", "ok", 1)]


def test_the_very_exception_of_the_body_reaches_its_caller(world, traced):
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    error = Frozen(7)

    def body():
        raise error

    span, caught = spans.start("flow", "direct"), None
    with span.entered():
        try:
            world.tool(body=body).run(query="x")
        except Frozen as raised:
            caught = raised
    assert caught is error


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.recursive(
        st.none() | st.floats() | st.text() | st.binary() | st.builds(object),
        lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
        max_leaves=5,
    )
)
def test_any_value_passes_through_untouched(traced, value):
    with spans.start("flow", "direct").entered() as flow:
        assert Echo().run(value) is value
    assert "tool" not in flow.run.missed_kinds


@both_protocols
@pytest.mark.parametrize("broken", ["__init__", "enter", "finish"])
@pytest.mark.faulty
def test_a_fault_of_ours_blinds_the_run_and_spares_the_crew(
    world, traced, monkeypatch, model, broken
):
    monkeypatch.setattr(LiveToolCall, broken, lambda *_, **__: 1 / 0)
    assert "approved" in run(world, [LOOKUP], world.tool(), model=model).raw
    assert world.executed == ["policy_lookup"]
    assert blind_runs(traced) == [True]


def test_a_missing_seam_warns_once_and_blinds_every_run(world, monkeypatch, caplog, request):
    monkeypatch.delattr(CacheHandler, "read")
    traced = request.getfixturevalue("traced")
    run(world, [], world.tool())
    run(world, [], world.tool())
    assert blind_runs(traced) == [True, True]
    assert caplog.text.count("CacheHandler.read") == 1
