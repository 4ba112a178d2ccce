"""Tool calls: one span for each call, with its true outcome and number of executions.

`native`, `react` and `by_model` open a `ToolCall` for each call that a model asks for, and
`bodies` for each that the user's code makes. `bodies`, `evidence` and `quiet_failures` tell it
what happened.
"""

from __future__ import annotations

from crewtrace.capture.patches import Patches
from crewtrace.capture.structure.seams import missing as unseen_kinds
from crewtrace.capture.tools import (
    bodies,
    by_model,
    evidence,
    native,
    quiet_failures,
    react,
    vetoes,
)
from crewtrace.capture.tools.seams import Seams
from crewtrace.recording.faults import warn_once


def install(patches: Patches) -> None:
    seams = Seams(patches)
    # `native` imports the executors that `react` and `vetoes` patch.
    for part in (evidence, bodies, native, react, by_model, quiet_failures, vetoes):
        try:
            part.install(seams)
        except Exception as error:
            seams.missing.append(f"what {part.__name__} needs ({error!r})")
    if seams.missing:
        unseen_kinds.add("tool")
        warn_once(
            "tool seams",
            f"this version of CrewAI lacks {', '.join(seams.missing)}. Tool calls may go "
            "unrecorded, so rules about them cannot be decided. Try a newer crewtrace.",
        )
