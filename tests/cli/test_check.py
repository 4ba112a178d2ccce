import shlex
import subprocess
import sys

from tests.support.cli import crewtrace
from tests.support.judging import calling


def check(judge, *bodies, flags=()):
    return crewtrace("check", judge.rules(*bodies), "--store", judge.store, *flags)


def test_exit_codes(judge):
    assert check(judge, "calls: lookup").code == 3  # no store
    judge.add(calling("lookup"))
    unsure = "tokens: within 20% of baseline"
    untriggered = "each_call: refund\npreceded_by: lookup"
    assert check(judge, "calls: lookup").code == 0
    assert check(judge, "calls: quote").code == 1
    assert check(judge, "cals: quote").code == 2
    assert check(judge, unsure).code == 3
    assert check(judge, unsure, "calls: quote").code == 1
    assert check(judge, "calls: lookup", flags=["--case", "none"]).code == 3
    assert check(judge, untriggered).code == 3
    assert check(judge, untriggered, "calls: lookup").code == 0
    assert check(judge, untriggered, "calls: lookup", flags=["--strict"]).code == 1


def test_the_newest_experiment_is_judged_so_a_fix_turns_green(judge):
    judge.add(calling("quote", experiment="broken"), calling("lookup", experiment="fixed"))
    result = check(judge, "calls: lookup")
    assert result.code == 0
    assert result.stderr == "Checked runs of experiment fixed. Left out: 1 other run.\n"
    assert check(judge, "calls: lookup", flags=["--all"]).code == 1
    assert check(judge, "calls: lookup", flags=["--experiment", "broken"]).code == 1


def test_runs_with_no_experiment_are_one_group(judge):
    judge.add(
        calling(experiment=None), calling(experiment="v2"), calling("lookup", experiment=None)
    )
    assert check(judge, "calls: lookup", flags=["--format", "json"]).json()["runs"] == 2


def test_json_lists_every_violation(judge):
    runs = [calling("refund", "refund", case=f"c{n}") for n in range(5)]
    report = check(judge.add(*runs), "never_calls: refund", flags=["--format", "json"]).json()
    [rule] = report["rules"]
    assert (report["schema"], report["verdict"], report["runs"]) == (1, "fail", 5)
    assert (rule["severity"], rule["applied"], rule["violated"], rule["undecided"]) == (
        "error",
        5,
        5,
        0,
    )
    assert [each["run_id"] for each in rule["violations"]] == [run.id for run in runs for _ in "12"]
    assert {"trace_id", "span_id", "case", "message"} <= rule["violations"][0].keys()


def test_a_failure_names_the_step_and_gives_a_command_that_works(judge):
    runs = [calling("lookup", ("refund", {"amount": 5}), case=case) for case in "abcde"]
    lines = check(judge.add(*runs), "never_calls: refund").stdout.splitlines()
    assert lines[0] == "FAIL  rule 0  (broken in 5 of 5 runs)"
    assert lines[1].strip() == f"run {runs[0].id[:12]}, case a, task decide, agent Clerk, step 2"
    assert lines[2].strip() == "called refund(amount=5)"
    assert "and 2 more runs" in lines[-3]
    shown = crewtrace(*shlex.split(lines[3])[1:])
    assert shown.code == 0 and "refund" in shown.stdout


def test_users_text_cannot_drive_the_terminal(judge):
    judge.add(calling(("\x1b[2J[bold]x", {"a": "\x1b]0;t\x07"}), case="\x1b[31m"))
    printed = check(judge, "only_calls: lookup").stdout
    assert "\x1b" not in printed and "[bold]x" in printed


def test_checking_never_imports_crewai(judge):
    judge.add(calling("lookup"))
    program = (
        "import sys, crewtrace; report = crewtrace.check(sys.argv[1], store=sys.argv[2]);"
        "print(report.verdict, {'crewai', 'scipy', 'pyarrow'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, judge.rules("calls: lookup"), judge.store]
    assert subprocess.check_output(command, text=True) == "pass set()\n"
