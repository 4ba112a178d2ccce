import shutil
import textwrap
from pathlib import Path

import pytest

from tests.support.nested_pytest import run_pytest
from tests.support.warm_workers import warm_workers

TARGETS = Path(__file__).parents[1] / "suites" / "targets.py"


class Project:
    def __init__(self, folder):
        self.folder = folder
        shutil.copy(TARGETS, folder)

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))

    def pytest(self, *args):
        (self.folder / "events.log").write_text("")
        return run_pytest(self.folder, *args)

    def events(self, kind=""):
        lines = (self.folder / "events.log").read_text().splitlines()
        return [line.split()[1] for line in lines if line.startswith(kind)]


@pytest.fixture
def project(tmp_path_factory):
    with warm_workers():
        yield Project(tmp_path_factory.mktemp("project"))
