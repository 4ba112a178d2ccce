"""Scores that travel as spans do: from `crewtrace.score`, and through the sidecar."""

import gzip
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from datetime import datetime, timedelta, timezone
from uuid import UUID

import pytest

import crewtrace as api
from crewtrace import conventions as names
from crewtrace.ingest import otlp_json
from crewtrace.ingest.otlp_encoder import to_protobuf
from crewtrace.model.score import Score
from crewtrace.store import scores, verdicts
from crewtrace.store.database import reading, writing
from crewtrace.store.location import locate
from crewtrace.store.spool import SpoolWriter
from crewtrace.tracing import span_writer
from crewtrace.tracing.settings import EXPORT_CONTENT_VARIABLE
from tests.store.building import request, span
from tests.support.cli import crewtrace
from tests.support.clickhouse_server import embedded_store, emptied  # noqa: F401
from tests.support.judging import calling
from tests.support.sidecar import Sidecar, until

KEY = "sk-proj-" + "a1B2c3D4" * 6
THUMBS = "score: {thumbs: yes}"
RATED = f"when: {{scored: thumbs}}\n{THUMBS}"
TRACE = "ab" * 16


@pytest.fixture
def local(judge, monkeypatch):
    monkeypatch.setenv("CREWTRACE_STORE", str(judge.store))
    yield judge
    if writer := span_writer._writer:
        writer._folder._unfolded = 0  # or closing would start a process to fold
    span_writer.turn_off()


@pytest.fixture(params=["duckdb", "clickhouse"])
def both(local, request, monkeypatch):
    if request.param == "clickhouse":
        local.store = emptied(request.getfixturevalue("embedded_store"))
        monkeypatch.setenv("CREWTRACE_STORE", local.store)
    return local


def rows(store, query):
    with reading(store) as db:
        return db.rows(query)


def given(store):
    return rows(store, "SELECT run_id, name, value, reason FROM scores ORDER BY 1, 2")


def spool_score(store, run_id, value, at_ns, name="thumbs"):
    said = {names.SCORED_ID: run_id, names.EVALUATION_NAME: name, names.EVALUATION_VALUE: value}
    sent = span("score", None, said, trace=at_ns, startTimeUnixNano=str(at_ns))
    SpoolWriter(locate(store)).append(to_protobuf(otlp_json.decode(request(sent))))


def inside(trace_id, run):
    for each in run.spans:
        each["traceId"] = trace_id
    return run


def test_a_score_comes_before_or_after_its_run_and_changes_nothing_of_it(both):
    first, second = calling(), calling()
    both.add(first)
    tables = [f"SELECT * FROM stored_{name} ORDER BY 1, 2" for name in ("runs", "spans", "traces")]
    before = [rows(both.store, query) for query in tables]
    api.score(first.id, "Thumbs Up", False, reason=f"it showed me {KEY}")
    api.score(str(UUID(second.id)).upper(), "thumbs-up", True)
    assert [rows(both.store, query) for query in tables] == before
    both.add(second)
    [violation] = both("score: {thumbs up: yes}").violations
    assert violation.run_id == first.id and "it showed me [REDACTED]" in violation.message


def test_the_later_score_wins_in_any_order_of_arrival(both):
    now, expected = time.time_ns(), []
    for number, order in enumerate(itertools.permutations([1, 2, 3])):
        expected.append((run_id := f"{number + 1:032x}", "thumbs", 3, None))
        for value in order:
            spool_score(both.store, run_id, value, now + value)
            if number % 2:
                given(both.store)  # in folds of their own
    assert given(both.store) == expected


def test_the_later_score_wins_between_writers_that_did_not_see_each_other(embedded_store):  # noqa: F811
    with writing(emptied(embedded_store)) as db:
        for value in (2, 1):
            score = Score(TRACE, "run", "", "", "thumbs", "person", "", value, None)
            db.put("stored_scores", [score._asdict() | {"scored_ns": value}])
    assert given(embedded_store) == [(TRACE, "thumbs", 2, None)]


def test_a_trace_id_stands_for_its_run(both):
    run = inside(TRACE, calling())
    api.score(TRACE, "early", 1)
    given(both.store)
    both.add(run)
    api.score(TRACE, "late", 2)
    assert crewtrace("score", TRACE[:8], "typed", "3").code == 0
    assert [row[:3] for row in given(both.store)] == [
        (run.id, name, value) for value, name in enumerate(("early", "late", "typed"), start=1)
    ]
    both.add(inside(TRACE, calling()))
    assert "has several runs" in crewtrace("score", TRACE, "typed", "4").stderr


def test_a_score_waits_for_its_run_through_prunes_until_it_is_too_old(local):
    old = calling(started=datetime.now(timezone.utc) - timedelta(days=40))
    local.add(old)
    api.score(old.id, "thumbs", 1)
    api.score(TRACE, "thumbs", 0)
    assert "with 1 run" in crewtrace("prune", "--older-than", "30d").stdout
    spool_score(local.store, "cd" * 16, 1, old.start_ns)
    assert len(given(local.store)) == 2
    crewtrace("prune", "--older-than", "30d")
    assert given(local.store) == [(TRACE, "thumbs", 0, None)]


def test_when_scored_judges_the_rated_runs_and_counts_them(both):
    runs = [calling(session=name, metadata={"plan": name}) for name in "aabbc"]
    both.add(*runs)
    for run, value in zip(runs, (True, True, False), strict=False):
        api.score(run.id, "thumbs", value)
    half = "\nholds: in 60% of runs"
    scoped, misspelt = RATED + "\nmetadata: {plan: a}", RATED.replace("thumbs", "thumb")
    rated, plain, of_plan, by_session, typo, required = both.report(
        RATED + half, THUMBS + half, scoped, RATED + "\nper: session", misspelt, "scored: thumbs"
    ).rules
    assert (rated.verdict, rated.applied, rated.undecided) == ("pass", 3, 0)
    assert "rated for 'thumbs': 3 of 5 runs" in rated.messages
    assert (plain.verdict, plain.undecided) == ("undecided", 2)
    assert "when: {scored: thumbs}" in plain.doubts[0].message
    assert "rated for 'thumbs': 2 of 2 runs" in of_plan.messages
    assert "rated for 'thumbs': 2 of 3 sessions" in by_session.messages
    assert typo.verdict == "undecided" and "did you mean 'thumbs'" in typo.messages[0]
    assert [each.run_id for each in required.violations] == [run.id for run in runs[3:]]


def test_a_run_is_to_be_judged_again_however_its_score_came(both):
    both.add(run := calling())
    by_model = Score(run.id, "run", "", "", "tone", "model", "grader", 4, None)
    for score in (
        lambda: None,
        lambda: api.score(run.id, "thumbs", 1),
        lambda: spool_score(both.store, run.id, 1, time.time_ns() - 10**12, "delayed"),
        lambda: crewtrace("score", run.id, "thumbs", "no"),
        lambda: scores.save(both.store, [by_model]),
    ):
        score()
        with reading(both.store) as db:
            [state] = verdicts.unchecked(db, 10)
        verdicts.save(both.store, [state], [])
        with reading(both.store) as db:
            assert verdicts.unchecked(db, 10) == []


def test_a_score_does_not_wait_for_the_database_and_heeds_the_content_setting(local, monkeypatch):
    monkeypatch.setenv("CREWTRACE_CONTENT", "none")
    with writing(local.store):
        api.score(TRACE, "thumbs", 1, reason="private")
        api.flush()
    monkeypatch.setenv("CREWTRACE_DISABLED", "true")
    api.score(TRACE, "thumbs", 0)
    assert given(local.store) == [(TRACE, "thumbs", 1, None)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((TRACE[:12], "thumbs", 1), "the whole id"),
        ((None, "thumbs", 1), "the whole id"),
        ((TRACE, " ", 1), "name is text"),
        *(((TRACE, "n", bad), "a boolean or a number") for bad in ("yes", None, float("nan"))),
        ((TRACE, "n", 1 << 20_000), "a boolean or a number"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_mistake_in_the_arguments_is_named(local, arguments, words):
    with pytest.raises(api.CrewtraceError, match=words):
        api.score(*arguments)


_ANOTHER_PROCESS = """
import sys, crewtrace
crewtrace.score(sys.argv[1], "thumbs", False, reason="wrong policy")
assert not {"crewai", "duckdb"} & set(sys.modules)
"""


def test_the_sidecar_takes_scores_and_judges_the_run_again(judge, tmp_path):
    run, token = calling(), "t0ken-" * 5
    header = {"authorization": f"Bearer {token}"}
    one = {"run_id": run.id, "name": "thumbs", "value": True}
    options = "--rules", judge.rules(THUMBS)
    with Sidecar(judge.store, *options, env={"CREWTRACE_TOKEN": token}) as sidecar:

        def post(body, **more):
            return sidecar.http.post("/v1/scores", json=body, **more)

        def becomes(verdict):
            return until(lambda: sidecar.sql("SELECT verdict FROM verdicts") == [(verdict,)])

        assert post(one).status_code == 401
        sidecar.http.headers.update(header)
        sidecar.send(run)
        becomes("undecided")
        assert post(one).json() == {"accepted": 1}
        becomes("pass")

        exporting = {
            "CREWTRACE_STORE": str(tmp_path / "elsewhere"),
            "OTEL_EXPORTER_OTLP_ENDPOINT": sidecar.url,
            "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{token}",
            EXPORT_CONTENT_VARIABLE: "SPAN_ONLY",
        }
        command = [sys.executable, "-c", _ANOTHER_PROCESS, run.id]
        subprocess.run(command, env=os.environ | exporting, check=True)
        becomes("fail")
        assert given(judge.store) == [(run.id, "thumbs", 0, "wrong policy")]

        for body, status, words in (
            ([one, one | {"value": "yes"}], 400, "item 2: a score's value"),
            (one | {"comment": "?"}, 400, "no key 'comment'"),
            ({"name": "thumbs", "value": 1}, 400, "the whole id"),
            (one | {"reason": 7}, 400, "reason is text"),
            ("thumbs", 400, "is an object"),
            ([one] * 10_001, 413, "at most 10,000"),
        ):
            answer = post(body)
            assert (answer.status_code, words in answer.json()["message"]) == (status, True)
        assert post(one, headers={"origin": "http://other.example"}).status_code == 403
        assert sidecar.http.post("/v1/scores", data=one).status_code == 415
        assert sidecar.http.get("/v1/scores").status_code == 405

        stars = {"trace_id": run.id, "name": "stars", "reason": f"see {KEY}", "scorer": "ann"}
        packed = gzip.compress(json.dumps([stars | {"value": 5}, stars | {"value": 2}]).encode())
        headers = {"content-type": "application/json", "content-encoding": "gzip"}
        answer = sidecar.http.post("/v1/scores", content=packed, headers=headers)
        sidecar.stop(signal.SIGKILL)
    assert answer.json() == {"accepted": 2}
    assert [row[1:] for row in given(judge.store)] == [
        ("stars", 2, "see [REDACTED]"),
        ("thumbs", 0, "wrong policy"),
    ]
