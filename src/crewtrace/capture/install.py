"""Applies every patch to an imported CrewAI."""

from __future__ import annotations

from crewtrace.capture import llm, structure, tools
from crewtrace.capture.patches import Patches
from crewtrace.recording.faults import shielded


def install() -> Patches:
    patches = Patches()
    for part in (structure, tools, llm):
        with shielded("patching CrewAI"):
            part.install(patches)
    return patches
