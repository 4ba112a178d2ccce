"""Imported by the process that workers are forked from, to load what each of them would."""

import gc
import importlib
from contextlib import suppress

gc.disable()

# Those after the first row load when a case runs, or CrewAI first meets a Flow or an OpenAI model.
for _name in (
    *("crewai", "crewai.project", "pytest", "crewtrace.integrations.lifecycle"),
    *("crewtrace.suites.kickoff", "crewtrace.suites.worker", "crewtrace.testing.scripted_llm"),
    *("crewtrace.ingest.rows", "crewtrace.tracing.span_writer", "genai_prices.data"),
    *("crewai.agents.planner_observer", "crewai.agents.step_executor", "crewai.skills.tool"),
    *("crewai.utilities.reasoning_handler", "crewai.memory.storage.lancedb_storage"),
    *("openai.resources", "httpcore"),
):
    with suppress(ImportError):  # an older CrewAI lacks some
        importlib.import_module(_name)

with importlib.import_module("crewtrace.integrations.lifecycle").patched():
    pass  # capture imports the modules that it patches

gc.freeze()  # or a collection in a fork would walk, and so copy, all of this
gc.enable()
