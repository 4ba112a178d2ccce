// A mock model. It decides from the conversation alone, and needs no key or network.
import type { TOOLS, ToolArguments } from "./tools.js";

export const MODEL = "gpt-4o-mini"; // the model that crewtrace prices it as

export interface Message {
  role: "system" | "user" | "tool";
  content: string;
}

export interface ToolCall {
  name: keyof typeof TOOLS;
  arguments: ToolArguments;
}

export interface Reply {
  output: string | ToolCall;
  inputTokens: number;
  outputTokens: number;
}

export async function complete(messages: Message[]): Promise<Reply> {
  const output = decide(messages);
  return { output, inputTokens: tokens(messages), outputTokens: tokens(output) };
}

function decide(messages: Message[]): string | ToolCall {
  const text = messages.map((message) => message.content).join("\n");
  const policy_id = /policy (P-\d+)/.exec(text)?.[1] ?? "";
  const results = messages.filter((message) => message.role === "tool");
  const { cover, risk, premium } = Object.assign({}, ...results.map((r) => JSON.parse(r.content)));

  if (!cover && /look up/i.test(text)) return { name: "policy_lookup", arguments: { policy_id } };
  if (!risk) return { name: "risk_score", arguments: { policy_id } };
  if (premium === undefined) return { name: "premium_quote", arguments: { policy_id, risk } };
  return `Renew ${policy_id} as ${risk} risk at $${premium} a year.`;
}

function tokens(value: unknown): number {
  return Math.ceil(JSON.stringify(value).length / 4);
}
