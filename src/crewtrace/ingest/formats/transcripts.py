"""Reads a chat transcript as a run, with a model call for each reply and a span for each tool call.

A transcript has no times, so its spans get places in `UNTIMED`, which only keep their order.
"""

from __future__ import annotations

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from crewtrace import conventions as names
from crewtrace.ingest import otlp_json
from crewtrace.ingest.dialects.usage_details import read_usage
from crewtrace.ingest.dialects.values import decoded
from crewtrace.ingest.formats.chat_messages import (
    CALL,
    PROMPT_ROLES,
    RESULT,
    Conversation,
    Reply,
    ToolCall,
)
from crewtrace.ingest.formats.records import Json, Record, as_json, as_written, objects_in, span_of
from crewtrace.ingest.span_fields import SpanFields
from crewtrace.model.span import UNTIMED, Attributes, Span, Unreadable, present

_LISTS = ("messages", "conversation", "conversations", "trajectory", "traj", "history", "input")
# Each line of Claude Code's session logs has one of these. Only some of them hold a message.
_OF_A_LOG = frozenset({"sessionId", "session_id", "leafUuid", "messageId"})
_SESSIONS = ("session_id", "conversation_id", "thread_id")
_STEP_NS = 1000  # the views show microseconds
_NAME = "chat"


def is_message(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    kind = str(value.get("type"))
    is_item = bool(CALL.fullmatch(kind) or RESULT.fullmatch(kind)) and "call_id" in value
    return is_item or ("role" in value and not {"content", "tool_calls"}.isdisjoint(value))


def _is_of_a_log(line: Json) -> bool:
    is_typed = "type" in line and not CALL.fullmatch(str(line["type"]))
    return is_typed and not _OF_A_LOG.isdisjoint(line) and "messages" not in line


class Transcripts:
    """Reads the transcripts of one file."""

    def __init__(self) -> None:
        self._seen: Counter[bytes] = Counter()
        # Messages that stand one on each line, by their session and any sub-agent.
        self._loose: dict[tuple[str | None, str | None], list[Json]] = defaultdict(list)
        self._session: str | None = None  # the last that a line named
        self._line_ids: set[str] = set()

    def spans_in(self, document: Json) -> list[Span] | None:
        if is_message(document):
            self._hold(document, Record(document))
            return []
        if _is_of_a_log(document):
            self._hold(document.get("message"), Record(document))
            return []
        request = document.get("request") or document.get("body")
        record = document | request if isinstance(request, dict) else document
        lists = (decoded(record.get(key)) for key in _LISTS)
        messages = next((each for each in lists if any(map(is_message, objects_in(each)))), None)
        if messages is None:
            return None
        with otlp_json.faults_as_unreadable("a chat transcript"):
            system = record.get("system") or record.get("instructions")
            opening = [{"role": "system", "content": system}] if system else []
            conversation = Conversation([*opening, *messages, *_answer(record)])
            if not conversation.replies:
                raise Unreadable("this transcript has no message from the assistant")
            return list(_spans(self._id(document), conversation, Record(record)))

    def _hold(self, message: Any, line: Record) -> None:
        self._session = as_written(line.get(*_SESSIONS)) or self._session
        if not is_message(message) or message.get("model") == "<synthetic>":  # a notice, no reply
            return
        if line_id := as_written(line.get("uuid")):
            if line_id in self._line_ids:  # a resumed session repeats its earlier lines
                return
            self._line_ids.add(line_id)
        helper = line.get("parent_tool_use_id")
        if line.get("is_sidechain"):
            helper = line.get("agent_id") or "unnamed"
        self._loose[self._session, as_written(helper)].append(message)

    def of_loose_messages(self, *, is_whole: bool) -> Iterator[list[Span] | Unreadable]:
        """Read the messages that stood one on each line, as a transcript for each session."""
        if self._loose and not is_whole:
            yield Unreadable(
                "its messages are left out, since a line that cannot be read may hold a call."
                " Mend or remove that line"
            )
            return
        for (session, _), messages in self._loose.items():
            if all(message.get("role") in PROMPT_ROLES for message in messages):
                continue
            try:
                yield self.spans_in(present(messages=messages, session_id=session)) or []
            except Unreadable as error:
                yield Unreadable(f"in the session {session!r:.60}, {error}") if session else error

    def _id(self, document: Json) -> str:
        """Make an id from the content, so that a second import finds the same run."""
        digest = hashlib.sha256(json.dumps(document, sort_keys=True, default=str).encode()).digest()
        self._seen[digest] += 1  # two trials may go exactly alike
        return hashlib.sha256(digest + b"%d" % self._seen[digest]).hexdigest()[:32]


def _answer(record: Json) -> list[Json]:
    """Give the messages of a provider's response, where a log keeps it beside the request."""
    response = record["response"] if isinstance(record.get("response"), dict) else record
    if response is not record and isinstance(response.get("body"), dict):  # OpenAI's batches
        response = response["body"]
    bill = {key: response.get(key) for key in ("model", "usage")}
    for choice in objects_in(response.get("choices"))[:1]:
        return [choice["message"] | bill | {"finish_reason": choice.get("finish_reason")}]
    items = objects_in(response.get("output"))
    if items and all("type" in item for item in items):  # of the Responses API
        return [{"role": "assistant"} | bill, *items]
    if response is not record and is_message(response):
        return [response]
    return list(filter(is_message, items))


def _spans(trace_id: str, conversation: Conversation, record: Record) -> Iterator[Span]:
    def ids(number: int) -> tuple[str, str, str | None]:
        own, top = (f"{each:06x}{trace_id[:10]}" for each in (number, 1))
        return trace_id, own, None if own == top else top

    replies, number, at = conversation.replies, 1, UNTIMED.start
    if len(replies) == 1 and record.has("usage"):  # of several, it could be the last one's alone
        replies[0].stated.setdefault("usage", record.get("usage"))
    for reply in replies:
        number, at = number + 1, at + 2 * _STEP_NS
        said = _of_reply(reply, record)
        name = f"chat {said[names.REQUEST_MODEL] or ''}".strip()
        yield span_of(ids(number), name, (at, at + _STEP_NS), said)
        at += 2 * _STEP_NS
        for call in reply.calls:  # those of one reply overlap, since their order is unknown
            number, times = number + 1, (at, at + _STEP_NS if call.answered else 0)
            yield span_of(ids(number), f"execute_tool {call.name}", times, _of_call(call))
    scalars = {k: v for k, v in record.fields.items() if isinstance(v, int | float | str)}
    metadata = {k: v for k, v in scalars.items() if k not in _LISTS and len(str(v)) <= 200}
    metadata = {k: v for k, v in metadata.items() if k not in ("system", "instructions")}
    stated = decoded(record.get("metadata"))
    attributes = {
        names.OPERATION: "invoke_agent",
        names.AGENT_NAME: as_written(record.get("agent", "agent_name")) or _NAME,
        names.INPUTS: conversation.question and as_json(conversation.question),
        names.OUTPUT: None if replies[-1].calls else replies[-1].text,
        names.USER: as_written(record.get("user_id", "user")),
        names.SESSION: as_written(record.get(*_SESSIONS)),
        names.CASE: as_written(record.get("case", "case_id")),
        names.EXPERIMENT: as_written(record.get("experiment")),
        names.METADATA: as_written(metadata | (stated if isinstance(stated, dict) else {}) or None),
    }
    name = f"invoke_agent {attributes[names.AGENT_NAME]}"
    yield span_of(ids(1), name, (UNTIMED.start, at + 2 * _STEP_NS), attributes)


def _of_reply(reply: Reply, record: Record) -> Attributes:
    bill = SpanFields()
    read_usage(reply.stated.get("usage"), bill)
    reason = reply.stated.get("finish_reason") or reply.stated.get("stop_reason")
    parts: list[Json] = [{"type": "text", "content": reply.text}] if reply.text else []
    for call in reply.calls:
        asked: Any = decoded(call.arguments)
        parts.append(present(type="tool_call", id=call.id, name=call.name) | {"arguments": asked})
    prompt = [{"role": role, "parts": [{"type": "text", "content": t}]} for role, t in reply.prompt]
    return {
        names.OPERATION: "chat",
        names.REQUEST_MODEL: as_written(reply.stated.get("model") or record.get("model")),
        names.FINISH_REASONS: reason and [names.finish_reason(reason)],
        names.INPUT_MESSAGES: as_json(prompt),
        names.OUTPUT_MESSAGES: as_json([{"role": "assistant", "parts": parts}]),
        **(bill.usage.attributes() if bill.usage else {}),
    }


def _of_call(call: ToolCall) -> Attributes:
    return {
        names.OPERATION: "execute_tool",
        names.TOOL_NAME: call.name,
        names.TOOL_CALL_ID: as_written(call.id),
        names.TOOL_ARGUMENTS: call.arguments,
        names.TOOL_RESULT: call.result,
        names.TOOL_OUTCOME: "error" if call.failed else None,
        names.TOOL_HOSTED: call.hosted or None,
    }
