"""`prune --user` and `--session`, and what an ordinary prune takes from beside the database."""

import json
import os
import signal
import subprocess
import sys
from datetime import datetime, timedelta, timezone

import pytest

from crewtrace import conventions as names
from crewtrace.ingest.otlp_encoder import to_protobuf
from crewtrace.model.run import RunVerdict
from crewtrace.model.score import Score
from crewtrace.server import score_requests
from crewtrace.server.sanitize import cleaned
from crewtrace.store import forward_queue, locks, pauses, scores, spool, verdicts
from crewtrace.store.clickhouse import erase, schema
from crewtrace.store.database import reading, writing
from crewtrace.store.location import locate
from tests.judges.conftest import model  # noqa: F401
from tests.server.test_forwarding import collector, queued  # noqa: F401
from tests.store.building import hex_id, request, span
from tests.store.test_pruning import _DIES
from tests.support.cli import crewtrace
from tests.support.clickhouse_server import embedded_store, emptied  # noqa: F401
from tests.support.sidecar import Sidecar, as_protobuf, until
from tests.support.traces import RunBuilder, save, store_requests

JANE, BOB = "jane'o@example.com", "bob@example.com"
NOW = datetime.now(timezone.utc)


def turn(word, user=None, session=None, *, within=None, **more):
    """A run that has the word wherever content can be."""
    about = {"name": f"crew for {word}"}
    run = RunBuilder("support", word, "v1", {"q": word}, about, user=user, session=session, **more)
    run.tool("lookup", {"who": word}, f"found {word}")
    run.finish(f"hello {word}")
    if within:
        for each in run.spans:
            each["traceId"] = hex_id("t", 32)
        run.spans[0]["parentSpanId"] = hex_id(within)
    return run


def rated(store, *pairs):
    given = [Score(run.id, "run", "", "", "thumbs", "person", "", 0, word) for run, word in pairs]
    scores.save(store, given)
    with reading(store) as db:
        states = verdicts.unchecked(db, 100)
    failed = [RunVerdict(run.id, run.id, "r", "error", "fail", None, word) for run, word in pairs]
    verdicts.save(store, states, failed)


def journal(store, *pairs):
    lines = [{"version": 1, "experiment": "v1"}]
    lines += [{"case": word, "runs": [run.id] if run else []} for run, word in pairs]
    locate(store).journals.mkdir(exist_ok=True)
    (path := locate(store).journals / "suite.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return path


def pause(store, run, word, user):
    note = {"version": 1, "first_run_id": run.id, "user": user, "inputs": word}
    pauses.save(locate(store), word, run.id, json.dumps(note).encode())


def rows(store, query):
    with reading(store) as db:
        return db.rows(query)


def run_ids(store):
    return {run_id for (run_id,) in rows(store, "SELECT run_id FROM runs")}


def all_rows(store):
    """With the versions and the expired rows that queries do not show."""
    with reading(store) as db:
        if locate(store).in_clickhouse:
            read = (db.session.rows(f"SELECT * FROM crewtrace.{name}") for name in schema.types())
        else:
            tables = db.rows("SELECT table_name FROM duckdb_tables()")
            read = (db.rows(f"FROM {name}") for (name,) in tables)
        return sorted(str(row) for table in read for row in table)


def holding(store, *words):
    """Name the rows and files that hold any of these words."""
    location = locate(store)
    folder = location.spool if location.in_clickhouse else location.folder
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    found = [path.name for path, data in files.items() if any(w.encode() in data for w in words)]
    found += [row for row in all_rows(store) if any(word in row for word in words)]
    if location.in_clickhouse:  # a part's text is compressed, but short ones show through
        parts = location.database.rglob("*.bin")
        found += [str(path) for path in parts if words[0].encode() in path.read_bytes()]
    return found


def prune(store, *options):
    result = crewtrace("prune", *options, "--store", store)
    assert result.code == 0, result.stderr
    return result.stdout


@pytest.fixture(params=["duckdb", "clickhouse"])
def store(request, judge):
    if request.param == "clickhouse":
        judge.store = emptied(request.getfixturevalue("embedded_store"))
    return judge.store


def test_a_user_goes_with_all_that_only_they_used(store, collector):  # noqa: F811
    first = turn("jane-1", JANE, "jane-chat", paused=True)
    hers = [first, turn("jane-2", "approver", continues=first), turn("jane-3", None, "jane-chat")]
    his = [turn("bob-1", BOB, "bob-chat"), turn("common", BOB), turn("nobody")]
    hers.append(turn("common", JANE))
    save(store, *hers, *his)
    rated(store, (first, "jane-said"), (his[0], "bob-said"))
    scores.save(store, [Score(his[1].id, "run", "", "", "n", "person", JANE, 1, "jane-too")])
    hers.append(spooled := turn("jane-4", JANE))
    (writer := spool.SpoolWriter(locate(store))).append(as_protobuf(spooled))
    unstored = turn("jane-5", JANE)
    forwarding, _ = queued(collector.url, store, *hers, unstored, *his)
    given = {"run_id": his[1].id, "name": "n", "value": 1, "reason": "jane-too", "scorer": JANE}
    forwarding.add(cleaned(to_protobuf(score_requests.as_spans(json.dumps(given).encode())), "all"))
    assert forwarding._open_next()  # and so has them in memory too
    lines = journal(store, (first, "jane-case"), (None, "jane-crashed"), (his[0], "bob-case"))

    pause(store, hers[2], "jane-waits", None)
    pause(store, unstored, "jane-waits-too", JANE)
    pause(store, his[0], "bob-waits", BOB)

    before, dry = all_rows(store), prune(store, "--user", JANE, "--dry-run")
    assert all_rows(store) == before and {"suite.jsonl"} < set(holding(store, "jane"))
    assert prune(store, "--user", JANE) == dry.replace("Would erase", "Erased")
    assert dry == "Would erase 5 runs, 2 scores and 0 cached judge answers, leaving 3 runs.\n"

    assert holding(store, "jane", *(run.id for run in (*hers, unstored))) == []
    assert run_ids(store) == {run.id for run in his}
    left = set(all_rows(store))
    assert [row for row in before if "bob" in row and row not in left] == []
    assert len(rows(store, "SELECT * FROM runs WHERE contains(definition, 'common')")) == 1
    assert len(rows(store, "SELECT * FROM stored_sessions")) == 1
    assert "bob-case" in lines.read_text() and his[0].id in pauses.run_ids(locate(store))
    forwarding.finish()
    assert {each.trace_id for each in collector.spans} == {run.id for run in his}

    late = json.dumps({"run_id": first.id, "name": "n", "value": 0, "reason": "jane-late"})
    writer.append(to_protobuf(score_requests.as_spans(late.encode())))
    writer.append(as_protobuf(spooled, again := turn("new", JANE)))
    save(store, first)
    assert holding(store, "jane-") == [] and again.id in run_ids(store)
    assert "No run has that id" in prune(store, "--user", "nobody")


def test_a_run_from_before_the_label_columns_goes_by_its_spans(tmp_path):
    save(tmp_path, turn("jane-1", JANE), his := turn("bob-1", BOB), other := turn(JANE.upper()))
    with writing(tmp_path) as db:
        db.execute("UPDATE stored_runs SET user_id = NULL")
    assert prune(tmp_path, "--user", JANE).startswith("Erased 1 run,")
    assert holding(tmp_path, "jane") == [] and run_ids(tmp_path) == {his.id, other.id}


def test_only_their_share_of_a_trace_goes(store):
    hers, his = turn("jane-1", JANE, within="for her"), turn("bob-1", BOB, within="for him")
    around = [
        span("batch"),
        span("for her", "batch", {"url": "/jane"}),
        span("her query", "for her", {"db.statement": "jane"}),
        span("for him", "batch"),
        span("log", "batch", {names.USER: JANE}),
        span("her login", None, {"enduser.id": JANE}, trace="other"),
    ]
    store_requests(store, [request(*around), hers.request(), his.request()])
    prune(store, "--user", JANE)
    assert holding(store, "jane", hers.id) == []
    outside = rows(store, "SELECT name FROM spans WHERE run_id IS NULL ORDER BY 1")
    assert outside == [("batch",), ("for him",)]
    save(store, later := turn("bob-2", BOB, within="batch"))
    whole = rows(store, "SELECT run_id, tool_calls FROM runs WHERE status = 'ok'")
    assert set(whole) == {(his.id, 1), (later.id, 1)}


def test_a_session_that_keeps_other_people_cannot_pass_for_whole(store, judge):
    turns = [turn("bob-1", BOB, "s"), turn("jane-1", JANE, "s"), turn("bob-2", BOB, "s")]
    save(store, *turns, other := turn("bob-3", BOB, "t"))
    rated(store, (turns[2], "fine"))
    prune(store, "--user", JANE)
    result = judge("per: session\ncalls: {tool: lookup, times: at most 2}")
    assert (result.applied, result.undecided) == (2, 1)
    assert rows(store, "SELECT run_id FROM verdicts") == []  # it may have quoted her turn
    assert rows(store, "SELECT reason FROM scores") == [("fine",)]
    prune(store, "--session", "s")
    assert run_ids(store) == {other.id}
    assert len(rows(store, "SELECT * FROM stored_sessions")) == 1


def test_a_judges_answer_goes_with_the_last_run_that_used_it(judge, model):  # noqa: F811
    def answers():
        return len(list(locate(judge.store).judge_cache.iterdir()))

    old = turn("old", started=NOW - timedelta(days=40))
    judge.add(turn("jane-1", JANE, started=NOW), turn("common", JANE, started=NOW), old)
    judge("judge: Is it polite?")
    judge.add(turn("common", BOB, started=NOW))
    judge("judge: Is it polite?")
    assert (len(model.prompts), answers()) == (3, 3)
    assert "1 cached judge answer" in prune(judge.store, "--user", JANE)
    assert "1 cached judge answer" in prune(judge.store, "--older-than", "30d")
    assert judge("judge: Is it polite?").verdict == "pass"
    assert (len(model.prompts), answers()) == (3, 1)

    judge.add(run := turn("jane-2", JANE))
    model.reply = lambda _: prune(judge.store, "--user", JANE) and "yes"  # while it is asked
    judge("judge: Is it polite?")
    failed = RunVerdict(run.id, run.id, "r", "error", "fail", None, "jane")
    verdicts.save(judge.store, [verdicts.RunState(run.id, 2, "ok", 0)], [failed])
    assert (len(model.prompts), answers(), holding(judge.store, "jane", run.id)) == (4, 1, [])


def test_an_ordinary_prune_leaves_nothing_of_old_runs(store, collector):  # noqa: F811
    old = [turn(f"jane-{n}", JANE, "s", started=NOW - timedelta(days=40 + n)) for n in (1, 2)]
    new = turn("bob-1", BOB, "s", started=NOW)
    for run in (*old, new):
        save(store, run)
    rated(store, (old[0], "jane-said"), (new, "bob-said"))
    forwarding, _ = queued(collector.url, store, *old, new)
    lines = journal(store, (old[0], "jane-case"), (new, "bob-case"))
    pause(store, old[0], "jane-waits", JANE)
    pause(store, new, "bob-waits", BOB)
    try:
        prune(store, "--older-than", "30d")
        assert holding(store, "jane") == []
    finally:
        prune(store, "--older-than", "never")
    assert "bob-case" in lines.read_text() and run_ids(store) == {new.id}
    assert new.id in pauses.run_ids(locate(store))
    assert rows(store, "SELECT reason FROM scores") == [("bob-said",)]
    assert rows(store, "SELECT first_ns FROM stored_sessions") == [(old[1].start_ns,)]
    forwarding.finish()
    assert {each.trace_id for each in collector.spans} == {new.id}


def test_a_running_sidecar_keeps_no_byte_and_goes_on(tmp_path, judge, collector):  # noqa: F811
    collector.status = lambda _: 503
    hers, his = turn("jane-1", JANE), turn("bob-1", BOB)
    rules = judge.rules("output: {contains: goodbye}")
    with Sidecar(judge.store, "--forward", collector.url, "--rules", rules) as sidecar:
        sidecar.send(hers, his)
        score = {"run_id": hers.id, "name": "thumbs", "value": 0, "reason": "jane-said"}
        sidecar.http.post("/v1/scores", json=score).raise_for_status()
        until(lambda: len(sidecar.sql("SELECT * FROM verdicts")) == 2 and collector.asked)
        until(lambda: not sidecar.sql("FROM stored_checks WHERE scores = 0 OFFSET 1"))
        prune(judge.store, "--user", JANE)
        assert holding(judge.store, "jane", hers.id) == []
        collector.status = lambda _: 200
        sidecar.send(later := turn("bob-2", BOB))
        until(lambda: later.id in {each.trace_id for each in collector.spans})
    assert {each.trace_id for each in collector.spans} == {his.id, later.id} == run_ids(judge.store)


def test_a_kill_loses_nobody_else_and_running_again_finishes(tmp_path):
    hers, his, moment = turn("jane-1", JANE), turn("bob-1", BOB), "DETACH store"
    save(tmp_path, hers, his)
    journal(tmp_path, (hers, "jane-case"))
    command = [sys.executable, "-c", _DIES, "prune", "--user", JANE, "--store", tmp_path, moment]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert (his.id, 1) in rows(tmp_path, "SELECT run_id, count(*) FROM tool_calls GROUP BY 1")
    prune(tmp_path, "--user", JANE)
    assert (holding(tmp_path, "jane", hers.id), run_ids(tmp_path)) == ([], {his.id})


@pytest.mark.parametrize("table", ["stored_spans", "stored_definitions"])
def test_clickhouse_finishes_an_erasure_that_was_cut_short(embedded_store, monkeypatch, table):  # noqa: F811
    store, delete = emptied(embedded_store), erase._delete
    hers, his = turn("jane-1", JANE, "s"), turn("bob-1", BOB)
    save(store, hers, his)
    rated(store, (hers, "jane-said"))

    def dying(db, removal):
        if removal.table == table:
            raise SystemExit(137)
        delete(db, removal)

    with monkeypatch.context() as patch:
        patch.setattr(erase, "_delete", dying)
        assert crewtrace("prune", "--user", JANE, "--store", store).code == 137
    with_calls = {run_id for (run_id,) in rows(store, "SELECT run_id FROM tool_calls")}
    assert {his.id} <= run_ids(store) <= with_calls
    prune(store, "--user", JANE)
    assert (holding(store, "jane", hers.id), run_ids(store)) == ([], {his.id})


@pytest.mark.parametrize("where", [lambda location: location, forward_queue.queue_of])
def test_a_writer_that_is_stopped_in_a_write_is_reported(tmp_path, where):
    save(tmp_path)
    spool.SpoolWriter(place := where(locate(tmp_path))).append(as_protobuf(turn("jane-1", JANE)))
    [path] = spool.pending_files(place)
    with locks.locked(os.open(path, os.O_RDWR), shared=True):
        result = crewtrace("prune", "--user", JANE, "--store", tmp_path)
    assert (result.code, "is not finished" in result.stderr) == (2, True)
    prune(tmp_path, "--user", JANE)
    assert holding(tmp_path, "jane") == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--user", " "], "an empty one"),
        (["--user", "a", "--session", "b"], "a command of their own"),
        (["--user", "a", "--older-than", "1d"], "a command of their own"),
        (["--user", "password=[REDACTED]"], "other people's may read the same"),
        (["--session", "s"], "there is no store"),
    ],
)
def test_bad_usage(tmp_path, arguments, words):
    result = crewtrace("prune", *arguments, "--store", tmp_path / "absent")
    assert (result.code, words in result.stderr) == (2, True)
    assert not (tmp_path / "absent").exists()
