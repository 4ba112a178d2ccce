"""A folder with a suite and its targets, and `crewtrace test` run on it."""

import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.support.cli import crewtrace
from tests.support.nested_pytest import inside

TARGETS = Path(__file__).with_name("targets.py")


class Project:
    def __init__(self, folder, suite):
        self.folder = folder
        (folder / "src").mkdir()
        shutil.copy(TARGETS, folder / "src")
        self.write(suite)

    def write(self, suite):
        (self.folder / "suite.yaml").write_text(textwrap.dedent(suite))
        return self

    def start(self):
        """As a process of its own, which pays for importing CrewAI."""
        return subprocess.Popen(
            [sys.executable, "-m", "crewtrace", "test", "suite.yaml"],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def command(self, *args):
        with inside(self.folder):
            return crewtrace(*args)

    def test(self, *flags):
        result = self.command("test", "suite.yaml", "--format", "json", *flags)
        assert result.stdout, result.stderr
        self.code, self.report, self.stderr = result.code, result.json(), result.stderr
        self.verdicts = {case["name"]: case["verdict"] for case in self.report["cases"]}
        self.reasons = {case["name"]: "\n".join(case["reasons"]) for case in self.report["cases"]}
        return self

    def sql(self, query):
        """Rows of the last test's runs."""
        flags = "--experiment", self.report["experiment"], "--format", "json"
        return [tuple(row.values()) for row in self.command("sql", query, *flags).json()]

    def events(self, kind):
        log = self.folder / "events.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [line.split()[1] for line in lines if line.startswith(kind)]
