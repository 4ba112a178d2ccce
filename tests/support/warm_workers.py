"""A suite's workers, forked from one process that has imported CrewAI for the whole session.

They are real processes still, but their environment is that of the first test to use one.
"""

import multiprocessing
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from crewtrace.suites import pool


@contextmanager
def warm_workers():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["crewai", "crewtrace.suites.performing", "crewtrace.testing.scripted_llm"]
    )
    with mock.patch.object(pool, "multiprocessing", SimpleNamespace(get_context=lambda _: context)):
        yield
