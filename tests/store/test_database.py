import os
import shutil
import stat
import subprocess
import sys
from datetime import datetime

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crewtrace import conventions as names
from crewtrace.errors import CrewtraceError
from crewtrace.ingest.otlp_json import decode
from crewtrace.store.database import NoStore, fold_if_free, reading, writing
from crewtrace.store.duckdb import connection, schema
from crewtrace.store.location import locate
from crewtrace.store.spool import SpoolWriter, pending_files
from tests.store.building import EPOCH_NS, agent, chat, ours, protobuf, request, root, span, tool
from tests.support.traces import store_requests

DEFINED = {names.DEFINITION: '{"name": "crew"}'}
SPANS = [
    root(ended=False, more=DEFINED),
    root(more={**DEFINED, names.RUN_SPANS: 3, names.OUTPUT: "done"}),
    ours("agent", "clerk", "crew", ended=False),
    ours("agent", "clerk", "crew", {names.THOUGHT: "a"}),
    ours("agent", "clerk", "crew", {names.THOUGHT: "b"}),
    ours("llm", "call", "clerk", {names.INPUT_MESSAGES: "[]"}, at=1),
    chat("inner", "call", (7, 1), at=1),
    agent("a", tokens=(9, 9), trace="other", at=5),
    chat("1", "a", (5, 5), trace="other", at=3),
    tool("t", "a", "bare", trace="other", at=9),
]
TABLES = (
    "select * from stored_spans order by all",
    "select * from stored_runs order by all",
    "select * exclude (changed_ns) from stored_traces order by all",
    "select * from stored_definitions order by all",
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original") / "store"
    store_requests(folder, [request(*SPANS)])
    return folder


@pytest.fixture
def store(original, tmp_path):
    return shutil.copytree(original, tmp_path / "it's a store")


def runs_in(store):
    with reading(store) as db:
        return db.rows("select count(*) from runs")[0][0]


@settings(max_examples=20)
@given(st.permutations(SPANS + SPANS[:3]), st.sets(st.integers(1, len(SPANS)), max_size=5))
def test_any_order_and_batching_gives_the_same_tables(original, spans, cuts):
    with writing(original) as db:
        expected = [db.rows(query) for query in TABLES]
        db.connection.begin()
        for table in ("spans", "runs", "traces", "definitions"):
            db.execute(f"delete from stored_{table}")
        for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
            db.merge(decode(request(*spans[start:end])))
        assert [db.rows(query) for query in TABLES] == expected
        db.connection.rollback()


def test_the_views_give_utc_times_and_json_attributes(store):
    with reading(store) as db:
        assert db.dicts(
            "select start_time, epoch_ns(start_time) ns, duration_s, input_tokens, definition"
            " from runs where name = 'crew'"
        ) == [
            {
                "start_time": datetime(2025, 6, 15, 15, 6, 40),
                "ns": EPOCH_NS,
                "duration_s": 1,
                "input_tokens": 7,
                "definition": '[{"name": "crew"}]',
            }
        ]
        assert db.rows("select current_setting('TimeZone')") == [("UTC",)]
        assert db.rows("select sum(input_tokens) from llm_calls") == [(12,)]
        assert db.rows("select tool, arguments ->> '$' from tool_calls") == [("t", "bare")]
        query = "select attributes ->> 'crewtrace.run.spans' from spans where name = 'crew'"
        assert db.rows(query) == [("3",)]


def test_the_file_stands_alone_in_the_duckdb_1_4_format(store, tmp_path):
    lone = tmp_path / "sent" / "copy.duckdb"
    lone.parent.mkdir()
    shutil.copy(store / "traces.duckdb", lone)
    with duckdb.connect(lone, read_only=True) as plain:
        assert plain.sql("select count(*) from runs join spans using (run_id)").fetchall() == [(7,)]
        tags = plain.sql("select tags from duckdb_databases() where database_name = 'copy'")
        assert tags.fetchall()[0][0]["storage_version"].startswith("v1.4")
    assert runs_in(lone) == 2
    assert list(lone.parent.iterdir()) == [lone]


@pytest.mark.parametrize(
    "sql",
    [
        "delete from stored_runs",
        "select * from read_text('{folder}/.gitignore')",
        "copy runs to '{folder}/out.csv'",
        "use memory; detach store; copy (select 1) to '{folder}/traces.duckdb'(use_tmp_file false)",
        "set enable_external_access = true",
    ],
)
def test_a_reader_cannot_change_the_store_or_reach_other_files(store, sql):
    with reading(store) as db, pytest.raises(duckdb.Error, match=r"read-only|disabled|locked"):
        db.execute(sql.format(folder=str(store).replace("'", "''")))


def test_readers_share_the_store_and_a_fold_does_not_wait_for_them(store):
    with reading(store) as db:
        db.execute("create temp table mine as select 1")
        assert runs_in(store) == 2
        SpoolWriter(locate(store)).append(protobuf(agent("new", trace="new")))
        assert not fold_if_free(locate(store))
    assert runs_in(store) == 3


def test_a_read_only_store_is_read_with_its_spool_and_left_alone(store, monkeypatch):
    SpoolWriter(locate(store)).append(protobuf(agent("new", trace="new")))
    waiting = pending_files(locate(store))
    for path in [*store.rglob("*"), store]:
        path.chmod(0o500)
    if os.getuid() == 0:  # root may write anywhere
        monkeypatch.setattr(os, "access", lambda *_: False)
    assert runs_in(store) == 3
    assert pending_files(locate(store)) == waiting


def test_a_program_that_holds_the_file_is_named_and_nothing_is_lost(store, monkeypatch):
    monkeypatch.setattr(connection, "OTHER_WAIT_S", 0.1)
    code = (
        "import duckdb, sys; c = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", code, store / "traces.duckdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        SpoolWriter(locate(store)).append(protobuf(agent("new", trace="new")))
        assert not fold_if_free(locate(store))
        with pytest.raises(CrewtraceError, match=f"PID {shell.pid}.*Nothing is lost"):
            runs_in(store)
    assert runs_in(store) == 3


def test_reading_makes_the_file_whole_after_a_writer_died(store):
    code = (
        "import os, sys; from crewtrace.store.database import writing\n"
        "with writing(sys.argv[1]) as db: db.execute('delete from stored_runs'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, store], check=True)
    assert (store / "traces.duckdb.wal").exists()
    assert runs_in(store) == 0
    assert not (store / "traces.duckdb.wal").exists()


def test_a_missing_store_is_not_created(tmp_path):
    with pytest.raises(NoStore):
        runs_in(tmp_path / "absent")
    assert list(tmp_path.iterdir()) == []


def test_files_that_are_not_stores_are_refused_and_left_alone(tmp_path):
    (tmp_path / "notes.csv").write_text("a,b\n" * 5000)
    duckdb.connect(tmp_path / "other.duckdb").close()
    for name in ("notes.csv", "other.duckdb"):
        with pytest.raises(CrewtraceError, match=name):
            runs_in(tmp_path / name)
        with pytest.raises(CrewtraceError, match=name):
            store_requests(tmp_path / name, [request(span("s"))])
    assert (tmp_path / "notes.csv").read_text() == "a,b\n" * 5000


def test_a_new_store_is_private_and_ignored_but_a_users_folder_is_not_hidden(original, tmp_path):
    assert stat.S_IMODE(original.stat().st_mode) == 0o700
    assert stat.S_IMODE((original / "traces.duckdb").stat().st_mode) == 0o600
    assert (original / ".gitignore").read_text() == "*\n"
    (tmp_path / "crew.py").touch()
    locate(tmp_path).create()
    assert not (tmp_path / ".gitignore").exists()


def test_the_argument_comes_before_the_variable_and_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert locate(None).folder == tmp_path / ".crewtrace"
    monkeypatch.setenv("CREWTRACE_STORE", "set")
    assert (locate(None).folder, locate("given").folder) == (tmp_path / "set", tmp_path / "given")
    assert locate("set/traces.duckdb").spool == locate(None).spool


def test_a_migration_is_all_or_nothing_and_a_newer_schema_is_refused(store, tmp_path, monkeypatch):
    steps = shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations")
    step = "ALTER TABLE stored_runs ADD note VARCHAR;"
    with monkeypatch.context() as newer:
        newer.setattr(schema, "MIGRATIONS", steps)
        (steps / "999_next.sql").write_text(f"{step} SELECT error('interrupted')")
        with pytest.raises(CrewtraceError, match="interrupted"):
            runs_in(store)
        (steps / "999_next.sql").write_text(step)
        with reading(store) as db:
            assert db.rows("select note from stored_runs") == [(None,), (None,)]
    with pytest.raises(CrewtraceError, match="Upgrade crewtrace"):
        runs_in(store)


def test_reading_a_folded_store_loads_neither_arrow_nor_protobuf(store):
    code = (
        "import sys; from crewtrace.store.database import reading\n"
        "with reading(sys.argv[1]) as db: db.rows('select * from runs')\n"
        "sys.exit('pyarrow' in sys.modules or 'google.protobuf' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, store]).returncode == 0
