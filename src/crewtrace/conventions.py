"""Names the attributes of spans: the OpenTelemetry GenAI conventions, and our own.

The constants in opentelemetry-semantic-conventions are deprecated, so the strings live here.
Attributes marked JSON hold JSON text, which stays valid even when a value in it is cut.
"""

from typing import Any, Literal, get_args

Kind = Literal[
    "crew",
    "flow",
    "method",
    "task",
    "agent",
    "step",
    "llm",
    "embedding",
    "tool",
    "guardrail",
    "memory",
    "knowledge",
    "other",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
Outcome = Literal["ok", "cached", "error", "blocked"]

SCOPE_NAME = "crewtrace"
CUT_MARK = "…[cut]"  # stands where part of a value was left out

# On every span of a run, the application's own included.
RUN_ID = "crewtrace.run.id"  # 32 hex digits; the trace id when the run starts the trace
CASE = "crewtrace.case"
EXPERIMENT = "crewtrace.experiment"
USER = "user.id"
SESSION = "session.id"
CONVERSATION = "gen_ai.conversation.id"  # the session again, under the GenAI conventions' name
# After a pause or a checkpoint: the run that the work began in, or its own id if that is unknown.
FIRST_RUN_ID = "crewtrace.run.first_id"

# On every span that crewtrace makes.
KIND = "crewtrace.kind"
SUBJECT = "crewtrace.subject"  # the bare name of the crew, flow, method, task, agent, tool or model
CUT = "crewtrace.cut"  # names of this span's attributes that were shortened
ERROR_TYPE = "error.type"
OPERATION = "gen_ai.operation.name"

# Among a run's `unseen`: tokens were left out, since other spans may state them too.
OVERLAP = "overlap"

# On a run's top span. A span is first spooled with no end time; its finished copy replaces that.
RUN_ROOT = "crewtrace.run.root"
RUN_SPANS = "crewtrace.run.spans"  # spans of the run ended by then, this one included
RUN_BLIND = "crewtrace.run.blind"  # kinds that capture may have missed: "tool", "llm", ...
GIT_COMMIT = "vcs.ref.head.revision"
METADATA = "crewtrace.metadata"  # JSON
VARIANT = "crewtrace.variant"  # a key of the metadata: an experiment changed this run's crew
TURN = "crewtrace.turn"  # a key of the metadata: which turn of a suite's conversation a run is
# Only until the top span ends.
HEARTBEAT = "crewtrace.run.heartbeat"  # the three numbers of `model.heartbeat.Heartbeat`
PROCESS = "crewtrace.run.process"  # a digest of the machine, and the process's id

# On crew, flow, method, task, agent, guardrail, memory and knowledge spans.
WORKFLOW_NAME = "gen_ai.workflow.name"
AGENT_NAME = "gen_ai.agent.name"
INPUTS = "crewtrace.inputs"  # JSON
OUTPUT = "crewtrace.output"  # text; JSON when the output is structured
DEFINITION = "crewtrace.definition"  # JSON, on each kickoff; see docs/spans.md
FLOW_STATE = "crewtrace.flow.state"  # JSON, as the Flow ended
ROUTE = "crewtrace.flow.route"  # the label that a router method returned
PAUSED = "crewtrace.flow.paused"  # true on a Flow and a method that stopped to wait for a person
SKIPPED = "crewtrace.skipped"  # true on a task that did not run
RETRY = "crewtrace.retry"  # true on an agent span that repeats failed or rejected work
GUARDRAIL_PASSED = "crewtrace.guardrail.passed"
# The keys that name a retrieved document's source. An id names a chunk as often, so it is not one.
SOURCE_KEYS = ("source", "source_id", "doc_uri", "file_path", "file_name", "url")

# On steps.
STEP_NUMBER = "crewtrace.step.number"  # from 1, within one execution of an agent
THOUGHT = "crewtrace.step.thought"

# On model calls. Input includes both cache counts, and output includes reasoning.
PROVIDER = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
RESPONSE_MODEL = "gen_ai.response.model"
RESPONSE_ID = "gen_ai.response.id"
FINISH_REASONS = "gen_ai.response.finish_reasons"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHED_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
HOUR_CACHE_WRITE_TOKENS = "crewtrace.usage.cache_write_1h.input_tokens"  # part of the cache writes
AUDIO_INPUT_TOKENS = "gen_ai.usage.audio.input_tokens"
AUDIO_OUTPUT_TOKENS = "gen_ai.usage.audio.output_tokens"
IMAGE_INPUT_TOKENS = "gen_ai.usage.image.input_tokens"
IMAGE_OUTPUT_TOKENS = "gen_ai.usage.image.output_tokens"
SERVICE_TIER = "gen_ai.response.service_tier"  # set only where list prices are not for it
LIST_PRICE_TIERS = (None, "auto", "default", "standard", "on_demand")
COST_USD = (
    "crewtrace.cost_usd"  # the user's own price, or the reply's; otherwise the fold prices it
)
REFUSED = "crewtrace.llm.refused"  # true when the call failed and nothing can have been billed
INPUT_MESSAGES = "gen_ai.input.messages"  # JSON
OUTPUT_MESSAGES = "gen_ai.output.messages"  # JSON
SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"  # JSON

# Earlier names, the conventions' or our own. Both are written, and both are read.
OLD_NAMES = {
    CACHE_WRITE_TOKENS: "gen_ai.usage.cache_creation.input_tokens",
    AUDIO_INPUT_TOKENS: "crewtrace.usage.audio.input_tokens",
    AUDIO_OUTPUT_TOKENS: "crewtrace.usage.audio.output_tokens",
    IMAGE_INPUT_TOKENS: "crewtrace.usage.image.input_tokens",
    IMAGE_OUTPUT_TOKENS: "crewtrace.usage.image.output_tokens",
    SERVICE_TIER: "crewtrace.service_tier",
}

# On tool calls.
TOOL_NAME = "gen_ai.tool.name"
TOOL_CALL_ID = "gen_ai.tool.call.id"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"  # JSON, as the body received them
TOOL_TYPED_ARGUMENTS = "crewtrace.tool.typed_arguments"  # JSON, as the model wrote them, if not so
TOOL_GENERATED = "crewtrace.tool.generated_arguments"  # names of those that a default factory made
TOOL_ALIAS = "crewtrace.tool.alias"  # another name that rules know it by, such as CrewAI's
TOOL_SERVER = "crewtrace.tool.server"  # the MCP server or remote agent that answers it
TOOL_HOSTED = "crewtrace.tool.hosted"  # true when the model's provider ran it
TOOL_BILLED_USES = "crewtrace.tool.billed_uses"  # of a hosted tool
TOOL_RESULT = "gen_ai.tool.call.result"
TOOL_OUTCOME = "crewtrace.tool.outcome"
TOOL_EXECUTIONS = "crewtrace.tool.executions"
TOOL_DELEGATION = "crewtrace.tool.delegation"  # true when the tool hands work to another agent
TOOL_MOCKED = "crewtrace.tool.mocked"  # true when a mock answered in the place of the body

# On a model call or tool call answered from a recording, and on the spans inside it.
REPLAYED = "crewtrace.replayed"
# On a model call that `--reuse` answered from a recording, beside REPLAYED.
REUSED = "crewtrace.reused"
RECORDED_TOKENS = "crewtrace.recorded_run.tokens"  # input and output of the whole recorded run

# The event that carries a live verdict, on a run's top span.
EVALUATION_EVENT = "gen_ai.evaluation.result"
EVALUATION_NAME = "gen_ai.evaluation.name"
EVALUATION_VALUE = "gen_ai.evaluation.score.value"  # 1 for a pass, 0 for a failure
EVALUATION_LABEL = "gen_ai.evaluation.score.label"  # pass, fail or undecided
EVALUATION_EXPLANATION = "gen_ai.evaluation.explanation"  # may quote content
RULE_SEVERITY = "crewtrace.rule.severity"  # also tells our verdicts from other evaluators'
RULE_SPAN_ID = "crewtrace.rule.span_id"  # the first offending span

# On the span that carries a person's score, with EVALUATION_NAME and EVALUATION_VALUE.
SCORE_SPAN = "crewtrace score"
SCORED_ID = "crewtrace.score.run_id"  # or the id of the run's trace
SCORER = "crewtrace.score.scorer"
SCORE_SOURCE = "crewtrace.score.source"  # person, unless it says model
SCORED_SPAN_ID = "crewtrace.score.span_id"
SCORE_REASON = EVALUATION_EXPLANATION

# On a tool call that the guard objected to, and on the top span of a run that passed a budget.
GUARD_ACTION = "crewtrace.guard.action"  # blocked, stopped; in a dry run, would block, would stop
GUARD_RULES = "crewtrace.guard.rules"  # their sentences

# Content: what CREWTRACE_CONTENT and the export opt-in leave out.
TOOL_CONTENT = frozenset({TOOL_ARGUMENTS, TOOL_TYPED_ARGUMENTS, TOOL_RESULT})
# Where other instrumentations, whose spans may be inside a run, keep prompts and answers.
FOREIGN_CONTENT = (
    *("gen_ai.prompt", "gen_ai.completion", "gen_ai.content.", "gen_ai.tool.definitions"),
    *("input.value", "output.value", "llm.input_messages", "llm.output_messages", "llm.prompt"),
    *("llm.tools", "traceloop.entity.input", "traceloop.entity.output", "retrieval.documents"),
    *("mlflow.spanInputs", "mlflow.spanOutputs", "exception.message", "exception.stacktrace"),
    *("gen_ai.retrieval.documents", "gen_ai.retrieval.query", "gen_ai.memory.records"),
    *("gen_ai.memory.query", "langfuse.observation.input", "langfuse.observation.output"),
    *("langfuse.trace.input", "langfuse.trace.output"),
)
MESSAGE_CONTENT = frozenset(
    {INPUT_MESSAGES, OUTPUT_MESSAGES, SYSTEM_INSTRUCTIONS, INPUTS, OUTPUT, FLOW_STATE, THOUGHT}
)

# Providers' words for why a reply ended, under the conventions' word for each.
FINISH_REASON_WORDS = {
    "stop": ("end_turn", "stop_sequence"),
    "tool_call": ("tool_calls", "tool_use"),
    "length": ("max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"),
    "content_filter": (
        *("content_filtered", "content-filter", "guardrail_intervened", "refusal", "safety"),
        *("recitation", "blocklist", "prohibited_content", "spii", "image_safety"),
    ),
}
_FINISH_REASONS = {word: reason for reason, words in FINISH_REASON_WORDS.items() for word in words}


def both_names(name: str) -> tuple[str, str]:
    return name, OLD_NAMES[name]


def with_old_names(attributes: dict[str, Any]) -> dict[str, Any]:
    return attributes | {
        old: attributes[new] for new, old in OLD_NAMES.items() if new in attributes
    }


def finish_reason(stated: object) -> str:
    """Return the conventions' word for a provider's finish reason, or that reason in lower case."""
    word = str(stated).lower().rpartition(".")[2]  # an enum may come with its class
    return _FINISH_REASONS.get(word, word)
