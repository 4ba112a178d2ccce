import random
import time
from collections import Counter
from unittest.mock import AsyncMock

import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.requests import Request
from starlette.testclient import TestClient

from crewtrace.model.run import RunVerdict
from crewtrace.server import app
from crewtrace.server.activity import Activity
from crewtrace.server.metrics import counted_runs, totals
from crewtrace.store import changes, verdicts
from crewtrace.store.database import reading, writing
from crewtrace.store.location import locate
from tests.support.cli import crewtrace
from tests.support.traces import RunBuilder, save, store_requests

SCRAPER = {"X-Prometheus-Scrape-Timeout-Seconds": "10"}


class Metrics:
    def __init__(self, store):
        self.activity = Activity(locate(store))
        self.http = TestClient(app.build(str(store), self.activity))

    def scrape(self, headers=None):
        text = self.http.get("/metrics", headers=headers).text
        self.series = {
            (sample.name.removeprefix("crewtrace_"), frozenset(sample.labels.items())): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }
        return self

    def sum(self, name, **labels):
        """None if there is no such series."""
        found = [v for (n, has), v in self.series.items() if n == name and has >= labels.items()]
        return sum(found) if found else None

    def values(self, label):
        return {value for _, labels in self.series for name, value in labels if name == label}


@pytest.fixture
def metrics(tmp_path):
    with writing(tmp_path):
        pass
    return Metrics(tmp_path)


def ordinary(agent="Clerk", model="gpt-4o", **finish):
    run = RunBuilder()
    with run.agent(agent):
        run.llm(100, 20, model, cost=0.25, attributes={"gen_ai.usage.cache_read.input_tokens": 30})
        run.tool("lookup")
        run.tool("lookup", outcome="error")
        run.llm(7, 3, "home-made")
    return run.finish(**finish)


def only(run, spans):
    request = run.request()
    scope = request["resourceSpans"][0]["scopeSpans"][0]
    scope["spans"] = [scope["spans"][place] for place in spans]
    return request


def judge(store, run, verdict):
    found = RunVerdict(run.id, run.id, "looks up", "error", verdict, None, None)
    verdicts.save(store, [verdicts.RunState(run.id, 6, "ok", 0)], [found])


def test_runs_are_counted(metrics, tmp_path):
    save(tmp_path, ordinary(), ordinary(error="it broke", duration=45))
    metrics.activity.not_forwarded("refused", 3)
    total = metrics.scrape().sum
    assert total("runs_total", crew="support", status="ok") == 1
    assert total("runs_total", status="error") == 1
    assert total("tokens_total", agent="Clerk", model="gpt-4o", type="input") == 200
    assert total("tokens_total", type="output") == 46
    assert total("cached_tokens_total") == 60
    assert total("cost_usd_total") == 0.5
    assert total("cost_usd_total", model="home-made") is None
    assert total("unpriced_llm_calls_total", model="home-made") == 2
    assert total("llm_calls_total", status="ok") == 4
    assert [total("tool_calls_total", outcome=o) for o in ("ok", "error", "blocked")] == [2, 2, 0]
    buckets = [total("run_duration_seconds_bucket", le=le) for le in ("2.5", "5.0", "60.0", "+Inf")]
    assert buckets == [0, 1, 2, 2]
    assert total("run_duration_seconds_sum") == 49
    assert total("tool_duration_seconds_bucket", le="1.0") == 4
    assert total("sidecar_forward_dropped_spans_total", reason="refused") == 3


@pytest.mark.parametrize("seed", range(3))
def test_late_and_repeated_spans_count_once(metrics, tmp_path, seed, monkeypatch):
    monkeypatch.setattr(counted_runs, "STALLED_AFTER_S", 0 if seed else 600)  # 0 counts every piece
    chance = random.Random(seed)
    runs = [ordinary(), ordinary("Actuary")]
    pieces = [only(run, [place]) for run in runs for place in range(len(run.spans))] * 2
    chance.shuffle(pieces)
    earlier = {}
    for start in range(0, len(pieces), 4):
        store_requests(tmp_path, pieces[start : start + 4])
        series = metrics.scrape().series
        assert [key for key in earlier if series[key] < earlier[key]] == []
        earlier = {key: value for key, value in series.items() if "sidecar" not in key[0]}
    names = ("runs_total", "tokens_total", "cost_usd_total", "tool_calls_total", "llm_calls_total")
    assert list(map(metrics.sum, names)) == [2, 260, 0.5, 4, 4]
    assert metrics.sum("run_duration_seconds_count") == 2
    assert seed or metrics.values("agent") == {"Clerk", "Actuary"}


def test_a_killed_runs_tokens_count_once_it_has_stalled(metrics, tmp_path, monkeypatch):
    killed = RunBuilder()
    killed.llm(5, 5)
    save(tmp_path, killed)
    assert metrics.scrape().sum("tokens_total") is None
    later = time.time_ns() + 601 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    assert metrics.scrape().sum("tokens_total") == 10
    assert (metrics.sum("stalled_runs_total"), metrics.sum("runs_total")) == (1, None)


def test_a_prune_lowers_nothing(metrics, tmp_path):
    save(tmp_path, ordinary())
    before = metrics.scrape().series
    assert crewtrace("prune", "--older-than", "1d", "--store", tmp_path).code == 0
    with reading(tmp_path) as db:
        assert db.rows("SELECT * FROM runs") == []
    assert metrics.scrape().series == before
    save(tmp_path, ordinary())
    assert metrics.scrape().sum("runs_total") == 2


def test_a_transcript_is_counted_and_not_timed(metrics, tmp_path):
    chat = tmp_path / "chat.json"
    chat.write_text(
        '[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]'
    )
    assert crewtrace("import", chat, "--store", tmp_path).code == 0
    assert (metrics.scrape().sum("runs_total"), metrics.sum("llm_calls_total")) == (1, 1)
    assert not [name for name, _ in metrics.series if name.endswith("duration_seconds_count")]


def test_a_restart_counts_only_what_is_new(tmp_path):
    ended, under_way = RunBuilder(), ordinary()
    ended.finish().llm(1, 1)
    store_requests(tmp_path, [only(ended, [0]), only(under_way, range(1, 6))])
    judge(tmp_path, ended, "pass")
    metrics = Metrics(tmp_path)
    assert metrics.scrape().sum("runs_total") is None
    save(tmp_path, ended, under_way)
    judge(tmp_path, ended, "pass")
    assert metrics.scrape().sum("runs_total") == 1
    assert (metrics.sum("tokens_total"), metrics.sum("rule_verdicts_total")) == (132, 0)


def test_a_scraper_sees_a_first_failure_rise_from_zero(metrics, tmp_path):
    run = ordinary()
    judge(tmp_path, run, "fail")
    seen = [metrics.scrape(h).sum("rule_verdicts_total") for h in (None, SCRAPER, SCRAPER, None)]
    assert seen == [1, 0, 1, 1]


def test_a_rule_has_its_zero_before_its_first_verdict(metrics, tmp_path):
    metrics.activity.rules = (("looks up", "error"),)
    assert metrics.scrape(SCRAPER).sum("rule_verdicts_total", rule="looks up") == 0
    judge(tmp_path, ordinary(), "fail")
    metrics.scrape()
    assert metrics.scrape(SCRAPER).sum("rule_verdicts_total", verdict="fail") == 1


def test_a_scrape_that_was_given_up_does_not_use_up_the_zero(metrics, tmp_path, monkeypatch):
    judge(tmp_path, ordinary(), "fail")
    metrics.scrape()
    with monkeypatch.context() as gone:
        gone.setattr(Request, "is_disconnected", AsyncMock(return_value=True))
        metrics.scrape(SCRAPER)
    assert [metrics.scrape(SCRAPER).sum("rule_verdicts_total") for _ in range(2)] == [0, 1]


def test_a_scraper_is_answered_while_the_store_is_busy(metrics, tmp_path):
    save(tmp_path, ordinary())
    with writing(tmp_path):
        assert metrics.scrape(SCRAPER).sum("sidecar_store_readable") == 1  # it has not given up
        assert metrics.sum("runs_total") is None
    assert metrics.scrape().sum("runs_total") == 1


def test_a_verdict_counts_again_only_if_it_changes(metrics, tmp_path):
    run = ordinary()
    for verdict in ("pass", "pass", "fail", "fail"):
        judge(tmp_path, run, verdict)
        metrics.scrape()
    counts = [metrics.sum("rule_verdicts_total", verdict=v) for v in ("pass", "fail", "undecided")]
    assert counts == [1, 1, 0]


def test_labels_are_bounded_and_stay_text(metrics, tmp_path, monkeypatch):
    monkeypatch.setattr(totals, "MOST_COMBINATIONS", 120)
    save(tmp_path, ordinary('a"} 1\n\\' + "x" * 5000))
    [agent] = metrics.scrape().values("agent")
    assert agent.startswith('a"} 1 \\xx') and len(agent) == 200
    save(tmp_path, *(ordinary(f"agent {n}", f"model {n}") for n in range(130)))
    assert metrics.scrape().sum("tokens_total") == 131 * 130
    assert len(metrics.values("model")) == 101 and "other" in metrics.values("model")
    assert Counter(name for name, _ in metrics.series)["tokens_total"] == 2 * 121


def test_a_backlog_is_read_in_batches(metrics, tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "_TRACES", ("stored_traces", "changed_ns", 2))
    monkeypatch.setattr("crewtrace.server.metrics.collector._READ_FOR_S", 0)
    for size in (3, 1, 1, 1):
        save(tmp_path, *(ordinary() for _ in range(size)))
    assert [metrics.scrape().sum("runs_total") for _ in range(4)] == [3, 5, 6, 6]
