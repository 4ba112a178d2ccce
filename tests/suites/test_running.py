"""`crewtrace test` on real crews, in real worker processes. Each command imports CrewAI once."""

import json
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from tests.support.cli import crewtrace

TARGETS = Path(__file__).with_name("targets.py")


class Project:
    def __init__(self, folder, suite):
        self.folder = folder
        (folder / "src").mkdir()
        shutil.copy(TARGETS, folder / "src")
        self.write(suite)

    def write(self, suite):
        (self.folder / "suite.yaml").write_text(textwrap.dedent(suite))

    def start(self, *flags):
        return subprocess.Popen(
            [sys.executable, "-m", "crewtrace", "test", "suite.yaml", "--format", "json", *flags],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def test(self, *flags):
        command = self.start(*flags)
        stdout, self.stderr = command.communicate(timeout=120)
        assert stdout, self.stderr
        self.code, self.report = command.returncode, json.loads(stdout)
        self.verdicts = {case["name"]: case["verdict"] for case in self.report["cases"]}
        self.reasons = {case["name"]: "\n".join(case["reasons"]) for case in self.report["cases"]}
        return self

    def events(self, kind):
        log = self.folder / "events.log"
        lines = log.read_text().splitlines() if log.exists() else []
        return [line.split()[1] for line in lines if line.startswith(kind)]


def eventually(condition):
    deadline = time.monotonic() + 90
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] in ("", "Z")


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    suite = """
        target: targets:shared_crew
        cases:
          needs a failure: {requires: wrong, inputs: {city: Never}}
          needs a skip: {requires: needs a failure, inputs: {city: Never}}
          needs a pass: {requires: first, inputs: {city: Later}}
          first: {inputs: {city: Oslo}, expect: {output: {contains: "Oslo, lookup 1"}}}
          wrong: {inputs: {city: Rome}, expect: {output: {contains: rain}}}
          raises: {inputs: {city: raise}}
          exits: {inputs: {city: exit}}
          segfaults: {inputs: {city: segfault}}
          asks: {inputs: {city: ask}}
          hangs: {inputs: {city: hang}, timeout: 1s}
          last: {inputs: {city: Lima}, expect: {output: {contains: "Lima, lookup 1"}}}
          mocked:
            inputs: {city: Bern}
            tools: {Weather: [{args: {city: Oslo}, returns: rain in Oslo}, {returns: snow in Bern}]}
            expect: {output: {contains: snow in Bern}}
          alone:
            only_tasks: write
            given: {look: rain in Cork}
            expect: {output: {contains: rain in Cork}, never_visits: look}
    """
    return Project(tmp_path_factory.mktemp("troubled"), suite).test()


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("raises", "it raised ValueError: no such city, key [REDACTED] (at src/targets.py:"),
        ("exits", "exited with code 0"),
        ("segfaults", "killed by signal 11"),
        ("asks", "asked a person for input"),
        ("hangs", "time limit of 1.0s"),
    ],
)
def test_a_case_that_breaks_off_fails_with_no_rule_to_say_so(troubled, case, words):
    assert troubled.verdicts[case] == "fail" and words in troubled.reasons[case]
    assert troubled.code == 1


def test_later_cases_run_and_see_nothing_of_earlier_ones(troubled):
    assert troubled.verdicts["first"] == troubled.verdicts["last"] == "pass"


def test_a_time_limit_ends_what_the_case_started(troubled):
    [child] = troubled.events("child")
    assert eventually(lambda: has_ended(child))


def test_a_case_waits_for_what_it_requires_and_is_skipped_if_that_fails(troubled):
    cities = troubled.events("model")
    assert cities.index("Later") > cities.index("Oslo") and "Never" not in cities
    assert troubled.verdicts["needs a failure"] == troubled.verdicts["needs a skip"] == "skipped"
    assert troubled.reasons["needs a failure"] == "it requires 'wrong', which failed"


def test_tools_are_mocked_and_tasks_run_alone(troubled):
    assert troubled.verdicts["mocked"] == troubled.verdicts["alone"] == "pass"
    assert "Bern" not in troubled.events("tool")


def test_the_crews_own_output_goes_to_standard_error(troubled):
    assert "chatter from the crew" in troubled.stderr


def test_resuming_after_ctrl_c_pays_only_for_unfinished_and_changed_cases(tmp_path):
    suite = """
        target: targets:forecast
        cases:
          kept: {inputs: {city: Oslo}}
          changed: {inputs: {city: Rome}}
          unfinished: {inputs: {city: hang}}
    """
    project = Project(tmp_path, suite)
    command = project.start()
    assert eventually(lambda: project.events("child"))
    command.send_signal(signal.SIGINT)
    assert "--resume" in command.communicate(timeout=60)[1] and command.returncode == 130
    assert eventually(lambda: has_ended(*project.events("child")))

    (tmp_path / "released").touch()
    project.write(suite.replace("Rome", "Lima"))
    project.test("--resume")
    assert project.events("model") == ["Oslo", "Rome", "Lima", "hang"]
    assert (project.code, project.report["runs"]) == (0, 3)


def test_a_cap_stops_a_recording_and_a_replay_never_calls_out(tmp_path):
    suite = """
        target: targets:forecast
        cases:
          ../Oslo: {inputs: {city: Oslo}, expect: {tokens: at least 1010}}
          changed: {inputs: {city: Rome}}
          unrecorded: {inputs: {city: hang}}
    """
    project = Project(tmp_path, suite)
    project.test("--record", "tapes", "--repeat", "2", "--max-tokens", "4.5k")
    assert (project.code, project.verdicts["unrecorded"]) == (3, "skipped")
    assert "--max-tokens is 4,500" in project.reasons["unrecorded"]
    assert len(list((tmp_path / "tapes").glob("oslo-*"))) == 2

    (tmp_path / "events.log").unlink()
    project.write(suite.replace("Rome", "Lima"))
    project.test("--replay", "tapes", "--repeat", "3")
    assert project.verdicts == {"../Oslo": "pass", "changed": "fail", "unrecorded": "fail"}
    lines = [line.strip() for line in project.reasons["changed"].splitlines()]
    assert any(line.startswith("-") and "Rome" in line for line in lines)
    assert any(line.startswith("+") and "Lima" in line for line in lines)
    assert "--record" in project.reasons["unrecorded"] and not project.events("")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--record", "a", "--replay", "b"], "not both"),
        (["--replay", "absent"], "there is no folder absent"),
        (["--baseline", "absent.json"], "there is no baseline file"),
        (["--timeout", "soon"], "--timeout is 'soon'"),
        (["--max-cost", "0"], "above zero"),
        (["-k", "zzz"], "has 'zzz' in its name"),
        (["-k", "a", "--save-baseline", "b.json"], "holds every case"),
        ([], "cannot load a:b: ModuleNotFoundError"),
    ],
)
def test_bad_usage_is_refused_before_any_case_runs(load, flags, words):
    load("cases: {a: {}}")
    result = crewtrace("test", "suite.yaml", *flags)
    assert result.code == 2 and words in result.stderr and not result.stdout
