"""A call's arguments are those that its body received. What the model typed is kept beside them."""

import asyncio
import json
import uuid
from enum import Enum
from typing import Annotated

import pytest
from crewai.llms.base_llm import BaseLLM
from crewai.tools import BaseTool, tool
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PlainSerializer,
    create_model,
    field_validator,
)

from crewtrace.integrations.crewai.tools import available_functions as by_model
from crewtrace.integrations.crewai.tools import schemas
from crewtrace.tracing import spans
from tests.support.model_server import call
from tests.support.tool_calls import arguments, both_protocols, column, outcomes, run

pytest_plugins = ["tests.support.tool_calls"]


@tool("purge")
def purge(table: str, force: bool = False, env: str = "prod") -> str:
    """Purge a table."""
    return "purged"


def typed(traced):
    return [json.loads(text) for text in column(traced, "typed_arguments")]


@both_protocols
def test_defaults_and_coercion_are_applied(world, traced, model):
    run(world, [call("purge", table="t", force=1, unknown="x")], purge, model=model)
    assert json.dumps(arguments(traced)) == '[{"table": "t", "force": true, "env": "prod"}]'
    assert json.dumps(typed(traced)) == '[{"table": "t", "force": 1, "unknown": "x"}]'


@both_protocols
def test_a_default_of_the_body_that_its_schema_lacks_counts_and_validators_run_once(
    world, traced, model
):
    validated = []

    class Table(BaseModel):
        table: str

        @field_validator("table")
        @classmethod
        def lower(cls, name):
            validated.append(name)
            return name.lower()

    class Purge(BaseTool):
        def _run(self, table: str, env: str = "prod", client: object = object()) -> str:
            return "purged"

    purging = Purge(name="purge", description="Purge.", args_schema=Table)
    run(world, [call("purge", table="USERS")], purging, model=model)
    assert arguments(traced) == [{"table": "users", "env": "prod"}]
    assert validated == ["USERS"]


def test_a_cached_or_blocked_call_has_what_the_body_would_have_got(world, traced, tool_hooks):
    tool_hooks.register_before_tool_call_hook(lambda hook: hook.tool_input["table"] != "users")
    replies = [call("purge", table=name) for name in ("t", "t", "users")]
    run(world, replies, purge, cache=True)
    assert [outcome for _, outcome, _ in outcomes(traced)] == ["ok", "cached", "blocked"]
    assert [each["env"] for each in arguments(traced)] == ["prod"] * 3


class Noting(BaseModel):
    def model_post_init(self, _context):
        pass


@pytest.mark.parametrize(
    ("field", "runs_code"),
    [
        ((int | None, Field(3, description="Days", gt=0)), False),
        ((list[create_model("Row", metadata=(dict, ...))], Field(default_factory=list)), False),
        ((Enum("Env", ["prod"]), ...), False),
        ((int, Field(default_factory=iter([1]).__next__)), True),
        ((list[create_model("Row", metadata=(Annotated[int, AfterValidator(abs)], 1))], ...), True),
        ((Annotated[int, PlainSerializer(abs)], ...), True),
        ((Noting, ...), True),
    ],
)
def test_only_a_schema_with_no_code_of_the_users_is_run_ahead_of_crewai(field, runs_code):
    assert schemas.runs_code(create_model("Arguments", value=field)) is runs_code


def test_arguments_that_do_not_fit_stay_as_typed(world, traced):
    run(world, [call("purge", force="perhaps")], purge)
    assert arguments(traced) == typed(traced) == [{"force": "perhaps"}]


def test_a_direct_call_and_a_plain_function_have_their_defaults(world, traced):
    def policy_lookup(query, region="EU"):
        return "30 days"

    llm = world.llm(lambda _: call("policy_lookup", query="refunds"))
    offered = [{"type": "function", "function": {"name": "policy_lookup", "parameters": {}}}]
    with spans.start("flow", "direct").entered():
        purge.run("t", True)
        llm.call("Refund?", tools=offered, available_functions={"policy_lookup": policy_lookup})
    assert arguments(traced) == [
        {"table": "t", "force": True, "env": "prod"},
        {"query": "refunds", "region": "EU"},
    ]


def test_a_generated_request_id_does_not_hide_a_repeat(world, traced):
    class Charge(BaseModel):
        amount: int
        request_id: str = Field(default_factory=lambda: uuid.uuid4().hex)

    class Charging(BaseTool):
        def _run(self, amount: int, request_id: str) -> str:
            return "charged"

    charging = Charging(name="charge", description="C", args_schema=Charge)
    charging.cache_function = lambda *_: False
    run(world, [call("charge", amount=5)] * 2, charging)
    assert len({each["request_id"] for each in arguments(traced)}) == 2
    digests = traced.sql("select distinct arguments_digest from stored_spans where kind = 'tool'")
    assert len(digests) == 1


def test_a_function_that_an_llm_class_awaits_is_a_tool_call(traced):
    """CrewAI has `_ahandle_tool_execution` from 1.15.52. Before that, this one stands in."""

    async def handle(self, function_name, function_args, available_functions):
        return await available_functions[function_name](**function_args)

    async def wipe(table, env="prod"):
        await asyncio.sleep(0)
        return "wiped"

    class Model(BaseLLM):
        def call(self, messages):
            raise NotImplementedError

        if not hasattr(BaseLLM, "_ahandle_tool_execution"):
            _ahandle_tool_execution = by_model.watch_native(handle)

    with spans.start("flow", "direct").entered():
        asked = Model(model="m")._ahandle_tool_execution("wipe", {"table": "t"}, {"wipe": wipe})
        assert asyncio.run(asked) == "wiped"
    assert outcomes(traced) == [("wipe", "ok", 1)]
    assert arguments(traced) == [{"table": "t", "env": "prod"}]
    assert column(traced, "result") == ["wiped"]
