import os
import re
import shlex
import subprocess
import sys

import pytest

from crewtrace.demo.workspace import renew_store
from tests.support.cli import crewtrace
from tests.support.sidecar import Viewer, until
from tests.support.traces import RunBuilder, save

# The demo, in a process that records every attempt to use the network.
WATCHED = """
import sys
from crewtrace.cli import main

def watch(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("NETWORK", args, file=sys.stderr)

sys.addaudithook(watch)
main()
"""
HOSTILE_SETTINGS = {
    "CREWTRACE_STORE": "elsewhere",
    "CREWTRACE_CONTENT": "none",
    "CREWTRACE_EXPERIMENT": "mine",
    "CREWAI_TRACING_ENABLED": "true",
    "OTEL_SDK_DISABLED": "true",
}
TWO_RULES = ("policy lookup always runs", "tokens within 20% of baseline")


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """A second demo in a user's folder, whose settings would break it or make it export."""
    folder, home = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("home")
    (folder / ".env").write_text("OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:9\n")
    earlier = RunBuilder(experiment="earlier")
    earlier.llm()
    renew_store(folder / ".crewtrace-demo")
    save(folder / ".crewtrace-demo", earlier.finish())
    (folder / ".crewtrace-demo" / "notes.txt").write_text("mine")

    done = subprocess.run(
        [sys.executable, "-c", WATCHED, "demo"],
        cwd=folder,
        env={"PATH": os.environ["PATH"], "HOME": str(home), **HOSTILE_SETTINGS},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    done.folder, done.home = folder, home
    return done


def test_both_rules_pass_on_the_baseline_s_prompt_and_fail_on_the_edit(played):
    before, after = played.stdout.split("3. Someone shortens the prompt")
    for rule in (*TWO_RULES, "no agent loops"):
        assert re.search(f"(?i)pass +{rule}", before)
        assert re.search(f"(?i)fail +{rule}", after)


def test_the_store_holds_this_demo_s_runs_alone_and_the_edit_skips_the_lookup(played):
    query = """
        select experiment, count(distinct run_id) runs, bool_and(status = 'ok') ok,
               bool_and(cost_usd > 0) priced,
               sum((select count(*) from tool_calls t
                    where t.run_id = runs.run_id and tool = 'policy_lookup')) lookups
        from runs group by 1 order by 1
    """
    store = played.folder / ".crewtrace-demo"
    rows = crewtrace("sql", query, "--store", store, "--format", "json").json()
    assert [list(row.values()) for row in rows] == [
        ["baseline", 6, True, True, 6],
        ["edited", 6, True, True, 0],
        ["unchanged", 6, True, True, 6],
    ]


def test_every_command_that_it_prints_works_from_the_same_folder(played, monkeypatch):
    monkeypatch.chdir(played.folder)
    commands = [shlex.split(text) for text in re.findall(r"(?m) crewtrace (.+)$", played.stdout)]
    assert {command[0] for command in commands} == {"runs", "show", "sql", "check", "ui"}
    *others, ui = commands
    with Viewer(ui[-1], *ui[1:-2]) as app:
        assert until(lambda: "experiment edited" in app.http.get("/failures").text)
    for command in others:
        result = crewtrace(*command)
        assert result.code == (1 if command[0] == "check" else 0), result.stderr
        assert result.stdout


def test_it_uses_no_network_and_writes_only_in_its_store(played):
    assert "NETWORK" not in played.stderr
    assert {path.name for path in played.folder.iterdir()} == {".env", ".crewtrace-demo"}
    assert list(played.home.iterdir()) == []
    assert (played.folder / ".crewtrace-demo" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("target", ["", "traces.duckdb", "traces.duckdb/below"])
def test_it_leaves_a_store_that_is_not_a_demo_s_alone(tmp_path, target):
    run = RunBuilder()
    run.llm()
    save(tmp_path, run.finish())
    result = crewtrace("demo", "--store", tmp_path / target)
    assert result.code == 2
    assert str(tmp_path) in result.stderr
    assert run.id[:12] in crewtrace("runs", "--store", tmp_path).stdout
