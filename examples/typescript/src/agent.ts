// The agent's loop, with spans named by the OpenTelemetry GenAI conventions.
import { type Attributes, type Span, SpanStatusCode, trace } from "@opentelemetry/api";

import { complete, type Message, MODEL, type ToolCall } from "./model.js";
import { TOOLS } from "./tools.js";

const MOST_TURNS = 8;
const tracer = trace.getTracer("underwriting");

export function underwrite(instruction: string, policyId: string): Promise<string> {
  const attributes = { "gen_ai.agent.name": "Underwriter", "crewtrace.case": policyId };
  return traced("invoke_agent", "Underwriter", attributes, async (span) => {
    const messages: Message[] = [
      { role: "system", content: instruction },
      { role: "user", content: `Price the renewal of policy ${policyId}.` },
    ];
    for (let turn = 0; turn < MOST_TURNS; turn++) {
      const output = await chat(messages);
      if (typeof output === "string") {
        const answer = { role: "assistant", parts: [{ type: "text", content: output }] };
        span.setAttribute("gen_ai.output.messages", JSON.stringify([answer]));
        return output;
      }
      messages.push({ role: "tool", content: await callTool(output) });
    }
    throw new Error(`no answer after ${MOST_TURNS} turns`);
  });
}

function chat(messages: Message[]): Promise<string | ToolCall> {
  const attributes = { "gen_ai.provider.name": "openai", "gen_ai.request.model": MODEL };
  return traced("chat", MODEL, attributes, async (span) => {
    const { output, inputTokens, outputTokens } = await complete(messages);
    span.setAttributes({
      "gen_ai.usage.input_tokens": inputTokens,
      "gen_ai.usage.output_tokens": outputTokens,
      "gen_ai.response.finish_reasons": [typeof output === "string" ? "stop" : "tool_call"],
    });
    return output;
  });
}

function callTool(call: ToolCall): Promise<string> {
  const attributes = {
    "gen_ai.tool.name": call.name,
    "gen_ai.tool.call.arguments": JSON.stringify(call.arguments),
  };
  return traced("execute_tool", call.name, attributes, async (span) => {
    const result = JSON.stringify(TOOLS[call.name](call.arguments));
    span.setAttribute("gen_ai.tool.call.result", result);
    return result;
  });
}

function traced<T>(
  operation: string,
  subject: string,
  attributes: Attributes,
  work: (span: Span) => Promise<T>,
): Promise<T> {
  const options = {
    startTime: now(),
    attributes: { "gen_ai.operation.name": operation, ...attributes },
  };
  return tracer.startActiveSpan(`${operation} ${subject}`, options, async (span) => {
    try {
      return await work(span);
    } catch (error) {
      span.setAttribute("error.type", error instanceof Error ? error.name : "_OTHER");
      span.setStatus({ code: SpanStatusCode.ERROR, message: String(error) });
      throw error;
    } finally {
      span.end(now());
    }
  });
}

// The SDK's own start times are whole milliseconds, too coarse to put quick calls in order.
function now(): number {
  return performance.timeOrigin + performance.now();
}
