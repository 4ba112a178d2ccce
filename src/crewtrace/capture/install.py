"""Applies every patch to an imported CrewAI."""

from __future__ import annotations

from importlib import import_module

from opentelemetry.sdk.trace import Span

from crewtrace.capture.patches import Patches
from crewtrace.conventions import Kind
from crewtrace.recording import application, spans
from crewtrace.recording.faults import described, warn_once

# Each part, and the kinds of span that go unrecorded without it.
_PARTS: dict[str, tuple[Kind, ...]] = {
    "structure": ("task", "agent", "step"),
    "tools": ("tool",),
    "llm": ("llm",),
}


def install() -> Patches:
    patches = Patches()
    patches.wrap(Span, "start", application.noting_start)
    patches.wrap(Span, "end", application.noting_end)
    spans.unrecorded_kinds.clear()
    for part, kinds in _PARTS.items():
        try:
            import_module(f"crewtrace.capture.{part}").install(patches)
        except Exception as error:
            spans.unrecorded_kinds.update(kinds)
            warn_once(
                f"install {part}",
                f"cannot record {', '.join(kinds)} spans with this CrewAI ({described(error)}). "
                "Rules that need them will be undecided. Try a newer crewtrace.",
            )
    return patches
