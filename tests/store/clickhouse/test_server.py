"""clickhouse:// through the official client's HTTP transport."""

import subprocess

import pytest

from crewtrace.store.location import locate
from crewtrace.store.spool import SpoolWriter, pending_files
from crewtrace.tracing.auto_fold import AutoFold
from tests.support.cli import crewtrace
from tests.support.clickhouse_server import PASSWORD, Server
from tests.support.judging import calling
from tests.support.sidecar import Sidecar, as_protobuf, until
from tests.support.traces import save

RULES = "rules:\n  looks up:\n    calls: lookup\n"


def half(run, first):
    request = run.request()
    del request["resourceSpans"][0]["scopeSpans"][0]["spans"][first::2]
    return request


def test_two_sidecars_spool_through_an_outage_and_store_each_span_once(clickhouse, tmp_path):
    store, rules = clickhouse.new_store(), tmp_path / "rules.yaml"
    rules.write_text(RULES)
    before, split, twice = runs = [calling("lookup"), calling("lookup"), calling("quote")]
    spools = [{"CREWTRACE_SPOOL_DIR": str(tmp_path / name)} for name in "ab"]

    with Sidecar(store, "--rules", rules, "--older-than", "9000d", env=spools[0]) as one:
        one.send(before)
        until(lambda: one.sql("SELECT count(*) FROM verdicts") == [(1,)])
        clickhouse.kill()
        with Sidecar(store, env=spools[1]) as two:
            one.send(half(split, 0), twice)
            two.send(half(split, 1), twice)
            until(lambda: "cannot reach" in one.log and "cannot reach" in two.log)
            until(lambda: "Connection refused" in two.log)
            clickhouse.start()
            expected = [(before.id, "pass"), (split.id, "pass"), (twice.id, "fail")]
            judged = "SELECT run_id, verdict FROM verdicts JOIN runs USING (run_id)"
            until(lambda: one.sql(f"{judged} WHERE status = 'ok' ORDER BY start_time") == expected)
            until(lambda: not any(tmp_path.glob("[ab]/*/clickhouse.spool/*.v*.*")))

            assert one.sql("SELECT count(*) FROM spans") == [(sum(len(r.spans) for r in runs),)]
            [trace] = two.http.get(f"/api/traces/{split.id}").json()["data"]
            assert len(trace["spans"]) == len(split.spans)
            counted = 'crewtrace_runs_total{crew="support",status="ok"} 3'
            until(lambda: counted in one.http.get("/metrics").text)
            assert PASSWORD not in one.log + two.log + two.http.get(f"/runs/{twice.id}").text


def test_no_report_holds_the_password(clickhouse, tmp_path):
    save(store := clickhouse.new_store(), calling("quote"))
    (rules := tmp_path / "rules.yaml").write_text(RULES)
    files = [tmp_path / name for name in ("report.html", "report.xml", "report.md")]
    result = crewtrace("check", rules, "--store", store, *(f"--output={path}" for path in files))
    assert result.code == 1
    for text in (result.stdout + result.stderr, *(path.read_text() for path in files)):
        assert "clickhouse://crew@127.0.0.1" in text and "s3cret" not in text


def test_the_password_may_come_from_the_environment(clickhouse, monkeypatch):
    store = clickhouse.new_store().replace(f":{PASSWORD}", "")
    assert "refused the user or password" in crewtrace("runs", "--store", store).stderr
    monkeypatch.setenv("CREWTRACE_CLICKHOUSE_PASSWORD", PASSWORD)
    assert "there is no store" in crewtrace("runs", "--store", store).stderr


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("clickhouse://crew:s3cret-no@127.0.0.1:{port}/a", "refused the user or password"),
        ("clickhouses://crew:s3cret@127.0.0.1:{port}/a", "cannot reach"),
        ("clickhouse://crew:s3cret@127.0.0.1:99999/a", "cannot be read"),
        ("clickhouse://crew:s3cret@127.0.0.1/a;b", "cannot be read"),
        ("clickhouse:/crew:s3cret@127.0.0.1/a", "two slashes"),
        ("https://crew:s3cret@127.0.0.1/a", "not this https://"),
    ],
)
def test_a_wrong_address_is_named_without_its_password(clickhouse, address, words):
    result = crewtrace("runs", "--store", address.format(port=clickhouse.port))
    assert result.code == 2 and words in result.stderr and "s3cret" not in result.stderr


def test_tls_needs_a_certificate_that_is_trusted(tmp_path, monkeypatch):
    made = "openssl req -x509 -newkey ed25519 -nodes -keyout - -subj /CN=test -addext"
    pem = subprocess.check_output([*made.split(), "subjectAltName=IP:127.0.0.1"])
    (certificate := tmp_path / "both.pem").write_bytes(pem)
    monkeypatch.setenv("CREWTRACE_SPOOL_DIR", str(tmp_path))
    server = Server(tmp_path / "data", certificate)
    try:
        store = server.new_store()
        assert "certificate verify failed" in crewtrace("runs", "--store", store).stderr
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert "there is no store" in crewtrace("runs", "--store", store).stderr
    finally:
        server.kill()


def test_a_crew_leaves_the_sending_to_another_process(clickhouse):
    location = locate(store := clickhouse.new_store())
    SpoolWriter(location).append(as_protobuf(run := calling("lookup")))
    folder = AutoFold(location)
    folder.spooled(1)
    folder.fold_now()
    assert pending_files(location)
    until(lambda: not pending_files(location))
    assert run.id in crewtrace("runs", "--format", "json", "--store", store).stdout
