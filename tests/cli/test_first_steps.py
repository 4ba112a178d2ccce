"""The help, and the mistakes of a first day."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import crewtrace
from tests.support.judging import calling
from tests.support.traces import save


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(".crewtrace", calling("lookup"))
    Path("rules.yaml").write_text("rules: {it looks up: {calls: lookup}}")


def test_help_starts_with_the_demo_and_cuts_no_summary(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    listed = crewtrace("-h").stdout.partition("Get started:\n")[2].rpartition("\n\n")[0]
    names = re.findall(r"(?m)^  (\S+)", listed)
    assert names[:2] == ["demo", "run"] and "..." not in listed
    assert "\nTest a crew:\n  test " in listed and len(names) == len(set(names)) > 20
    for name in names:
        assert crewtrace(name, "-h").stdout.startswith(f"Usage: crewtrace {name} ")


def test_a_file_for_another_command_is_sent_there(project):
    Path("suite.yaml").write_text("target: crew:Crew\nrules: rules.yaml\ncases: {one: {}}")
    crewtrace("baseline", "save", "rules.yaml", "-o", "baseline.json")
    for command, file, advice in (
        ("check", "suite.yaml", "`crewtrace test`"),
        ("check", "baseline.json", "--baseline"),
        ("test", "rules.yaml", "`crewtrace check`"),
    ):
        result = crewtrace(command, file)
        [line] = result.stderr.splitlines()
        assert result.code == 2 and advice in line


@pytest.mark.parametrize("option", ["--check", "--enforce"])
def test_an_option_of_run_with_no_rules(option):
    result = crewtrace("run", option, "--", "crewai", "run")
    assert result.code == 2 and f"`{option} rules/`" in result.stderr


def test_a_written_report_is_named(project):
    assert "Wrote report.md\n" in crewtrace("check", "rules.yaml", "-o", "report.md").stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["export", "check rules.yaml", "--version"])
def test_output_to_a_full_disk_is_one_error(project, command):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "crewtrace", *command.split()],
            env={**os.environ, "PYTHONUNBUFFERED": ""},
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert done.returncode == 2
    assert done.stderr.count("No space left on device") == 1
    assert "Traceback" not in done.stderr
