import os
import shutil
import sysconfig
from importlib.metadata import version
from pathlib import Path

import pytest

from crewtrace.testing.cassettes import file
from tests.examples.pages import ROOT, commands, run, sections, typed
from tests.support.nested_pytest import inside
from tests.support.warm_workers import warm_workers


@pytest.fixture(autouse=True)
def terminal(tmp_path, monkeypatch):
    """An empty folder, 80 columns, this environment's programs, and no key."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    for name in ("OPENAI_API_KEY", "EXAMPLE_MODEL"):
        monkeypatch.delenv(name, raising=False)
    with inside(tmp_path), warm_workers():
        yield


class Example:
    """A copy of an example, as the current folder."""

    def __init__(self, name):
        unwanted = shutil.ignore_patterns(".*", "__pycache__")
        os.chdir(shutil.copytree(ROOT / "examples" / name, name, ignore=unwanted))
        self.readme = sections(f"examples/{name}/README.md")
        [self.record] = commands(self.readme["Recording again"])

    def replay(self, command):
        """Another CrewAI may word its prompts anew. Only then, record again as the README says."""
        result = run(command)
        recorded_with = {file.read(path).crewai for path in Path().glob("recordings/*/*.yaml")}
        is_stale = "has no answer to this prompt" in " ".join(result.stdout.split())
        if is_stale and recorded_with != {version("crewai")}:
            typed(self.record)
            result = run(command)
        assert result.code == 0, result.stdout + result.stderr
        return result


@pytest.fixture
def example(terminal):
    return Example
