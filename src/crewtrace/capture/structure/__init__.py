"""Spans for the shape of a run: crews, Flows, tasks, agents, steps, guardrails and memory.

Methods are wrapped rather than events heard: CrewAI emits no end event on Ctrl-C or
cancellation and none for a skipped task, and a wrapper's span cannot be left open.
"""

from crewtrace.capture.patches import Patches
from crewtrace.capture.structure import agents, crews, flows, loops, services, tasks, threads
from crewtrace.capture.structure.seams import Seams
from crewtrace.recording.faults import shielded


def install(patches: Patches) -> None:
    seams = Seams(patches)
    for part in (crews, flows, tasks, agents, loops, services, threads):
        with shielded("patching CrewAI"):
            part.install(seams)
