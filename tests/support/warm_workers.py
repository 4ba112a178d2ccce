"""A suite's workers, forked from one process that has imported CrewAI for the whole session.

They are real processes still, with the folder and environment of the test that starts them.
"""

import multiprocessing
import os
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from crewtrace.suites import pool

# What is imported only when capture starts, or CrewAI first meets a Flow or an OpenAI model.
_LATE = (
    *("crewtrace.integrations.installation", "crewtrace.ingest.rows", "genai_prices.data", "mcp"),
    *("crewai.project", "crewai.memory.storage.lancedb_storage", "openai.resources"),
)


def _start(environment, target, args):
    os.environ.clear()
    os.environ.update(environment)
    target(*args)


@contextmanager
def warm_workers():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["crewai", "crewtrace.suites.kickoff", "crewtrace.testing.scripted_llm", *_LATE]
    )

    def process(target, args):
        return context.Process(target=_start, args=(dict(os.environ), target, args))

    warm = SimpleNamespace(Pipe=context.Pipe, Process=process)
    with mock.patch.object(pool, "multiprocessing", SimpleNamespace(get_context=lambda _: warm)):
        yield
