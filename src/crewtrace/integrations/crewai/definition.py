"""Describes what a crew, Flow or agent was declared to be, whatever its inputs (docs/spans.md).

Only fields named here are read: serialising an agent, a model or a tool would leak its key.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import lru_cache
from typing import Any

from crewai.utilities.string_utils import sanitize_tool_name

from crewtrace.redaction import remember_secret

Json = dict[str, Any]

# CrewAI 1.10 puts a tool's name and schema in front of its description, and ends them so.
TOOL_HEAD = "\nTool Description: "
_LABEL_WIDTH = 60
_MANAGER_ROLE = "Crew Manager"
_DELEGATION_TOOLS = ("delegate_work_to_coworker", "ask_question_to_coworker")
_CREW_SETTINGS = ("process", "planning", "cache", "max_rpm")
_TASK_SETTINGS = ("async_execution", "human_input", "markdown", "guardrail_max_retries")
_AGENT_SETTINGS = (
    "allow_delegation",
    "max_iter",
    "max_rpm",
    "max_execution_time",
    "max_retry_limit",
    "planning",
    "reasoning",
    "inject_date",
    "system_template",
    "prompt_template",
    "response_template",
)
_PLANNING_SETTINGS = (
    "reasoning_effort",
    "max_attempts",
    "max_steps",
    "system_prompt",
    "plan_prompt",
    "refine_prompt",
)
MODEL_SETTINGS = (
    "model",
    "temperature",
    "top_p",
    "top_k",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "frequency_penalty",
    "presence_penalty",
    "seed",
    "reasoning_effort",
)
_PLAIN = (str, int, float)
_sanitized = lru_cache(maxsize=1024)(sanitize_tool_name)
_MODEL_SECRETS = ("api_key", "aws_secret_access_key", "aws_session_token")


def of_crew(crew: Any) -> Json:
    tools: Json = {}
    agents = by_name((role(agent), _agent(agent, tools)) for agent in agents_of(crew))
    settings = _fields(crew, _CREW_SETTINGS) | {"memory": bool(crew.memory)}
    for name in ("manager_llm", "planning_llm", "function_calling_llm"):
        if llm := vars(crew).get(name):
            settings[name] = _model(llm)
    if settings.get("process") == "hierarchical":
        manager = settings["manager"] = role(crew.manager_agent) or _MANAGER_ROLE
        agents.setdefault(manager, {"role": manager})["tools"] = _delegation_tools(tools)
    tasks = by_name((task_name(task), _task(task, tools)) for task in crew.tasks)
    return {"settings": settings, "tasks": tasks, "agents": agents, "tools": tools}


def of_agent(agent: Any) -> Json:
    tools: Json = {}
    return {"agents": {role(agent): _agent(agent, tools)}, "tools": tools}


def of_flow(flow: Any) -> Json:
    if declared := getattr(flow, "_definition", None):
        methods = list(declared.methods)
        triggers = [
            [method.start, method.listen, method.emit, getattr(method.human_feedback, "emit", None)]
            for method in declared.methods.values()
        ]
    else:
        methods = list(dict.fromkeys([*flow._start_methods, *flow._listeners]))
        # A plain condition is the pair ("OR" or "AND", names).
        conditions = [c[1] if isinstance(c, tuple) else c for c in flow._listeners.values()]
        triggers = [conditions, list(flow._router_paths.values())]
    return {"methods": methods, "labels": sorted(set(_names_in(triggers)) - set(methods))}


def agents_of(crew: Any) -> list[Any]:
    members = [*crew.agents, *(task.agent for task in crew.tasks), crew.manager_agent]
    return list({id(agent): agent for agent in members if agent is not None}.values())


def tool_name(tool: Any) -> str:
    """Return a tool's name as the model sees it."""
    return str(_sanitized(tool.name))


def holders(owner: Any, field: str) -> list[str]:
    """Name the attributes that hold a prompt. A kickoff keeps its template beside it."""
    private = getattr(owner, "__pydantic_private__", None) or {}
    beside = [name for name in (f"_original_{field}", f"_input_{field}") if private.get(name)]
    return [field, *beside] if isinstance(vars(owner).get(field), str) else beside


def task_name(task: Any) -> str:
    """Return a task's name, or else the opening words of its description's template."""
    return str(task.name or "").strip() or _label(_template(task, "description"))


def guardrail_name(guardrail: Any) -> str:
    """Return a function's name, or the opening words of what an LLM guardrail is to check."""
    rule = guardrail if isinstance(guardrail, str) else getattr(guardrail, "description", None)
    if isinstance(rule, str):
        return _label(rule)
    function = getattr(guardrail, "func", guardrail)  # a functools.partial has no name
    return str(getattr(function, "__name__", type(function).__name__))


def _label(text: str) -> str:
    flat = " ".join(text[: _LABEL_WIDTH * 8].split())
    if len(flat) <= _LABEL_WIDTH:
        return flat
    return textwrap.wrap(flat[: _LABEL_WIDTH * 2], _LABEL_WIDTH - 1)[0] + "…"


def _task(task: Any, tools: Json) -> Json:
    described = {
        "description": _template(task, "description"),
        "expected_output": _template(task, "expected_output"),
        "agent": role(task.agent),
        "tools": _tools(task.tools, tools),
        **_fields(task, _TASK_SETTINGS),
        **_guardrails(task),
    }
    if isinstance(task.context, list):
        described["context"] = [task_name(earlier) for earlier in task.context]
    if hasattr(task, "should_execute"):
        described["conditional"] = True
    if schema := task.output_pydantic or task.output_json or getattr(task, "response_model", None):
        described["output"] = {"name": schema.__name__, "fields": list(schema.model_fields)}
    return described


def _agent(agent: Any, tools: Json) -> Json:
    described = {
        "role": role(agent),
        "goal": _template(agent, "goal"),
        "backstory": _template(agent, "backstory"),
        "tools": _tools(agent.tools, tools),
        "llm": _model(agent.llm),
        **_fields(agent, _AGENT_SETTINGS),
        **_guardrails(agent),
    }
    if described.get("allow_delegation"):
        described["tools"] += _delegation_tools(tools)
    if llm := vars(agent).get("function_calling_llm"):
        described["function_calling_llm"] = _model(llm)
    if planning := vars(agent).get("planning_config"):
        described["planning"] = _fields(planning, _PLANNING_SETTINGS)
    return described


def _model(llm: Any) -> Json:
    if isinstance(llm, str):
        return {"model": llm}
    for secret in _fields(llm, _MODEL_SECRETS).values():
        remember_secret(str(secret))
    settings = _fields(llm, MODEL_SETTINGS)
    if isinstance(provider := getattr(llm, "provider", None), str):  # a property in CrewAI 1.10
        settings["provider"] = provider
    return settings


def _tools(declared: Iterable[Any] | None, tools: Json) -> list[str]:
    """Return the tools' names as the model sees them, and add their descriptions to `tools`."""
    named = {tool_name(tool): tool for tool in declared or ()}
    for name, tool in named.items():
        if name not in tools:
            description = str(tool.description).split(TOOL_HEAD, 1)[-1]
            arguments = list(getattr(tool.args_schema, "model_fields", ()))
            tools[name] = {"description": description, "arguments": arguments}
    return list(named)


def _delegation_tools(tools: Json) -> list[str]:
    for name, request in zip(_DELEGATION_TOOLS, ("task", "question"), strict=True):
        tools.setdefault(name, {"description": "", "arguments": [request, "context", "coworker"]})
    return list(_DELEGATION_TOOLS)


def _guardrails(owner: Any) -> Json:
    declared = getattr(owner, "guardrails", None) or getattr(owner, "guardrail", None)
    if not declared:
        return {}
    each = declared if isinstance(declared, list | tuple) else [declared]
    return {"guardrails": [g if isinstance(g, str) else guardrail_name(g) for g in each]}


def role(agent: Any) -> str | None:
    return None if agent is None else _template(agent, "role").strip()


def _template(owner: Any, field: str) -> str:
    # Read directly: pydantic's own way to a private attribute is ten times slower.
    private = getattr(owner, "__pydantic_private__", None) or {}
    return str(private.get(f"_original_{field}") or getattr(owner, field))


def _fields(owner: Any, wanted: Iterable[str]) -> Json:
    """Read the wanted fields that hold a plain value. `getattr` would warn of deprecated ones."""
    held = getattr(owner, "__dict__", {})
    return {
        name: value.value if isinstance(value, Enum) else value
        for name in wanted
        if isinstance(value := held.get(name), _PLAIN)
    }


def by_name(entries: Iterable[tuple[str | None, Any]]) -> Json:
    """Key entries by name, telling namesakes apart as `name`, `name (2)` and so on."""
    named: Json = {}
    for name, entry in entries:
        key, number = str(name), 1
        while key in named:
            number += 1
            key = f"{name} ({number})"
        named[key] = entry
    return named


def _names_in(condition: Any) -> Iterator[str]:
    if isinstance(condition, str):
        yield condition.value if isinstance(condition, Enum) else condition
    elif isinstance(condition, Mapping):
        yield from _names_in([value for key, value in condition.items() if key != "type"])
    elif isinstance(condition, list | tuple):
        for part in condition:
            yield from _names_in(part)
