import pytest

import crewtrace
from crewtrace.errors import CrewtraceError
from crewtrace.server import live_check
from crewtrace.server.activity import Activity
from crewtrace.server.live_check import LiveCheck
from crewtrace.server.rule_files import RuleFiles
from crewtrace.store.database import reading
from crewtrace.store.location import locate
from crewtrace.store.spool import SpoolWriter
from crewtrace.tracing.settings import EXPORT_CONTENT_VARIABLE
from tests.support.sidecar import Sidecar, as_protobuf, until
from tests.support.traces import RunBuilder, save
from tests.support.tracing import tracing

RULES = """
rules:
  no deleting: {never_calls: delete_account}
  it ends: {completes: true}
"""


class Clock:
    now = 1000.0

    def monotonic(self):
        return self.now


class Live:
    """The live check, stepped by hand."""

    def __init__(self, folder, clock, rules):
        self.store, self.file, self.clock = str(folder / "store"), folder / "rules.yaml", clock
        self.file.write_text(rules)
        save(self.store)
        self.activity = Activity(locate(self.store))
        self.passed_on = []
        self.restart()

    def restart(self):
        self.files = RuleFiles([str(self.file)], self.store, self.activity)
        self.checking = LiveCheck(self.store, self.files, 600, self.passed_on.extend)

    def spool(self, *runs):
        SpoolWriter(locate(self.store)).append(as_protobuf(*runs))

    def wait(self, seconds):
        for jump in (1, seconds):
            self.clock.now += jump
            self.checking.step()

    def verdicts(self, run, column="verdict"):
        with reading(self.store) as db:
            return dict(db.rows(f"SELECT rule, {column} FROM verdicts WHERE run_id = '{run.id}'"))


@pytest.fixture
def live(tmp_path, monkeypatch):
    monkeypatch.setattr(live_check, "time", clock := Clock())
    return lambda rules=RULES: Live(tmp_path, clock, rules)


def calling(*tools, finish=True, **labels):
    run = RunBuilder(**labels)
    run.llm()
    run.calls = [run.tool(tool) for tool in tools]
    return run.finish() if finish else run


def test_verdicts_are_those_of_check(live):
    live = live(RULES + "  elsewhere: {crew: billing, completes: true}\n")
    good, bad = calling("lookup"), calling("lookup", "delete_account")
    live.spool(good, bad)
    live.wait(1)
    assert live.verdicts(good) == {"no deleting": "pass", "it ends": "pass"}
    assert live.verdicts(bad) == {"no deleting": "fail", "it ends": "pass"}
    [violation] = crewtrace.check(live.file, store=live.store).rules[0].violations
    assert live.verdicts(bad, "message")["no deleting"] == violation.message
    assert live.verdicts(bad, "span_id")["no deleting"] == bad.calls[1]


def test_a_run_is_judged_once_even_across_a_restart(live):
    live = live()
    save(live.store, run := calling("lookup"))
    live.wait(1)
    first = live.verdicts(run, "checked_at")
    live.restart()
    live.wait(20)
    assert live.verdicts(run, "checked_at") == first != {}
    assert len(live.passed_on) == 1


def test_a_run_waits_for_its_spans_and_is_judged_again_when_they_come_late(live):
    live = live()
    run = calling("delete_account")
    late = run.spans.pop()
    live.spool(run)
    live.wait(500)
    assert live.verdicts(run) == {}
    live.wait(200)
    assert live.verdicts(run)["no deleting"] == "undecided"
    run.spans = [late]
    live.spool(run)
    live.wait(1)
    assert live.verdicts(run) == {"no deleting": "fail", "it ends": "pass"}
    assert len(live.passed_on) == 2


def test_another_tools_first_span_is_not_taken_for_a_whole_run(live):
    live = live("rules:\n  it looks up: {calls: lookup}")
    run = calling("lookup")
    for span in run.spans:
        span["attributes"] = {k: v for k, v in span["attributes"].items() if "crewtrace" not in k}
    spans, run.spans = run.spans, run.spans[1:2]
    live.spool(run)
    live.wait(10)
    assert live.verdicts(run) == {}
    run.spans = spans
    live.spool(run)
    live.wait(1)
    assert live.verdicts(run) == {"it looks up": "pass"}


def test_a_misspelt_name_never_passes_even_in_a_run_that_lacks_the_tool(live):
    live = live("rules:\n  no deleting: {never_calls: delete_acount}")
    live.spool(calling("delete_account"))
    live.wait(1)
    live.spool(run := calling("lookup"))
    live.wait(1)
    assert live.verdicts(run) == {"no deleting": "undecided"}
    assert "did you mean 'delete_account'" in live.verdicts(run, "message")["no deleting"]


def test_rules_about_many_runs_are_named_and_never_pass_falsely(live):
    live = live(
        """
rules:
  band: {tokens: at most 10% above baseline}
  mixed: {tokens: at most 10% above baseline, never_calls: delete_account}
  mostly: {calls: lookup, holds: in 90% of runs}
"""
    )
    notes = live.checking.introduction()[1:]
    assert [note.strip() for note in notes if note.startswith(" ")] == ["band", "mixed", "mostly"]
    assert live.activity.figures().rules == (("mixed", "error"), ("mostly", "warn"))
    live.spool(good := calling("lookup"), bad := calling("delete_account"))
    live.wait(1)
    assert live.verdicts(good) == {"mixed": "undecided", "mostly": "pass"}
    assert live.verdicts(bad) == {"mixed": "fail", "mostly": "fail"}
    assert live.verdicts(bad, "severity") == {"mixed": "error", "mostly": "warn"}


def test_a_rule_that_cannot_be_checked_does_not_silence_the_others(live):
    query = "SELECT run_id FROM tool_calls WHERE tool::INTEGER = 1"
    live = live(RULES + f"  broken: {{sql: '{query}'}}\n")
    live.spool(run := calling("delete_account"))
    live.wait(1)
    assert live.verdicts(run) == {"no deleting": "fail", "it ends": "pass", "broken": "undecided"}


def test_changed_rules_are_taken_up_and_invalid_ones_are_not(live, capsys):
    live = live()
    for text in ("rules:\n  new: {cals: lookup}", "rules:\n  new: {sql: SELECT nothing}"):
        live.file.write_text(text)
        live.wait(1)
    assert live.activity.figures().rule_reload_failures == 2
    assert "rules.yaml:2" in capsys.readouterr().err
    live.spool(before := calling("lookup"))
    live.wait(1)
    live.file.write_text("rules:\n  new: {calls: lookup}")
    live.spool(after := calling("lookup"))
    live.wait(1)
    assert set(live.verdicts(before)) == {"no deleting", "it ends"}
    assert live.verdicts(after) == {"new": "pass"}


def test_invalid_rules_stop_the_start(live):
    with pytest.raises(CrewtraceError, match="calls"):
        live("rules:\n  new: {cals: lookup}")


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    (folder / "rules.yaml").write_text(
        """
rules:
  no lookups: {never_calls: policy_lookup}
  it approves: {output: {contains: approved}}
"""
    )
    with Sidecar(folder / "store", "--rules", folder / "rules.yaml") as running:
        yield running


@pytest.mark.parametrize(
    ("protocol", "opt_in", "on_output"),
    [("http/protobuf", "SPAN_ONLY", "pass"), ("grpc", "", "undecided"), (None, "", "pass")],
)
def test_a_real_crew_is_checked(sidecar, world, tmp_path, monkeypatch, protocol, opt_in, on_output):
    from tests.support.crews import crew, task

    if protocol:
        endpoint = f"http://{sidecar.grpc_address}" if protocol == "grpc" else sidecar.url
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        monkeypatch.setenv(EXPORT_CONTENT_VARIABLE, opt_in)
    with tracing(tmp_path if protocol else sidecar.store), crewtrace.label(case=f"by {protocol}"):
        crew(task(world.clerk())).kickoff()
    query = (
        "SELECT verdict, message FROM verdicts JOIN runs USING (run_id)"
        f" WHERE case_id = 'by {protocol}' ORDER BY rule"
    )
    approves, lookups = until(lambda: sidecar.sql(query))
    assert (approves[0], lookups[0]) == (on_output, "fail")
    assert (EXPORT_CONTENT_VARIABLE in (approves[1] or "")) == (on_output == "undecided")
    until(lambda: "no lookups: " in sidecar.log)
