"""Lists the seams: every name that crewtrace patches in another library, and what needs it.

A seam that should exist and does not is reported, and each run is marked with the kinds of span
that need it. So a name that a new release has changed leaves rules undecided, and never passed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import crewai

from crewtrace.conventions import Kind
from crewtrace.integrations.call_scopes import scoped
from crewtrace.integrations.crewai import (
    agents,
    checkpoints,
    crews,
    flows,
    llm_classes,
    loops,
    processes,
    remote_agents,
    services,
    tasks,
    threads,
)
from crewtrace.integrations.crewai.tools import (
    available_functions,
    bodies,
    guard_hook,
    mcp,
    native,
    outcomes,
    react,
)
from crewtrace.integrations.llm_clients import streams, transports
from crewtrace.integrations.patches import Wrap
from crewtrace.tracing import application_spans

Need = Kind | Literal["replay", "isolation", "linking a checkpoint to its run", "human input"]


@dataclass(frozen=True)
class Seam:
    target: str  # module:function, or module:Class.method
    wrap: Wrap | None  # None for one that is reached another way, or patched only by a test
    needed_for: tuple[Need, ...]
    since: str = "0"  # the first CrewAI that has it
    until: str | None = None  # the first that no longer does
    reach: Literal["here", "subclasses", "importers"] = "here"
    library: str = ""  # what must be installed for it to exist, if CrewAI does not import that

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def class_name(self) -> str:
        return self.target.partition(":")[2].rpartition(".")[0]

    @property
    def name(self) -> str:
        return self.target.partition(":")[2].rpartition(".")[2]

    @property
    def is_optional(self) -> bool:
        return bool(self.library)

    @property
    def absence(self) -> str:
        owner = "CrewAI" if self.module.startswith("crewai.") else self.library or "Python"
        return f"this version of {owner} has no {self.target}"

    def is_expected(self) -> bool:
        installed = _release(crewai.__version__)
        return _release(self.since) <= installed and not (
            self.until and _release(self.until) <= installed
        )


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _on(owner: str, *needed_for: Need, **options: Any) -> Callable[..., list[Seam]]:
    """Return a function from the wrapper of each name in a module or class to their seams."""

    def seams(**wraps: Wrap | None) -> list[Seam]:
        joint = "." if ":" in owner else ":"
        return [Seam(owner + joint + name, w, needed_for, **options) for name, w in wraps.items()]

    return seams


_CALLS: tuple[Need, ...] = ("tool", "llm", "embedding")  # lost when work loses its run
_RUN: tuple[Need, ...] = ("crew", *_CALLS)  # lost when a kickoff has no span


def _kickoffs() -> Iterator[Seam]:
    yield from _on("crewai.crew:Crew", *_RUN)(
        kickoff=scoped(crews.kickoff),
        kickoff_async=scoped(crews.kickoff),
        akickoff=scoped(crews.kickoff),
        replay=scoped(crews.replay),
    )
    yield from _on("crewai.crew:Crew", "crew")(copy=scoped(crews.copied))
    yield from _on("crewai.project.annotations", "crew")(_call_method=scoped(crews.built_by_class))
    for module, era in (("flow", {"until": "1.14.7"}), ("runtime", {"since": "1.14.7"})):
        yield from _on(f"crewai.flow.{module}:Flow", "flow", *_CALLS, **era)(
            kickoff=scoped(flows.kickoff),
            kickoff_async=scoped(flows.kickoff),
            resume=scoped(flows.resume),
            resume_async=scoped(flows.resume),
        )
        yield from _on(f"crewai.flow.{module}:Flow", "method", **era)(
            _execute_method=flows.in_users_flows(flows.method),
            _execute_listeners=flows.in_users_flows(flows.listeners),
        )
    yield from _on("crewai.agent.core:Agent", "agent", *_RUN)(
        kickoff=scoped(agents.kickoff_unless_deferred), kickoff_async=scoped(agents.kickoff)
    )
    yield from _on("crewai.lite_agent:LiteAgent", "agent", *_RUN)(
        kickoff=scoped(agents.kickoff), kickoff_async=scoped(agents.kickoff)
    )


def _checkpoints() -> Iterator[Seam]:
    # Without these, a restored run would pass for a whole one.
    for owner, era in (
        ("crew:Crew", {"since": "1.14"}),
        ("agents.agent_builder.base_agent:BaseAgent", {"since": "1.14"}),
        ("flow.flow:Flow", {"since": "1.14", "until": "1.14.7"}),
        ("flow.runtime:Flow", {"since": "1.14.7"}),
    ):
        yield from _on(f"crewai.{owner}", *_CALLS, **era)(
            from_checkpoint=scoped(checkpoints.restore)
        )
    for provider in ("json_provider:JsonProvider", "sqlite_provider:SqliteProvider"):
        yield from _on(
            f"crewai.state.provider.{provider}", "linking a checkpoint to its run", since="1.14"
        )(
            checkpoint=checkpoints.note_run,
            acheckpoint=checkpoints.note_run,
            from_checkpoint=scoped(checkpoints.read),
        )


def _tasks_and_agents() -> Iterator[Seam]:
    yield from _on("crewai.task:Task", "task", "isolation")(
        _execute_core=scoped(tasks.execute), _aexecute_core=scoped(tasks.execute)
    )
    conditional = "crewai.tasks.conditional_task:ConditionalTask"
    yield from _on(conditional, "task")(get_skipped_task_output=scoped(tasks.skipped))
    yield from _on(conditional, "isolation")(should_execute=None)
    yield from _on("crewai.crew:Crew", "isolation")(_interpolate_inputs=None)
    yield from _on("crewai.crew:Crew", "task")(_handle_crew_planning=scoped(crews.planning))
    attempts = dict.fromkeys(("execute_task", "aexecute_task"), scoped(agents.attempt))
    base = "crewai.agents.agent_builder.base_agent:BaseAgent"
    yield from _on(base, "agent", reach="subclasses")(**attempts)
    yield from _on("crewai.agent.core:Agent", "agent")(
        **attempts,
        _execute_and_build_output=scoped(agents.answer),
        _execute_and_build_output_async=scoped(agents.answer),
    )
    yield from _on("crewai.lite_agent:LiteAgent", "agent")(_execute_core=scoped(agents.answer))

    yield from _on("crewai.a2a.wrapper", "agent", library="a2a")(
        _execute_task_with_a2a=scoped(remote_agents.attempt),
        _aexecute_task_with_a2a=scoped(remote_agents.attempt),
        _kickoff_with_a2a=scoped(remote_agents.kickoff),
        _akickoff_with_a2a=scoped(remote_agents.kickoff),
    )
    yield from _on("crewai.a2a.wrapper", "tool", "agent", library="a2a")(
        execute_a2a_delegation=remote_agents.watch_delegation,
        aexecute_a2a_delegation=remote_agents.watch_delegation,
    )
    yield from _on("crewai.a2a.wrapper", "replay", library="a2a")(
        _fetch_agent_cards_concurrently=None, _afetch_agent_cards_concurrently=None
    )


def _questions() -> Iterator[Seam]:
    for module, era in (("flow", {"until": "1.14.7"}), ("runtime", {"since": "1.14.7"})):
        yield from _on(f"crewai.flow.{module}:Flow", "human input", **era)(
            _request_human_feedback=None
        )
    yield from _on("crewai.flow.async_feedback.providers:ConsoleProvider", "human input")(
        request_feedback=None, request_input=None
    )
    yield from _on("crewai.core.providers.human_input:SyncHumanInputProvider", "human input")(
        handle_feedback=None, handle_feedback_async=None
    )


def _executors() -> Iterator[Seam]:
    turns = dict.fromkeys(
        ("get_llm_response", "handle_max_iterations_exceeded"), scoped(loops.turn)
    )
    loop = scoped(loops.loop)
    for package, era in (("experimental", {"until": "1.15.29"}), ("agents", {"since": "1.15.29"})):
        module = f"crewai.{package}.agent_executor"
        yield from _on(module, "step", **era)(**turns)
        yield from _on(f"{module}:AgentExecutor", "step", **era)(
            invoke=loop, ainvoke=loop, invoke_async=loop
        )
        yield from _on(f"{module}:AgentExecutor", "tool", **era)(
            _execute_single_native_tool_call=native.watch_call,
            _should_parallelize_native_tool_calls=native.note_batch,
        )

    old = "crewai.agents.crew_agent_executor"
    yield from _on(old, "step", until="1.15.29")(**turns, aget_llm_response=scoped(loops.turn))
    yield from _on(f"{old}:CrewAgentExecutor", "step", until="1.15.29")(invoke=loop, ainvoke=loop)
    yield from _on(f"{old}:CrewAgentExecutor", "tool", until="1.15.29")(
        _execute_single_native_tool_call=native.watch_call,
        _handle_native_tool_calls=native.watch_batch,
    )

    yield from _on("crewai.lite_agent", "step")(**turns)
    yield from _on("crewai.lite_agent:LiteAgent", "step")(_invoke_loop=loop)

    planned = "crewai.agents.step_executor"
    yield from _on(f"{planned}:StepExecutor", "step", since="1.11")(
        execute=scoped(loops.part_of_plan)
    )
    yield from _on(f"{planned}:StepExecutor", "tool", since="1.11")(
        _execute_native_tool_calls=native.watch_batch
    )
    yield from _on(planned, "tool", since="1.11")(execute_single_native_tool_call=native.watch_call)
    yield from _on("crewai.agents.planner_observer:PlannerObserver", "step", since="1.11")(
        observe=scoped(services.plan_review)
    )
    yield from _on("crewai.utilities.reasoning_handler:AgentReasoning", "step")(
        handle_agent_reasoning=scoped(services.plan)
    )


def _services() -> Iterator[Seam]:
    for module in ("crewai.task", "crewai.agent.core", "crewai.lite_agent"):
        yield from _on(module, "guardrail")(process_guardrail=scoped(services.guardrail))
    yield from _on("crewai.memory.unified_memory:Memory", "memory", "replay")(
        recall=services.of_memory(services.recall),
        remember=services.of_memory(services.remember),
        _background_encode_batch=services.of_memory(services.remember_many),
        extract_memories=scoped(services.extract),
    )
    yield from _on("crewai.knowledge.knowledge:Knowledge", "knowledge")(
        query=scoped(services.search),
        aquery=scoped(services.search),
        add_sources=scoped(services.load),
        aadd_sources=scoped(services.load),
    )
    yield from _on("crewai.agent.core:Agent", "knowledge")(
        _get_knowledge_search_query=scoped(services.write_query)
    )


def _work_elsewhere() -> Iterator[Seam]:
    yield from _on("threading:Thread", *_CALLS)(start=threads.link_thread, join=threads.note_join)
    yield from _on("multiprocessing.process:BaseProcess", *_CALLS, library="multiprocessing")(
        start=processes.link_process, join=threads.note_join
    )
    yield from _on("concurrent.futures:ThreadPoolExecutor", *_CALLS)(submit=threads.carry_job)
    yield from _on(
        "concurrent.futures.process:ProcessPoolExecutor", *_CALLS, library="concurrent.futures"
    )(submit=processes.carry_job)
    yield from _on("multiprocessing.pool:Pool", *_CALLS, library="multiprocessing")(
        **dict.fromkeys(
            ("apply_async", "_map_async", "imap", "imap_unordered"), processes.carry_pool_job
        )
    )
    yield from _on("crewai.task:Task", *_CALLS)(
        execute_async=scoped(threads.leave_task), _execute_task_async=scoped(threads.take_task)
    )
    yield from _on("crewai.agent.core:Agent", *_CALLS)(
        _execute_with_timeout=scoped(threads.leave_timed_task),
        _execute_without_timeout=scoped(threads.take_timed_task),
    )
    yield from _on("crewai.utilities.agent_utils", "llm", until="1.15.24")(
        _asummarize_chunks=threads.carry_into_coroutine
    )
    # A stream's work starts when it is read. Without these it is still a run, but has no labels.
    streaming, carry = "crewai.utilities.streaming", threads.carry_into_stream
    yield from _on(streaming, "crew", reach="importers")(
        create_chunk_generator=carry, create_async_chunk_generator=carry
    )
    yield from _on(streaming, "flow", reach="importers", since="1.15.2")(
        create_frame_generator=carry, create_async_frame_generator=carry
    )
    yield from _on("opentelemetry.sdk.trace:Span", "other")(
        start=application_spans.noting_start, end=application_spans.noting_end
    )


def _tools() -> Iterator[Seam]:
    yield from _on("crewai.tools.base_tool:BaseTool", "tool")(
        run=bodies.entry_to("_run"),
        arun=bodies.entry_to("_arun"),
        __getattribute__=bodies.watch_overrides,
    )
    yield from _on("crewai.tools.base_tool:BaseTool", "tool")(_run=None, _arun=None)
    yield from _on("crewai.tools.base_tool:Tool", "tool")(
        run=bodies.entry_to("func"), arun=bodies.entry_to("_arun")
    )
    yield from _on("crewai.tools.structured_tool:CrewStructuredTool", "tool")(
        invoke=bodies.entry_to("func"), ainvoke=bodies.entry_to("func")
    )
    yield from _on("crewai.utilities.tool_utils", "tool", reach="importers")(
        execute_tool_and_check_finality=react.watch_action,
        aexecute_tool_and_check_finality=react.watch_action,
    )
    yield from _on("crewai.tools.tool_usage:ToolUsage", "tool")(
        parse_tool_calling=react.watch_parsing, _remember_format=react.note_reminder
    )
    model = "crewai.llms.base_llm:BaseLLM"
    yield from _on(model, "tool")(_handle_tool_execution=available_functions.watch_native)
    yield from _on(model, "tool", since="1.15.52")(
        _ahandle_tool_execution=available_functions.watch_native
    )
    yield from _on("crewai.llm:LLM", "tool")(_handle_tool_call=available_functions.watch_litellm)

    hooks = "crewai.hooks.tool_hooks"
    yield from _on(f"{hooks}:ToolCallHookContext", "tool")(__init__=outcomes.watch_hooks)
    yield from _on(hooks, "tool", reach="importers", since="1.15.3")(
        run_before_tool_call_hooks=guard_hook.after_the_hooks
    )
    yield from _on(hooks, "tool", reach="importers")(
        get_before_tool_call_hooks=guard_hook.around_the_hooks
    )
    yield from _on("crewai.tools.tool_failure", "tool", reach="importers", since="1.15.44")(
        handle_tool_failure=guard_hook.unless_blocked
    )
    yield from _on("crewai.agents.cache.cache_handler:CacheHandler", "tool")(
        read=outcomes.watch_cache
    )
    yield from _on("crewai.events.types.tool_usage_events:ToolUsageErrorEvent", "tool")(
        __init__=outcomes.watch_error
    )
    yield from _on("crewai.tools.agent_tools.base_agent_tools:BaseAgentTool", "tool")(
        _execute=outcomes.watch_delegation
    )


def _mcp() -> Iterator[Seam]:
    for tool in ("mcp_native_tool:MCPNativeTool", "mcp_tool_wrapper:MCPToolWrapper"):
        yield from _on(f"crewai.tools.{tool}", "tool")(
            __init__=mcp.note_tool, _run_async=outcomes.watch_mcp_attempt
        )
    resolver = "crewai.mcp.tool_resolver:MCPToolResolver"
    yield from _on(resolver, "tool", "replay")(
        _resolve_native=scoped(mcp.discover), _resolve_external=scoped(mcp.discover)
    )
    yield from _on(resolver, "tool", "replay", since="1.15.55")(
        _list_server_tools=scoped(mcp.discover)
    )
    yield from _on(resolver, "replay")(_get_mcp_tool_schemas=None)
    yield from _on("crewai.mcp.client:MCPClient", "replay")(connect=None, list_tools=None)
    # Where CrewAI has a session of its own, other tools may still use the library's.
    for session in (
        _on("mcp.client.session:ClientSession", "tool", library="mcp"),
        _on("crewai.mcp.session:MCPSession", "tool", since="1.15.55"),
    ):
        yield from session(
            initialize=mcp.note_server_name,
            list_tools=mcp.note_listing,
            call_tool=outcomes.watch_mcp_answer,
        )


def _models() -> Iterator[Seam]:
    model = "crewai.llms.base_llm:BaseLLM"
    yield from _on(model, "llm", "replay", reach="subclasses")(
        call=llm_classes.watch_call, acall=llm_classes.watch_call
    )
    yield from _on(model, "llm")(_track_token_usage_internal=llm_classes.note_usage)
    yield from _on("crewai.utilities.internal_instructor:InternalInstructor", "llm", "replay")(
        to_pydantic=llm_classes.watch_instructor
    )

    def client(owner: str, library: str) -> Callable[..., list[Seam]]:
        return _on(owner, "llm", "embedding", library=library)

    for httpx in ("httpx", "httpx2"):
        for sender in (f"{httpx}:Client", f"{httpx}:AsyncClient"):
            yield from client(sender, httpx)(send=transports.watch_http)
            yield from _on(sender, "replay", library=httpx)(_send_single_request=None)
        yield from client(f"{httpx}:Response", httpx)(
            iter_bytes=streams.watch_body, aiter_bytes=streams.watch_body
        )
    yield from client("requests:Session", "requests")(send=transports.watch_http)
    yield from client("requests:Response", "requests")(iter_content=streams.watch_body)
    yield from _on("requests.adapters:HTTPAdapter", "replay", library="requests")(send=None)

    # These go through aiohttp or urllib3, whose streams cannot be watched as simply.
    yield from client("google.genai._api_client:BaseApiClient", "google.genai")(
        async_request=transports.watch_gemini, async_request_streamed=transports.watch_gemini
    )
    azure = "azure.ai.inference"
    yield from client(f"{azure}.aio:ChatCompletionsClient", azure)(complete=transports.watch_azure)
    yield from client(f"{azure}.models:AsyncStreamingChatCompletions", azure)(
        __anext__=streams.watch_events
    )
    for boto, prefix in (("botocore", ""), ("aiobotocore", "Aio")):
        yield from client(f"{boto}.client:{prefix}BaseClient", boto)(
            _make_api_call=transports.watch_bedrock
        )
        yield from client(f"{boto}.eventstream:{prefix}EventStream", boto)(
            _parse_event=streams.watch_events
        )
    yield from client("aiobotocore.eventstream:AioEventStream", "aiobotocore")(
        __aiter__=streams.wait_for_bedrocks_bill
    )
    yield from _on("botocore.httpsession:URLLib3Session", "replay", library="botocore")(send=None)


SEAMS: tuple[Seam, ...] = (
    *_kickoffs(),
    *_checkpoints(),
    *_tasks_and_agents(),
    *_questions(),
    *_executors(),
    *_services(),
    *_work_elsewhere(),
    *_tools(),
    *_mcp(),
    *_models(),
)
