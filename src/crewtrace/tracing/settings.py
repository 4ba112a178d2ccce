"""Reads capture's settings. The environment is read as each run starts, as `.env` loads late."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from re import Pattern
from typing import Literal

from crewtrace.store.location import DEFAULT_FOLDER

Content = Literal["all", "tools", "none"]

OFF_VARIABLE = "CREWTRACE_DISABLED"
CONTENT_VARIABLE = "CREWTRACE_CONTENT"
EXPORT_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
HEARTBEAT_VARIABLE = "CREWTRACE_HEARTBEAT_S"
STUCK_VARIABLE = "CREWTRACE_STUCK_AFTER_S"

_MOST_SECONDS = 10**8
_YES = ("true", "1", "yes", "on")
_NO = ("false", "0", "no", "off")
_CONTENT: dict[str, Content] = {
    **dict.fromkeys(("", "all", "full", *_YES), "all"),
    **dict.fromkeys(("tools", "tool"), "tools"),
    **dict.fromkeys(("none", *_NO), "none"),
}
_PROTOCOLS = {"": "http", "http": "http", "http/protobuf": "http", "grpc": "grpc"}


@dataclass(frozen=True)
class Environment:
    disabled: bool
    content: Content
    export_content: Content
    endpoint: str | None  # None when nothing is exported
    protocol: str  # "http" or "grpc"
    heartbeat_s: float  # 0 for none
    stuck_after_s: float
    problems: tuple[str, ...]  # each says what was assumed instead, and what to set


def read() -> Environment:
    problems = []
    if (switch := _word(OFF_VARIABLE)) not in ("", *_YES, *_NO):
        problems.append(f"{OFF_VARIABLE} is {switch!r}, so capture is off. Set true or false.")

    if (mode := _word(CONTENT_VARIABLE)) not in _CONTENT:
        problems.append(
            f"{CONTENT_VARIABLE} is {mode!r}, so no content is stored. Set all, tools or none."
        )
    content = _CONTENT.get(mode, "none")

    opt_in = _word(EXPORT_CONTENT_VARIABLE)
    exports_content = opt_in in ("span_only", "span_and_event", *_YES)
    if not exports_content and opt_in not in ("", "no_content", "event_only", *_NO):
        problems.append(
            f"{EXPORT_CONTENT_VARIABLE} is {opt_in!r}, so no content is exported. "
            "Set SPAN_ONLY or NO_CONTENT."
        )

    endpoint = _otlp("ENDPOINT") or None
    if "otlp" not in (_word("OTEL_TRACES_EXPORTER") or "otlp"):
        endpoint = None
    protocol = _otlp("PROTOCOL").lower()
    if endpoint and protocol not in _PROTOCOLS:
        problems.append(
            f"the OTLP protocol is {protocol!r}, so http/protobuf is used. "
            "Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf or grpc."
        )
    return Environment(
        disabled=switch not in ("", *_NO),
        content=content,
        export_content=content if exports_content else "none",
        endpoint=endpoint,
        protocol=_PROTOCOLS.get(protocol, "http"),
        heartbeat_s=_seconds(HEARTBEAT_VARIABLE, 5, problems),
        stuck_after_s=_seconds(STUCK_VARIABLE, 300, problems) or _MOST_SECONDS,
        problems=tuple(problems),
    )


def _seconds(variable: str, default: float, problems: list[str]) -> float:
    if not (text := _word(variable)):
        return default
    with suppress(ValueError):
        if (seconds := float(text)) == 0 or 0.5 <= seconds <= _MOST_SECONDS:
            return seconds
    problems.append(
        f"{variable} is {text!r}, so {default} is used. Set seconds from 0.5, or 0 for never."
    )
    return default


def _word(variable: str) -> str:
    # `docker run --env-file` and cmd.exe leave the quotes in.
    return os.environ.get(variable, "").strip(" \t\r\n\"'").lower()


def _otlp(setting: str) -> str:
    for_traces = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{setting}", "").strip()
    return for_traces or os.environ.get(f"OTEL_EXPORTER_OTLP_{setting}", "").strip()


@dataclass(frozen=True)
class TracingOptions:
    directory: Path  # where the program was when it asked: it may move before a crew runs
    store: str | None = None
    redact: tuple[Pattern[str], ...] = ()
    tracer_provider: object = None

    def store_path(self) -> str:
        named = self.store or os.environ.get("CREWTRACE_STORE", "").strip() or DEFAULT_FOLDER
        return named if "://" in named else str(self.directory / Path(named).expanduser())
