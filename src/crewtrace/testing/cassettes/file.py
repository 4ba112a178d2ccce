"""Reads and writes a recording: YAML for a reviewer, with each repeated message an alias."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from ruamel.yaml.error import YAMLError

from crewtrace.conventions import Kind
from crewtrace.errors import CrewtraceError
from crewtrace.integrations.llm_clients.answers import HostedCall
from crewtrace.testing.cassettes import yaml_text
from crewtrace.text import one_line

VERSION = 2
REUSABLE_FROM = 2  # version 1 has no schemas, images or settings, so it cannot tell equal requests
MOST_BYTES = 50_000_000
_VERSION_KEY = "crewtrace_recording"


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class RecordedSpan(_Part):
    """A span inside a recorded call, whose work a replay does not run."""

    kind: Kind
    subject: str
    attributes: dict[str, Any] = {}
    error: str | None = None
    inside: list[RecordedSpan] = []


class RecordedOutcome(_Part):
    returns: Any = None
    tool_calls: list[dict[str, Any]] = []
    raises: str | None = None
    type: str | None = None  # module:Class of the error, or of a Pydantic value
    inside: list[RecordedSpan] = []


class RecordedRequest(_Part):
    """One request to the provider."""

    model: str | None = None
    provider: str | None = None
    answered_by: str | None = None
    usage: dict[str, int] = {}
    thought: str = ""
    error: str | None = None
    refused: bool = False
    finish_reason: str | None = None
    cost_usd: float | None = None  # where the reply stated it
    service_tier: str | None = None
    hosted: list[HostedCall] = []


class RecordedPrompt(_Part):
    model: str | None = None
    tools: dict[str, str] = {}
    format: str | None = None
    also: dict[str, str] = {}  # all else that the model is shown, such as each tool's schema
    settings: dict[str, Any] = {}  # matched when reusing, and not in a replay
    prompt: list[dict[str, str]]  # each has its role's text, and may have an `also` of its own


class RecordedLlmCall(_Part):
    asked: RecordedPrompt
    outcome: RecordedOutcome
    bills: list[RecordedRequest] = []
    run: int = 0  # its place in `run_tokens`


class RecordedToolCall(_Part):
    tool: str
    arguments: Any = None
    outcome: RecordedOutcome


class Embedding(_Part):
    asked: Any
    reply: str  # JSON, on one line: a vector has thousands of numbers
    headers: dict[str, str] = {}


class MemoryCall(_Part):
    action: str
    about: Any
    outcome: RecordedOutcome


class McpServer(_Part):
    address: str
    name: str | None = None
    tools: list[dict[str, Any]] = []


class AgentCard(_Part):
    address: str
    card: dict[str, Any] | None = None
    error: str | None = None


class Cassette(_Part):
    version: int = Field(default=VERSION, exclude=True)
    crewai: str
    unseen: list[Kind] = []  # what capture may have missed while it was made
    run_tokens: list[int | None] = []  # input and output, of each run that asked a model
    wrappers: list[str] = []  # the user's LLM methods that only passed their calls on
    mcp_servers: list[McpServer] = []
    remote_agents: list[AgentCard] = []
    model_calls: list[RecordedLlmCall] = []
    inner_model_calls: list[RecordedLlmCall] = []  # by tools and memory, which only reuse runs
    tool_calls: list[RecordedToolCall] = []
    memory: list[MemoryCall] = []
    embeddings: list[Embedding] = []


def write(path: Path, recording: Cassette) -> None:
    document = {_VERSION_KEY: VERSION, **recording.model_dump(exclude_defaults=True)}
    first: dict[str, Any] = {}

    def shared(value: Any) -> Any:
        return first.setdefault(json.dumps(value), value)

    for call in (*document.get("model_calls", ()), *document.get("inner_model_calls", ())):
        asked = call["asked"]
        asked["prompt"] = list(map(shared, asked["prompt"]))
        asked |= {key: shared(asked[key]) for key in ("tools", "also", "settings") if key in asked}
    text = yaml_text.dump(document)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (partial := path.with_name(f".{path.name}.{os.getpid()}.partial")).write_bytes(
            text.encode()
        )
        partial.replace(path)
    except OSError as error:
        raise CrewtraceError(f"cannot write the recording {path}: {error.strerror}.") from None


def version_of(path: Path) -> int | None:
    """Find a recording's version without parsing it. Any other file has none."""
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as lines:
        if found := re.search(rf"(?m)^{_VERSION_KEY}: *(\d{{1,9}})", lines.read(4096)):
            return int(found[1])
    return None


def too_old_to_reuse(path: Path) -> str:
    return (
        f"{path} is in an older format, which holds too little of each request for --reuse. "
        "Record it again with --record. It still works with --replay."
    )


def read(path: Path) -> Cassette:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise CrewtraceError(f"{path} is over {MOST_BYTES:,} bytes, so it is no recording.")
        document = yaml_text.load(path.read_bytes())
        version = document.pop(_VERSION_KEY, None) if isinstance(document, dict) else None
        if not isinstance(version, int):
            raise CrewtraceError(f"{path} is not a recording: it has no `{_VERSION_KEY}`.")
        if version > VERSION:
            raise CrewtraceError(f"a newer crewtrace wrote {path}. Upgrade, or record it again.")
        return Cassette.model_validate({**document, "version": version})
    except OSError as error:
        problem = f"cannot read the recording {path}: {error.strerror}"
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{path} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (YAMLError, ValueError, RecursionError) as error:
        problem = f"{path} is not valid YAML: {one_line(str(error), 300)}"
    raise CrewtraceError(f"{problem}. Record it again.")
