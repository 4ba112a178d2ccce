"""`crewtrace test` on real crews, in real worker processes."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest

from crewtrace.judges import batch
from crewtrace.suites import suite_check
from tests.suites.project import Project
from tests.support.cli import crewtrace
from tests.support.model_server import say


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
    """
    return Project(tmp_path_factory.mktemp("troubled"), suite).test()


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("raises", "it raised ValueError: no such city, key [REDACTED] (at src/targets.py:"),
        ("exits", "exited with code 0"),
        ("segfaults", "killed by signal 11"),
        ("asks", "asked a person for input"),
        ("hangs", "time limit of 1.0s\n  crewtrace show "),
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
    stdout, stderr = command.communicate(timeout=60)
    assert (command.returncode, stdout) == (130, "")
    assert "--resume" in stderr and "chatter from the crew" in stderr
    assert eventually(lambda: has_ended(*project.events("child")))

    (tmp_path / "released").touch()
    project.write(suite.replace("Rome", "Lima"))
    project.test("--resume")
    assert project.events("model") == ["Oslo", "Rome", "Lima", "hang"]
    assert (project.code, project.report["runs"]) == (0, 3)


def test_a_cap_stops_a_case_that_is_still_running(tmp_path):
    suite = "{target: 'targets:forecast', cases: {loops: {inputs: {city: Loop}}, next: {}}}"
    project = Project(tmp_path, suite).test("--max-tokens", "2.5k")
    assert (project.code, set(project.verdicts.values())) == (3, {"skipped"})
    assert "--max-tokens is 2,500" in project.reasons["next"]


def test_judges_count_towards_the_cap_and_resuming_asks_only_the_rest(tmp_path, world, monkeypatch):
    def grader(request):
        tag = re.findall(r"Verdict (\w+)", request["messages"][-1]["content"])[-1]
        return say(f"Reason: Fine.\nVerdict {tag}: yes")

    monkeypatch.setenv("CREWTRACE_JUDGE_MODEL", "gpt-4o-mini")
    monkeypatch.setenv("CREWTRACE_JUDGE_BASE_URL", world.server.base_url(grader))
    monkeypatch.setattr(batch, "AT_ONCE", 1)
    suite = """
        target: targets:weather
        rules: {plain: {judge: 'Is it plain?'}}
        cases: {a: {inputs: {city: Oslo}}, b: {inputs: {city: Rome}}}
    """
    project = Project(tmp_path, suite).test("--max-cost", "$0.000001")
    [bill] = world.server.ledger
    assert f"gpt-4o-mini used {bill.prompt_tokens + bill.completion_tokens} tokens, for $" in (
        project.stderr
    )
    assert (project.code, sorted(project.verdicts.values())) == (3, ["pass", "undecided"])
    assert "not asked: the suite and its judges spent $" in "".join(project.reasons.values())
    assert project.test("--resume").code == 0
    assert (len(world.server.ledger), project.events("tool")) == (2, ["Oslo", "Rome"])


def test_on_a_terminal_the_crews_output_is_printed_above_the_bar():
    program = """
import os, subprocess
from crewtrace.suites import progress
with progress.progress_bar():
    subprocess.run("echo '[bold]chatter' >&2; printf 'last words' >&2", shell=True)
os.write(2, b"report")
"""
    screen, terminal = os.openpty()
    variables = os.environ | {"TERM": "xterm"}
    subprocess.run([sys.executable, "-c", program], stderr=terminal, env=variables, check=True)
    drawn = ""
    while not drawn.endswith("report"):
        drawn += os.read(screen, 1 << 16).decode(errors="replace")
    os.close(terminal), os.close(screen)
    lines = [line.rpartition("\x1b[2K")[2] for line in drawn.split("\r\n")]
    assert "0/1" in drawn and any(line.endswith("[bold]chatter") for line in lines)
    assert not any("0/1" in line for line in lines if "chatter" in line or "last words" in line)
    # Stopping the bar shows the cursor again.
    assert drawn.index("last words") < drawn.index("\x1b[?25h")


def test_ctrl_c_while_judging_says_how_to_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(
        suite_check, "check_suite", lambda *_, **__: signal.raise_signal(signal.SIGINT)
    )
    project = Project(tmp_path, "{target: 'targets:weather', cases: {a: {inputs: {city: Oslo}}}}")
    result = project.command("test", "suite.yaml")
    assert result.code == 130 and "1 finished run kept. Add --resume" in result.stderr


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


def test_a_verbose_crews_panels_are_drawn_only_when_asked_for(tmp_path):
    project = Project(tmp_path, "target: targets:talkative\ncases: {a: {inputs: {city: Oslo}}}")
    panels = tmp_path / "panels.log"
    assert project.test().code == 0 and panels.read_text("utf-8") == ""
    assert project.test("--verbose").code == 0 and "Oslo" in panels.read_text("utf-8")
