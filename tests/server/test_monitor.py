"""The moving window and its notifications, with a webhook on loopback."""

import json
import threading
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from benchmarks import week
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
from tests.support.cli import crewtrace
from tests.support.clickhouse_server import embedded_store, emptied  # noqa: F401
from tests.support.sidecar import Sidecar, until
from tests.support.traces import RunBuilder, save

START = datetime(2025, 3, 3, tzinfo=timezone.utc)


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
    """The monitor, stepped by hand an hour at a time."""

    def __init__(self, store, folder, webhook, rules, baseline=None, content=False):
        self.store, self.webhook, self.now = str(store), webhook, START
        self._baseline, self._content = baseline, content
        (file := folder / "rules.yaml").write_text(rules)
        save(self.store)
        self.activity = Activity(locate(self.store))
        self.files = RuleFiles([str(file)], self.store, self.activity)
        self.restart()

    def restart(self):
        self.notifier = Notifier(self.webhook.url, locate(self.store), "http://sidecar")
        self.monitor = Monitor(
            self.store,
            Window(timedelta(hours=1), self._baseline),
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
        self.now += timedelta(hours=1)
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


def test_messages_that_each_quote_a_name_do_not_flood(watched):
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


def test_a_weeks_planted_causes_are_each_told_once(tmp_path, webhook):
    """A day stands for each window, to keep this short."""
    watch = Watched(tmp_path / "store", tmp_path, webhook, week.RULES)
    watch.monitor = Monitor(
        watch.store,
        Window(timedelta(hours=24), None),
        watch.files,
        watch.activity,
        watch.notifier,
        unfinished_after_s=600,
    )
    runs, told = list(week.traffic(400, START + timedelta(days=7))), []
    for _ in range(7):
        first_ns = watch.now.timestamp() * 1e9
        watch.now += timedelta(hours=23)
        told += watch.hour(*(run for run in runs if 0 <= run.start_ns - first_ns < 24 * 3600e9))
    for planted in ("lookup_order", week.REFUND_RULE, "track_parcel"):
        assert [text[:11] for text in told if planted in text] == ["New failure"]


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
