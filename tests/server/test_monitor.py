"""The moving window and its notifications, with a webhook on loopback."""

import json
import random
import threading
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from benchmarks import false_alarms, week
from crewtrace.compare.window import Window
from crewtrace.errors import CrewtraceError
from crewtrace.server import run_check
from crewtrace.server.activity import Activity
from crewtrace.server.endpoint import Refused, Unavailable
from crewtrace.server.monitor import Monitor
from crewtrace.server.notifier import Notifier
from crewtrace.server.rule_files import RuleFiles
from crewtrace.store import verdicts
from crewtrace.store.database import reading
from crewtrace.store.location import locate
from crewtrace.triage.alerts import Alerts, Look
from tests.support.cli import crewtrace
from tests.support.clickhouse_server import embedded_store, emptied  # noqa: F401
from tests.support.sidecar import Sidecar, until
from tests.support.traces import RunBuilder, save

START = datetime(2025, 3, 3, tzinfo=timezone.utc)
SEED = 1  # with which both background errors strike in the first two days


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status = server.refusals.pop(0) if server.refusals else 200
            server.texts += [body["text"]] * (status == 200)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.texts, server.refusals = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/secret-path"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


class Watched:
    """The monitor, stepped by hand a window at a time."""

    def __init__(self, store, folder, webhook, rules, baseline=None, content=False, hours=1):
        self.store, self.webhook, self.now = str(store), webhook, START
        self._baseline, self._content, self._hours = baseline, content, hours
        (file := folder / "rules.yaml").write_text(rules)
        save(self.store)
        self.activity = Activity(locate(self.store))
        self.files = RuleFiles([str(file)], self.store, self.activity)
        self.restart()

    def restart(self):
        self.notifier = Notifier(self.webhook.url, locate(self.store), "http://sidecar")
        self.monitor = Monitor(
            self.store,
            Window(timedelta(hours=self._hours), self._baseline),
            self.files,
            self.activity,
            self.notifier,
            unfinished_after_s=600,
            sends_content=self._content,
        )

    def run(self, tokens=100, error=None, tool="lookup", **labels):
        run = RunBuilder(case=None, started=self.now + timedelta(minutes=55), **labels)
        run.llm(tokens)
        run.tool(tool, outcome="error" if error else "ok", error=error)
        return run

    def look(self, *runs):
        save(self.store, *runs)
        with reading(self.store) as db:
            due = verdicts.unchecked(db, 10_000)
        run_check.check(self.store, due, self.files.rules, self.files.rules, None, is_last=True)
        self.now += timedelta(hours=self._hours)
        self.monitor.look(int(self.now.timestamp()) * 10**9)

    def hour(self, *runs):
        """Give what the webhook is told once these runs have come."""
        self.look(*runs)
        for _ in range(10):
            self.notifier.step()
        told, self.webhook.texts = self.webhook.texts, []
        return told

    def well(self, number, tokens=100):
        return [self.run(tokens + n % 7).finish() for n in range(number)]

    @property
    def verdicts(self):
        return {rule.name: rule.verdict for rule in self.activity.window.results}


@pytest.fixture
def watched(tmp_path, webhook):
    return lambda rules, **more: Watched(tmp_path / "store", tmp_path, webhook, rules, **more)


def test_a_cause_is_told_once_across_a_restart_and_then_its_recovery(watched):
    watch = watched(
        "rules: {ends: {completes: true}, mostly: {tool_errors: 0, holds: in 90% of runs}}"
    )

    def failing():
        errors = [f"no account {n} for Ann Smith" for n in range(8)]
        return [watch.run(error=e, user="ann").finish(error=e) for e in errors]

    [told] = watch.hour(*failing(), *watch.well(2))
    assert "tool lookup failed, in 8 of 10 runs" in told and "It broke: ends, mostly" in told
    assert "\nhttp://sidecar/failures?group=" in told
    saved = (locate(watch.store).spool / "sidecar" / "alerts.json").read_text()
    assert "ann" not in (told + saved).lower() and json.loads(saved)["version"] == 1
    watch.restart()
    assert watch.hour(*failing()) == watch.hour() == []  # silence is no recovery
    [told] = watch.hour(*watch.well(10))
    assert told.startswith("Recovered: the tool lookup error")
    assert len(watch.hour(*failing())) == 1


def test_content_is_sent_only_when_asked_and_cannot_mention_anyone(watched):
    watch = watched("rules: {ends: {completes: true}}", content=True)
    [told] = watch.hour(watch.run(error="no <!channel> for Ann").finish())
    assert "no &lt;!channel&gt; for Ann" in told
    assert "Ann" not in (locate(watch.store).spool / "sidecar" / "alerts.json").read_text()


def test_messages_that_each_have_a_bare_name_do_not_flood(watched):
    watch = watched("rules: {ends: {completes: true}}")
    runs = [watch.run(error=f"no account for {name}").finish() for name in "GHIJKLMN"]
    assert len(watch.hour(*runs)) == 3


def test_a_notification_outlasts_refusals_and_a_restart(watched, webhook):
    watch = watched("rules: {no deleting: {never_calls: delete}}")
    watch.look(watch.run(tool="delete").finish())
    webhook.refusals += [503, 404]
    for error in (Unavailable, Refused):
        with pytest.raises(error):
            watch.notifier.step()
    watch.restart()
    [told] = watch.hour()
    assert "rule 'no deleting' broke" in told


def test_a_rate_fails_only_beyond_chance(watched):
    watch = watched("rules: {cheap: {tokens: at most 500, holds: in 90% of runs}}")
    assert watch.hour(*watch.well(8), *watch.well(2, 900)) == []
    assert watch.verdicts == {"cheap": "undecided"}
    [told] = watch.hour(*watch.well(4), *watch.well(6, 900))
    assert "Failing: rule 'cheap', over the last 1h.\nIt broke in 6 of 10 runs." in told
    assert (watch.hour(), watch.verdicts) == ([], {"cheap": "undecided"})
    [told] = watch.hour(*watch.well(10), watch.run())  # a run that is still going is left out
    assert told.startswith("Recovered: rule 'cheap'")


@pytest.mark.parametrize("engine", ["duckdb", "clickhouse"])
def test_a_band_is_held_against_a_baseline(engine, tmp_path, webhook, request):
    store = tmp_path / "store"
    if engine == "clickhouse":
        store = emptied(request.getfixturevalue("embedded_store"))
    before = [RunBuilder(case=str(n), experiment="before", started=START) for n in range(12)]
    for number, run in enumerate(before):
        run.llm(100 + number % 7)
    save(store, *(run.finish() for run in before))
    rules = "rules: {steady: {tokens: within 20% of baseline}}"
    watch = Watched(store, tmp_path, webhook, rules, "before")
    assert (watch.hour(*watch.well(8)), watch.verdicts) == ([], {"steady": "pass"})
    assert watch.activity.window.runs == 8
    [told] = watch.hour(*watch.well(8, 200))
    assert "tokens: 223 a run, against 123 in the baseline." in told


@pytest.mark.parametrize("stored_days", [2, 7])
def test_of_a_weeks_failures_only_the_planted_causes_are_told_and_each_once(stored_days, watched):
    """The sidecar starts on a store that has some days. To keep this short, a window is a day."""
    watch = watched(week.RULES, hours=24)
    runs, told = list(week.traffic(700, START + timedelta(days=7), SEED)), []
    watch.now += timedelta(days=stored_days - 1)
    while runs:
        until_ns = (watch.now + timedelta(days=1)).timestamp() * 1e9
        told += watch.hour(*(run for run in runs if run.start_ns < until_ns))
        runs = [run for run in runs if run.start_ns >= until_ns]
    assert sorted(text.partition(",")[0] for text in told) == [
        f"New failure: rule '{week.REFUND_RULE}' broke",
        "New failure: tool lookup_order failed",
        "New failure: tool track_parcel failed",
    ]
    listed = crewtrace("failures", "--store", watch.store, "--format", "json").json()
    assert {"search_help", week.OLD_MODEL, week.NEW_MODEL} < {group["subject"] for group in listed}


def test_a_background_error_is_told_when_it_rises_or_breaks_a_rule(watched):
    watch = watched("rules: {ends: {completes: true}}")

    def struck(runs, **finish):
        return [watch.run(error="busy").finish(**finish) for _ in range(runs)]

    assert watch.hour(*struck(1), *watch.well(55)) == watch.hour(*struck(1), *watch.well(3)) == []
    [told] = watch.hour(*struck(5))
    assert told.startswith("More than usual: tool lookup failed, in 5 of 5 runs")
    assert watch.hour(*struck(5)) == []
    [told] = watch.hour(*watch.well(15))
    assert "is rare again" in told
    [told] = watch.hour(*struck(1, error="busy"), *watch.well(3))
    assert "It broke: ends" in told


@pytest.mark.parametrize(("share", "hourly", "hours"), [(0.005, 30, 720), (0.1, 5, 80)])
def test_an_error_that_goes_on_is_seldom_told_again(share, hourly, hours):
    """With no history. It often leaves the window, which is no recovery."""

    def events(rng):
        alerts = Alerts()
        for first in range(1, hours * hourly, hourly):
            ends = {str(n): n for n in range(first, first + hourly)}
            own = [end for end in ends.values() if rng.random() < share]
            look = Look(first + hourly, hourly, [false_alarms.group(own)] if own else [], ends)
            yield from (change.event for change in alerts.of_groups(look))

    assert sum(list(events(random.Random(seed))) == ["began"] for seed in range(20)) >= 18


def test_the_command_notifies_and_serves_the_windows_metrics(tmp_path, webhook):
    (rules := tmp_path / "rules.yaml").write_text(
        "rules: {ok: {completes: true, holds: in 90% of runs}}"
    )
    options = ("--rules", rules, "--notify", webhook.url, "--public-url", "https://x.example/t/")
    webhook.refusals.append(500)
    with Sidecar(tmp_path / "store", *options) as sidecar:
        run = RunBuilder(started=datetime.now(timezone.utc) - timedelta(minutes=1))
        run.llm(error="overloaded")
        sidecar.send(run.finish())
        given = {"run_id": run.id, "name": "thumbs", "value": True}
        sidecar.http.post("/v1/scores", json=given).raise_for_status()
        [told] = until(lambda: webhook.texts)
        mean = 'crewtrace_window_feedback_mean{name="thumbs"} 1.0'
        until(lambda: mean in sidecar.http.get("/metrics").text)
        metrics = sidecar.http.get("/metrics").text
        assert "overloaded" in sidecar.http.get(told.rpartition("x.example/t")[2]).text
    assert "model gpt-4o-mini failed" in told and "https://x.example/t/failures?group=" in told
    assert 'crewtrace_window_verdict{rule="ok",severity="error",verdict="pass"} 1.0' in metrics
    assert "secret-path" not in sidecar.log


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--window 5", "--window '5' is not a length of time"),
        ("--baseline old", "--baseline needs --rules"),
        ("--notify-content", "need --notify URL"),
        ("--notify hooks.example", "--notify needs a URL"),
        ("--window 1h --rules {rules} --baseline old", "'old' names no file and no stored"),
    ],
)
def test_bad_options_are_explained(options, complaint, tmp_path):
    (rules := tmp_path / "rules.yaml").write_text(week.RULES)
    where = ("--store", tmp_path / "store", "--http-port", 0, "--grpc-port", 0)
    result = crewtrace("serve", *options.format(rules=rules).split(), *where)
    assert result.code == 2 and complaint in result.stderr


@pytest.mark.parametrize(("text", "advice"), [('{"version": 2}', "Upgrade"), ("{", "Delete")])
def test_a_state_that_cannot_be_read_is_explained(text, advice, tmp_path, webhook):
    (folder := locate(tmp_path).spool / "sidecar").mkdir(parents=True)
    (folder / "alerts.json").write_text(text)
    with pytest.raises(CrewtraceError, match=advice):
        Notifier(webhook.url, locate(tmp_path), "")
