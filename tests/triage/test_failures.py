import time
from datetime import datetime, timezone

import pytest

from benchmarks import week
from crewtrace import conventions
from tests.support.cli import crewtrace
from tests.support.traces import RunBuilder, save


def failures(store, *options):
    result = crewtrace("failures", *options, "--store", store, "--format", "json")
    assert result.code == 0, result.stderr
    return result.json()


def failing(error, run_error=None, tool="lookup", **labels):
    run = RunBuilder(**labels)
    with run.task("answer", error=run_error):
        run.tool(tool, outcome="error", error=error)
        run.tool(tool, outcome="error", error=error)
    return run.finish(error=run_error)


def test_a_weeks_planted_causes_are_on_top_each_tied_to_what_brought_it(either_store, tmp_path):
    week.build(either_store, 900, datetime(2025, 3, 10, tzinfo=timezone.utc))
    (rules := tmp_path / "rules.yaml").write_text(week.RULES)
    groups = failures(either_store, rules)
    ties = [(g["subject"], [(t["kind"], t["value"]) for t in g["tied_to"]]) for g in groups]
    assert [(subject, own[0]) for subject, own in ties[:3]] == [
        ("lookup_order", ("commit", week.NEW_COMMIT)),
        (week.REFUND_RULE, ("model", week.NEW_MODEL)),
        ("track_parcel", ("metadata", "eu")),
    ]
    assert len(ties[0][1]) == len(ties[2][1]) == 1  # not to a release that had been running well
    assert ties[3:] and not any(own for _, own in ties[3:])
    lost = groups[0]
    assert lost["pattern"] == "LookupError: order * is not in shard *"
    assert (lost["rules"], lost["failed_runs"]) == (["no run crashes"], lost["runs"])
    assert sum(lost["trend"]) == lost["runs"] and not any(lost["trend"][:7])
    assert lost["first_seen"].startswith("2025-03-05")


def test_an_error_that_rose_is_one_cause_and_an_unrelated_one_is_another(tmp_path):
    risen = [
        failing(f"OSError: disk {n} is full", f"TaskError: gave up: disk {n} is full", user=f"u{n}")
        for n in range(3)
    ]
    apart = failing("OSError: disk 9 is full", "the guardrail refused", experiment="v2", user="u0")
    save(tmp_path, *risen, apart, RunBuilder().finish())
    tool, run = failures(tmp_path)
    assert (tool["kind"], tool["runs"], tool["failed_runs"], tool["users"]) == ("tool", 4, 3, 3)
    assert (run["kind"], run["runs"], run["pattern"]) == ("run", 1, "the guardrail refused")
    assert tool["example"]["run_id"] == apart.id
    assert failures(tmp_path, "--experiment", "v1")[0]["key"] == tool["key"]
    assert [row["run_id"] for row in failures(tmp_path, "--group", run["key"])] == [apart.id]


def test_a_coworkers_error_is_not_also_the_delegations(tmp_path):
    run = RunBuilder()
    run.tool("delegate", outcome="error", error="failed: model is overloaded", delegation=True)
    run.llm(error="APIError: model is overloaded")
    save(tmp_path, run.finish())
    assert [group["kind"] for group in failures(tmp_path)] == ["model"]


@pytest.mark.parametrize("liveness", ["dead", "stuck"])
def test_dead_or_stuck_runs_are_one_cause_with_the_rule_that_they_break(liveness, tmp_path):
    dead = [RunBuilder(), RunBuilder()]
    for run in dead:
        heard_ns = run.start_ns + 10**9 if liveness == "dead" else time.time_ns()
        beat = [heard_ns, heard_ns + 10**11, 10**12]
        run.spans[0]["attributes"][conventions.HEARTBEAT] = beat
    save(tmp_path / "s", *dead)
    (rules := tmp_path / "rules.yaml").write_text("rules: {ends: {completes: true}}")
    [group] = failures(tmp_path / "s", rules)
    assert (group["runs"], group["rules"]) == (2, ["ends"])
    assert group["pattern"] == f"it never ended: it is {liveness}"


def test_the_text_is_safe_and_says_what_could_not_be_decided(tmp_path):
    run = failing("bad \x1b[2J input")
    unmetered = RunBuilder()
    unmetered.llm(None, None)
    save(tmp_path / "s", run, unmetered.finish())
    (rules := tmp_path / "rules.yaml").write_text("rules: {cheap: {tokens: at most 5}}")
    result = crewtrace("failures", rules, "--store", tmp_path / "s")
    assert "1 run  tool lookup failed" in result.stdout and "\x1b" not in result.stdout
    assert f"crewtrace show {run.id[:12]} --span" in result.stdout
    assert "1 cause in 1 of 2 runs." in result.stderr
    assert "'cheap' is undecided in 1 run" in result.stderr


def test_healthy_runs_and_an_unknown_group(tmp_path):
    save(tmp_path, RunBuilder().finish())
    assert failures(tmp_path) == failures(tmp_path, "--case", "other") == []
    assert "No failures in 1 run." in crewtrace("failures", "--store", tmp_path).stderr
    result = crewtrace("failures", "--group", "abc", "--store", tmp_path)
    assert (result.code, "there is no group 'abc'" in result.stderr) == (2, True)


@pytest.mark.parametrize("option", ["--status", "--sort"])
def test_a_wrong_choice_lists_the_right_ones(option, tmp_path):
    result = crewtrace("runs", option, "nope", "--store", tmp_path)
    assert (result.code, f"{option} 'nope' is not one of: " in result.stderr) == (2, True)


def test_a_variants_failures_are_left_out_unless_its_experiment_is_named(tmp_path):
    mutant = failing("OSError: broken", experiment="v1:m", metadata={conventions.VARIANT: "m"})
    save(tmp_path, mutant, RunBuilder().finish())
    assert failures(tmp_path) == []
    assert [group["runs"] for group in failures(tmp_path, "--experiment", "v1:m")] == [1]


def test_long_messages_are_wrapped_to_the_terminal(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    save(tmp_path, failing("KeyError: 7 " + "keys were not found. " * 6 + "Set KEY."))
    lines = crewtrace("failures", "--store", tmp_path).stdout.splitlines()
    assert sum(line.endswith("KEY.") for line in lines) == 2
    assert all(len(line) <= 80 for line in lines if "crewtrace show" not in line)
