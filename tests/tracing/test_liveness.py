"""Running, stuck or dead: on a shared store, over OTLP, and to other back ends."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

import crewtrace as api
from crewtrace import conventions as names
from crewtrace.ingest import otlp_json
from crewtrace.model.span import fuller
from crewtrace.store import processes, spool
from crewtrace.store.database import reading
from crewtrace.store.location import locate
from crewtrace.store.merge import by_trace
from crewtrace.tracing import settings, spans
from tests.support.cli import crewtrace
from tests.support.clickhouse_server import embedded_store, emptied  # noqa: F401
from tests.support.sidecar import Sidecar, until
from tests.support.traces import RunBuilder, save
from tests.tracing.runs import KEY, everything_in
from tests.tracing.test_export import grpc_collector, http_collector  # noqa: F401

# It hangs in its first model call until it reads a line. Importing CrewAI would take seconds.
HANGS = """
import sys
from pathlib import Path
from crewtrace.tracing import span_writer, spans
from crewtrace.tracing.settings import TracingOptions

span_writer.turn_on(TracingOptions(Path.cwd(), sys.argv[1]))
with spans.start("crew", "support", {"crewtrace.inputs": {"id": 7}}).entered():
    with spans.start("task", "triage").entered(), spans.start("llm", "gpt-4o").entered():
        print(flush=True)
        sys.stdin.readline()
span_writer.current().flush_export()
"""
STEP = "task triage > llm gpt-4o"
S = 10**9


@contextmanager
def hanging(store, **variables):
    command, pipe = [sys.executable, "-c", HANGS, str(store)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | variables) as crew:
        try:
            assert crew.stdout.readline()
            yield crew
        finally:
            crew.kill()


@pytest.fixture
def rules(tmp_path):
    (path := tmp_path / "rules.yaml").write_text("rules:\n  it ends:\n    completes: true\n")
    return path


def checked(rules, store, *options):
    result = crewtrace("check", rules, "--store", store, "--format", "json", *options)
    assert result.stdout, result.stderr
    return result.json()["rules"][0]["verdict"], result.stdout


def listed(store):
    return crewtrace("runs", "--store", store, "--format", "json").json()


@pytest.fixture(params=["duckdb", "clickhouse"])
def store(request, tmp_path):
    if request.param == "duckdb":
        return str(tmp_path / "store")
    return emptied(request.getfixturevalue("embedded_store"))


def beating(idle_s, left_s, **labels):
    """A run in a tool call that was last heard from `idle_s` after that began."""
    run = RunBuilder(inputs={"id": 7}, **labels)
    with run.task("triage"):
        run.tool("lookup", outcome=None)
    del run.spans[1]["endTimeUnixNano"]
    return heard(run, idle_s, left_s)


def heard(run, idle_s, left_s):
    beat = [run.start_ns + idle_s * S, time.time_ns() + left_s * S, 300 * S]
    run.spans[0]["attributes"][names.HEARTBEAT] = beat
    return run


def test_both_engines_tell_the_three_apart_in_the_view_the_list_and_the_rule(store, rules):
    made = {"running": (5, 600), "stuck": (400, 600), "dead": (5, -1)}
    save(store, *(beating(*when, case=state) for state, when in made.items()))
    save(store, RunBuilder(case="ok").finish())

    running, stuck, dead, ok = rows = listed(store)
    assert [row["liveness"] for row in rows] == [*made, None]
    assert [row["status"] for row in rows] == ["incomplete"] * 3 + ["ok"]
    assert running["current_step"] == "task triage > tool lookup"
    assert running["last_heard"] and (ok["current_step"], ok["last_heard"]) == (None, None)
    assert dead["duration_s"] == 5 and stuck["duration_s"] > 400
    assert listed(store)[0]["duration_s"] > running["duration_s"]

    table = crewtrace("runs", "--store", store)
    assert "1 running, 1 stuck, 1 dead, 1 ok" in table.stderr
    assert table.stdout.count("ago  tool lookup") == 3
    for status, number in (("dead", 1), ("incomplete", 3)):
        found = crewtrace("runs", "--status", status, "--store", store, "--format", "json").json()
        assert len(found) == number and found[-1] == dead
    shown = crewtrace("show", "--case", "stuck", "--store", store).stdout
    assert "task triage > tool lookup" in shown and "last heard" in shown and "6m40s" in shown

    for case, verdict, why in (
        ("running", "undecided", "the run is still going"),
        ("stuck", "fail", "stuck, with no progress for 6m40s in task triage > tool lookup"),
        ("dead", "fail", "dead, last heard from after 5.0s in task triage > tool lookup"),
    ):
        found, report = checked(rules, store, "--case", case)
        assert found == verdict and why in report


def test_a_later_heartbeat_revives_a_run_and_an_earlier_one_changes_nothing(store):
    save(store, run := beating(5, -1))
    del run.spans[0]["attributes"][names.INPUTS]
    save(store, heard(run, 10, 600))
    save(store, heard(run, 7, -1))
    [row] = listed(store)
    assert (row["liveness"], row["inputs"]) == ("running", '{"id": 7}')


def test_a_session_with_a_live_turn_is_undecided_unless_another_is_dead(store, rules):
    rules.write_text(rules.read_text() + "    per: session\n")
    save(store, RunBuilder(session="s").finish(), beating(5, 600, session="s"))
    assert checked(rules, store)[0] == "undecided"
    save(store, beating(5, -1, session="s"), beating(5, 600, session="s"))
    assert checked(rules, store)[0] == "fail"


def test_a_stuck_run_does_not_pass_for_one_that_failed(tmp_path, rules):
    rules.write_text(rules.read_text().replace("true", "false"))
    save(tmp_path, beating(400, 600))
    assert checked(rules, tmp_path)[0] == "undecided"


def test_copies_of_a_top_span_come_to_the_same_in_any_order():
    run = beating(0, 30)
    copies = [otlp_json.decode(run.request())[0]]
    del run.spans[0]["attributes"][names.INPUTS]
    copies += [otlp_json.decode(heard(run, idle_s, 30).request())[0] for idle_s in (5, 10)]
    for order in itertools.permutations(copies):
        [kept] = by_trace(order)[run.id].values()
        beat = {names.HEARTBEAT: copies[2].attributes[names.HEARTBEAT]}
        assert kept.attributes == copies[0].attributes | beat
    ended = otlp_json.decode(run.finish().request())[0]
    assert by_trace([ended, *copies])[run.id][run.root_id] is fuller(ended, copies[0]) is ended


@pytest.mark.parametrize("beat", ["soon", [1, 2], [1, -2, 3], [1.5, 2.5, 3.5], [2**63 - 1] * 3])
def test_a_malformed_heartbeat_is_no_heartbeat(tmp_path, beat):
    (run := RunBuilder()).spans[0]["attributes"][names.HEARTBEAT] = beat
    save(tmp_path, run)
    assert [(row["status"], row["liveness"]) for row in listed(tmp_path)] == [("incomplete", None)]


def test_a_process_on_this_machine_is_dead_the_moment_that_it_is_killed(store, rules):
    with hanging(store, CREWTRACE_HEARTBEAT_S="600") as crew:
        assert [(r["liveness"], r["current_step"]) for r in listed(store)] == [("running", STEP)]
        assert checked(rules, store)[0] == "undecided"
        crew.kill()
        crew.wait()
    [row] = listed(store)
    assert (row["liveness"], row["current_step"], row["inputs"]) == ("dead", STEP, '{"id": 7}')
    assert checked(rules, store)[0] == "fail"
    assert not spool.needs_fold(locate(store))


def test_over_otlp_a_silent_run_fails_and_is_judged_again_and_nothing_is_forwarded_twice(
    tmp_path,
    rules,
    http_collector,  # noqa: F811
):
    def verdicts():
        return sidecar.sql("SELECT verdict FROM verdicts")

    def forwarded():
        return sorted(s.name for s in http_collector.spans() if s.name != "crewtrace check")

    options = ("--rules", rules, "--forward", os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"])
    with Sidecar(tmp_path / "sidecar", *options) as sidecar:
        quick = {"CREWTRACE_HEARTBEAT_S": "0.5"}
        over_grpc = quick | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
        over_grpc["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://{sidecar.grpc_address}"
        with (
            hanging(tmp_path / "a", **quick, OTEL_EXPORTER_OTLP_ENDPOINT=sidecar.url) as first,
            hanging(tmp_path / "b", **over_grpc) as second,
        ):
            query = "SELECT liveness, current_step FROM runs"
            until(lambda: sidecar.sql(query) == [("running", STEP)] * 2)
            first.send_signal(signal.SIGSTOP)
            second.kill()
            until(lambda: verdicts() == [("fail",)] * 2)
            assert sidecar.sql(query) == [("dead", STEP)] * 2
            assert not http_collector.requests

            first.send_signal(signal.SIGCONT)
            until(lambda: sorted(verdicts()) == [("fail",), ("undecided",)])
            first.communicate(b"\n")
            until(lambda: sorted(verdicts()) == [("fail",), ("pass",)])
    assert forwarded() == ["chat gpt-4o", "invoke_workflow support", "task triage"]
    assert "crewtrace.run.heartbeat" not in str(http_collector.requests)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_another_back_end_gets_each_span_once_and_no_content(
    traced, protocol, request, monkeypatch
):
    collector = request.getfixturevalue(f"{protocol}_collector")
    monkeypatch.setenv(settings.HEARTBEAT_VARIABLE, "0.5")
    with spans.start("crew", "support", {names.INPUTS: {"id": "the-input"}}).entered():
        until(lambda: len(collector.requests) >= 2)
        assert collector.spans() == []
    api.flush()
    assert [span.name for span in collector.spans()] == ["invoke_workflow support"]
    assert "the-input" not in str(collector.requests)


def test_heartbeats_are_small_show_a_stuck_run_and_cannot_undo_an_erasure(traced, monkeypatch):
    monkeypatch.setenv(settings.HEARTBEAT_VARIABLE, "0.5")
    monkeypatch.setenv(settings.STUCK_VARIABLE, "0.5")
    location, inputs = locate(traced.store), {names.INPUTS: {"key": KEY, "text": "x" * 10_000}}
    with api.label(user="ada-lovelace"), spans.start("crew", "support", inputs).entered():
        until(lambda: traced.sql("SELECT 1 FROM runs WHERE liveness = 'stuck'"))
        assert "xxx" not in until(lambda: everything_in(traced.store))
        assert crewtrace("prune", "--user", "ada-lovelace", "--store", traced.store).code == 0
        until(lambda: spool.pending_bytes(location))
        assert traced.sql("SELECT * FROM spans") == []
    assert traced.sql("SELECT * FROM runs") == []
    files = [path for path in traced.store.rglob("*") if path.is_file()]
    assert not [path for path in files if b"ada-lovelace" in path.read_bytes()]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_beats_for_its_own_runs_and_its_death_is_not_its_parents(traced, monkeypatch):
    monkeypatch.setenv(settings.HEARTBEAT_VARIABLE, "60")
    with spans.start("crew", "parent").entered():
        if (child := os.fork()) == 0:
            spans.start("crew", "child", within=spans.leaving())
            os._exit("crewtrace-heartbeat" not in [each.name for each in threading.enumerate()])
        assert os.waitpid(child, 0)[1] == 0
        with reading(traced.store) as db:
            found = db.rows("SELECT name, liveness FROM runs ORDER BY name")
    assert found == [("child", "dead"), ("parent", "running")]
    api.uninstrument()
    assert not (locate(traced.store).spool / f"{processes.own_id()}.process").exists()


def test_heartbeats_can_be_turned_off_and_a_bad_setting_is_explained(traced, monkeypatch):
    monkeypatch.setenv(settings.HEARTBEAT_VARIABLE, "0")
    monkeypatch.setenv(settings.STUCK_VARIABLE, "nan")
    with spans.start("crew", "support").entered():
        assert traced.sql("SELECT liveness FROM runs") == [{"liveness": None}]
    assert "so 300 is used" in settings.read().problems[0]
