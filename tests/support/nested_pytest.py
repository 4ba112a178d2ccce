"""Run pytest on a project inside this process, where CrewAI is imported already."""

import io
import os
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest


class Session:
    """By test name: its worst outcome, and what pytest said about it."""

    def __init__(self):
        self.outcomes, self.messages = {}, {}

    def pytest_runtest_logreport(self, report):
        name = report.nodeid.split("::", 1)[1]
        if self.outcomes.get(name, "passed") == "passed":
            is_error = report.failed and report.when != "call"
            self.outcomes[name] = "error" if is_error else report.outcome
            self.messages[name] = report.longreprtext


@contextmanager
def inside(folder):
    """The folder's modules are importable in the block, and forgotten after it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", [str(folder), *sys.path])
        patch.setattr(sys, "dont_write_bytecode", True)
        try:
            yield
        finally:
            for name, module in list(sys.modules.items()):
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
                    del sys.modules[name]


def run_pytest(folder, *args):
    session, printed = Session(), io.StringIO()
    own = ["-p", "no:cacheprovider", "-p", "no:hypothesispytest", "--capture=sys"]
    own += ["-p", "no:unraisableexception"]  # it collects garbage for seconds
    own += [f"--basetemp={Path(folder).with_suffix('.temp')}", f"--rootdir={folder}"]
    current = os.environ.get("PYTEST_CURRENT_TEST", "")
    with inside(folder), redirect_stdout(printed), redirect_stderr(printed):
        session.code = pytest.main([*own, *args], plugins=[session])
    os.environ["PYTEST_CURRENT_TEST"] = current  # the inner session removes it
    session.output = printed.getvalue()
    return session
