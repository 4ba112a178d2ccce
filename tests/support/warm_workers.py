"""A suite's workers, forked from one process that has imported CrewAI for the whole session.

They are real processes still, with the folder and environment of the test that starts them.
"""

import multiprocessing
import os
from contextlib import contextmanager
from functools import cache
from multiprocessing import forkserver
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from crewtrace.suites import pool

_ROOT = Path(__file__).parents[2]


def _start(environment, target, args):
    os.environ.clear()
    os.environ.update(environment)
    target(*args)


@cache
def _start_the_server():
    forkserver.set_forkserver_preload(["tests.support.preloaded"])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(_ROOT)  # it imports from its folder, as it does not get our sys.path
        forkserver.ensure_running()


@contextmanager
def warm_workers():
    context = multiprocessing.get_context("forkserver")

    def process(target, args):
        _start_the_server()
        return context.Process(target=_start, args=(dict(os.environ), target, args))

    warm = SimpleNamespace(Pipe=context.Pipe, Process=process)
    with mock.patch.object(pool, "multiprocessing", SimpleNamespace(get_context=lambda _: warm)):
        yield
