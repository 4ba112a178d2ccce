"""Model calls: one span for each request that a provider may have billed."""

from __future__ import annotations

import sys

from crewtrace.capture.patches import Patches
from crewtrace.recording.faults import warn_once


def install(patches: Patches) -> None:
    from crewai.llms.base_llm import BaseLLM

    from crewtrace.capture.llm.classes import ModelClasses

    classes = ModelClasses(patches, BaseLLM)
    classes.patch()
    module = sys.modules.get("crewai.utilities.internal_instructor")
    instructor = getattr(module, "InternalInstructor", None)
    if not patches.wrap(instructor, "to_pydantic", classes.traced_instructor):
        warn_once(
            "seam InternalInstructor",
            "CrewAI has no InternalInstructor.to_pydantic, so the model calls that convert "
            "an output to JSON may be missed. Upgrade crewtrace.",
        )
