"""One story in each tool's words, with the quirks of its real spans.

The agent Clerk asks gpt-4o (100 tokens in, 10 out), calls lookup(query="refunds"), which gives
"30 days", asks again (200 in, 20 out), and answers "approved".
"""

import json
from dataclasses import replace

from crewtrace.ingest import otlp_json
from crewtrace.ingest.content import Definitions
from crewtrace.ingest.rows import trace_rows
from crewtrace.model.span import json_text
from tests.store.building import EPOCH_NS, pairs, request, span

CALLS = (100, 10, "tool_calls"), (200, 20, "stop")
ARGUMENTS = '{"query": "refunds"}'


def told(name, attributes, *children, scope="tests", **fields):
    return name, attributes, children, scope, fields


def spans_of(tree):
    """Each span starts after its elder sibling ends, and ends before its parent."""
    clock = iter(range(EPOCH_NS, EPOCH_NS + 10**15, 10**7))

    def walk(node, parent):
        name, attributes, children, scope, fields = node
        start = next(clock)
        below = [one for child in children for one in walk(child, str(start))]
        times = {"startTimeUnixNano": start, "endTimeUnixNano": next(clock), "name": name}
        (made,) = otlp_json.decode(request(span(str(start), parent, attributes) | times | fields))
        return [replace(made, origin=json_text({"scope": scope})), *below]

    return walk(tree, None)


def rows_of(spans):
    rows, (run,) = trace_rows(spans, Definitions())
    return rows, run


def failed(message=""):
    return {"status": {"code": 2, "message": message}}


def event(name, **attributes):
    return {"name": name, "attributes": pairs(attributes)}


def operation(name, **more):
    return {
        "gen_ai.operation.name": name,
        **{f"gen_ai.{k}".replace("__", "."): v for k, v in more.items()},
    }


def usage(given, made, *_):
    return {"gen_ai.usage.input_tokens": given, "gen_ai.usage.output_tokens": made}


def chat(given, made, reason):
    asked = operation("chat", request__model="gpt-4o", response__finish_reasons=[reason])
    return asked | usage(given, made)


def around(call, tool):
    return call(*CALLS[0]), tool, call(*CALLS[1])


def plain_call(*reply):
    return told("chat gpt-4o", chat(*reply))


ANSWER = json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": "approved"}]}])
CLERK = operation("invoke_agent", agent__name="Clerk")
LOOKUP = operation("execute_tool", tool__name="lookup")
ASKED = {"gen_ai.tool.call.arguments": ARGUMENTS}
TOTAL = usage(300, 30)


def conventions(result="30 days"):
    tool = told("execute_tool lookup", LOOKUP | ASKED | {"gen_ai.tool.call.result": result})
    answered = {"gen_ai.output.messages": ANSWER}
    return told("invoke_agent Clerk", CLERK | TOTAL | answered, *around(plain_call, tool))


def inference(kind, **more):
    return {"openinference.span.kind": kind, **{k.replace("__", "."): v for k, v in more.items()}}


def inference_call(given, made, reason, *inside, scope="openinference.openai"):
    counts = {"llm.token_count.prompt": given, "llm.token_count.completion": made}
    said = inference("LLM", llm__model_name="gpt-4o", llm__finish_reason=reason)
    return told("ChatCompletion", said | counts, *inside, scope=scope)


def openinference(result="30 days"):
    given = json.dumps({"args": [], "kwargs": {"query": "refunds"}})
    tool = inference("TOOL", tool__name="lookup", input__value=given, output__value=result)
    return told(
        "support.kickoff",
        inference("CHAIN", crew_id="1", output__value='{"raw": "approved", "pydantic": null}'),
        told(
            "Clerk.decide._execute_core",
            inference("AGENT", graph__node__id="Clerk", task_name="decide"),
            *around(inference_call, told("lookup.run", tool)),
        ),
    )


def native(result="30 days"):
    def said(name, attributes, *children, **more):
        own = {f"crewai.{key}".replace("__", "."): value for key, value in more.items()}
        return told(name, attributes | own | {"crewai.event_name": "completed"}, *children)

    answered = {"gen_ai.tool.call.result": json.dumps(result)}
    on_server = said("execute mcp tool", operation("execute_tool", tool__name="find"))
    return said(
        "execute crew",
        operation("invoke_workflow") | TOTAL,
        said(
            "execute agent",
            operation("invoke_agent", agent__name="9f2c41") | TOTAL,
            *around(
                lambda *reply: said("call llm", chat(*reply)),
                said("call tool", LOOKUP | ASKED | answered, on_server),
            ),
            said("tool failure", LOOKUP),
            agent__role="Clerk",
        ),
        crew__name="support",
        crew__output="approved",
    )


def mlflow(result="30 days"):
    def said(name, kind, *children, **more):
        attributes = {"mlflow.spanType": kind} | {k.replace("__", "."): v for k, v in more.items()}
        return told(name, {key: json.dumps(value) for key, value in attributes.items()}, *children)

    def call(given, made, reason):
        counts = {"input_tokens": given, "output_tokens": made}
        reply = {"choices": [{"finish_reason": reason, "message": {"content": None}}]}
        return said(
            "Completions",
            "CHAT_MODEL",
            model="gpt-4o",
            mlflow__chat__tokenUsage=counts,
            mlflow__spanOutputs=reply,
        )

    given = {"tool_args": {"query": "refunds"}, "call_id": "1"}
    tool = said("lookup", "TOOL", mlflow__spanInputs=given, mlflow__spanOutputs={"result": result})
    return said(
        "support.kickoff",
        "CHAIN",
        said("Clerk", "AGENT", *around(call, tool)),
        agents="[]",
        tasks="[]",
        mlflow__spanOutputs={"raw": "approved"},
        mlflow__chat__tokenUsage={"input_tokens": 300, "output_tokens": 30},
    )


def openlit():
    def said(name, attributes, *children):
        sdk = {"gen_ai.sdk.version": "1", "gen_ai.provider.name": "crewai"}
        return told(name, attributes | sdk, *children)

    tool = LOOKUP | {"gen_ai.tool.input": ARGUMENTS, "gen_ai.tool.output": "30 days"}
    crew = operation("invoke_workflow", execution__mode="sequential", output__messages=ANSWER)
    loop = said(
        "invoke_workflow AgentExecutor",
        operation("invoke_workflow"),
        said("invoke_agent generate_plan", operation("invoke_agent")),
        *around(plain_call, said("execute_tool lookup", tool)),
    )
    clerk = said("invoke_agent Clerk", CLERK | {"gen_ai.agent.id": "1"}, loop)
    return said("invoke_workflow support", crew | TOTAL, clerk)


def traceloop():
    def said(name, kind, given, output, *children):
        entity = {"name": name, "input": json.dumps(given), "output": json.dumps(output)}
        attributes = {f"traceloop.entity.{key}": value for key, value in entity.items()}
        return told(f"{name}.{kind}", attributes | {"traceloop.span.kind": kind}, *children)

    def call(given, made, reason):
        counts = {"gen_ai.usage.prompt_tokens": given, "gen_ai.usage.completion_tokens": made}
        asked = {"llm.request.type": "chat", "gen_ai.request.model": "gpt-4o"}
        return told("openai.chat", asked | counts | {"gen_ai.completion.0.finish_reason": reason})

    given = {"input_str": "{'query': 'refunds'}", "kwargs": {}}
    message = {"lc": 1, "kwargs": {"content": "30 days", "type": "tool"}}
    tool = said("lookup", "tool", given, {"output": message, "kwargs": {}})
    return said("Clerk", "agent", {"args": [], "kwargs": {}}, "approved", *around(call, tool))


def adk():
    def call(*reply, inside=()):
        reply_text = {"gcp.vertex.agent.llm_response": "{}", "gen_ai.system": "gcp.vertex.agent"}
        attributes = {"gen_ai.request.model": "gpt-4o"} | usage(*reply) | reply_text
        return told("call_llm", attributes, plain_call(*reply), *inside)

    content = {"llm_response": "{}", "tool_call_args": ARGUMENTS, "tool_response": "30 days"}
    tool = LOOKUP | {f"gcp.vertex.agent.{key}": value for key, value in content.items()}
    merged = operation("execute_tool", tool__name="(merged tools)")
    tools = told("execute_tool lookup", tool), told("execute_tool (merged)", merged)
    clerk = CLERK | {"gen_ai.output.messages": ANSWER}
    return told("invoke_agent Clerk", clerk, call(*CALLS[0], inside=tools), call(*CALLS[1]))


def vercel():
    def said(name, *children, **more):
        attributes = {f"ai.{key}".replace("__", "."): value for key, value in more.items()}
        return told(name, attributes | {"ai.operationId": name}, *children)

    def call(given, made, reason):
        counts = {"usage__promptTokens": given, "usage__completionTokens": made}
        model = {"model__id": "gpt-4o", "model__provider": "openai.chat"}
        return said(
            "ai.generateText.doGenerate",
            **counts,
            **model,
            response__finishReason=reason.replace("_", "-"),
        )

    tool = said(
        "ai.toolCall",
        toolCall__name="lookup",
        toolCall__args=ARGUMENTS,
        toolCall__result='"30 days"',
    )
    last = {"usage__promptTokens": 200, "usage__completionTokens": 20}
    return said(
        "ai.generateText",
        *around(call, tool),
        **last,
        telemetry__functionId="Clerk",
        response__text="approved",
    )


def strands():
    def said(name, attributes, *children, **contents):
        events = [event(f"gen_ai.{key}".replace("__", "."), **it) for key, it in contents.items()]
        marks = {"gen_ai.event.start_time": "now", "gen_ai.system": "strands-agents"}
        return told(name, attributes | marks, *children, events=events)

    def call(given, made, reason):
        asked = operation("chat", request__model="gpt-4o") | usage(given, made)
        return said("chat", asked, choice={"finish_reason": reason})

    result = {"message": '[{"text": "30 days"}]'}
    tool = said("execute_tool lookup", LOOKUP, tool__message={"content": ARGUMENTS}, choice=result)
    return said(
        "invoke_agent Clerk", CLERK | TOTAL, *around(call, tool), choice={"message": "approved"}
    )


def langsmith():
    def said(name, kind, attributes, *children):
        marks = {"langsmith.span.kind": kind, "gen_ai.system": "langchain"}
        return told(name, attributes | marks, *children)

    result = json.dumps({"output": {"content": "30 days", "type": "tool"}})
    messages = [{"content": "Refund?", "type": "human"}, {"content": "approved", "type": "ai"}]
    tool = LOOKUP | {"gen_ai.prompt": ARGUMENTS, "gen_ai.completion": result}
    return said(
        "Clerk",
        "chain",
        operation("chain", completion=json.dumps({"messages": messages})),
        said("ChatPromptTemplate", "prompt", operation("chat")),
        *around(lambda *it: said("ChatOpenAI", "llm", chat(*it)), said("lookup", "tool", tool)),
    )


def langfuse(result="30 days"):
    def said(name, kind, *inside, **more):
        stated = {f"langfuse.observation.{k}".replace("__", "."): v for k, v in more.items()}
        return told(name, {"langfuse.observation.type": kind} | stated, *inside)

    def call(given, made, reason):
        reply = {"tool_calls": [{"id": "c1"}] if reason == "tool_calls" else None}
        bill = json.dumps({"prompt_tokens": given, "completion_tokens": made})
        stated = {"model__name": "gpt-4o", "usage_details": bill, "output": json.dumps(reply)}
        return said("OpenAI-generation", "generation", **stated)

    tool = said("lookup", "tool", input=f'{{"args": [], "kwargs": {ARGUMENTS}}}', output=result)
    return said("Clerk", "agent", *around(call, tool), output="approved")


def monocle(result="30 days"):
    def said(kind, entities, *inside, events=()):
        marks = {"monocle_apptrace.version": "0.6.6", "workflow.name": "support", "span.type": kind}
        stated = {f"entity.{key}": value for key, value in entities.items()}
        return told("crewai.method", marks | stated, *inside, events=list(events))

    def call(given, made, reason):
        text = "Thought: look\nAction Input: {}" if reason == "tool_calls" else "Final Answer: yes"
        reply = event("data.output", response=json.dumps({"assistant": text}))
        bill = event("metadata", prompt_tokens=given, completion_tokens=made)
        model = {"1.type": "inference.openai", "2.type": "model.llm.gpt-4o", "2.name": "gpt-4o"}
        return said("inference", model, said("inference.modelapi", {}), events=[reply, bill])

    given = event("data.input", input=["input: {'query': 'refunds', 'security_context': {}}"])
    events = given, event("data.output", response=result)
    tool = said(
        "agentic.tool.invocation", {"1.type": "tool.crewai", "1.name": "lookup"}, events=events
    )
    agent = said("agentic.invocation", {"1.name": "Clerk"}, *around(call, tool))
    turn = said("agentic.turn", {}, agent, events=[event("data.output", response="approved")])
    return said("workflow", {}, turn)


def any_agent():
    def call(given, made, reason):
        reply = '[{"tool.name": "lookup"}]' if reason == "tool_calls" else "approved"
        asked = operation("call_llm", request__model="gpt-4o", output=reply)
        return told("call_llm gpt-4o", asked | usage(given, made))

    said = {"gen_ai.tool.args": ARGUMENTS, "gen_ai.output": "30 days"}
    calls = around(call, told("execute_tool lookup", LOOKUP | said))
    return told("invoke_agent [Clerk]", CLERK | {"gen_ai.output": "approved"}, *calls)


DIALECTS = [
    conventions,
    openinference,
    native,
    mlflow,
    openlit,
    traceloop,
    adk,
    vercel,
    strands,
    langsmith,
    langfuse,
    monocle,
    any_agent,
]
