"""A DuckDB store is moved to ClickHouse. Every command must then say the same of both."""

import sys
from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient

from crewtrace.model.run import RunVerdict
from crewtrace.server import app
from crewtrace.server.activity import Activity
from crewtrace.store import verdicts
from crewtrace.store.clickhouse import schema
from crewtrace.store.database import reading
from crewtrace.store.location import locate
from tests.store.clickhouse.runs import ODD, RULES, two_experiments
from tests.support.cli import crewtrace
from tests.support.clickhouse_server import emptied
from tests.support.traces import save

RUNS = two_experiments()
LAST = RUNS[-1].id


@pytest.fixture(scope="module")
def moved(tmp_path_factory, embedded_store):
    folder = tmp_path_factory.mktemp("moved")
    (folder / "rules.yaml").write_text(RULES)
    save(duck := folder / "store", *RUNS)
    assert crewtrace("score", LAST, "accuracy", "0.5", "--reason", ODD, "--store", duck).code == 0
    failed = RunVerdict(LAST, LAST, "looks up", "error", "fail", None, ODD)
    verdicts.save(duck, [], [failed])
    assert crewtrace("export", "-o", folder / "all.pb", "--store", duck).code == 0
    imported = crewtrace("import", folder / "all.pb", "--store", emptied(embedded_store))
    assert "and 7 runs." in imported.stdout
    return SimpleNamespace(folder=folder, duck=str(duck), house=embedded_store)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        (["runs", "--last", "2"], LAST[:8]),
        (["runs", "--format", "json", "--case", ODD], RUNS[2].id),
        (["show"], "it broke"),
        (["show", RUNS[0].id[:6], "--format", "json"], "lookup"),
        (["sql", "select * from verdicts", "--format", "json"], "looks up"),
        (["sql", "select * from scores", "--format", "csv"], "accuracy"),
        (["sql", "describe runs"], "cost_usd"),
        (["check", "rules.yaml", "--baseline", "old", "--format", "json"], "never called"),
        (["diff", "old", "new"], "lookup"),
        (["export"], "accuracy"),
    ],
    ids=lambda value: " ".join(value[:2]) if isinstance(value, list) else "",
)
def test_a_command_prints_the_same(moved, monkeypatch, command, shown):
    monkeypatch.chdir(moved.folder)
    ours, theirs = (crewtrace(*command, "--store", store) for store in (moved.duck, moved.house))
    assert shown in ours.stdout, ours.stderr
    assert (theirs.code, theirs.stdout) == (ours.code, ours.stdout), theirs.stderr


def test_a_baseline_saved_from_clickhouse_holds_on_duckdb(moved, monkeypatch):
    monkeypatch.chdir(moved.folder)
    saving = "baseline", "save", "rules.yaml", "--experiment", "old", "-o", "old.json"
    assert crewtrace(*saving, "--store", moved.house).code == 0
    checking = "check", "rules.yaml", "--store", moved.duck, "--format", "json", "--baseline"
    by_file, by_name = (crewtrace(*checking, each).json() for each in ("old.json", "old"))
    assert by_file["rules"] == by_name["rules"]


def test_importing_again_changes_nothing(moved):
    again = crewtrace("import", moved.folder / "all.pb", "--store", moved.house)
    assert again.stdout.startswith("Imported 0 spans and 0 runs;")


def test_both_engines_have_the_same_columns(moved):
    with reading(moved.duck) as ours:
        tables = ours.rows(
            "SELECT table_name FROM duckdb_tables() WHERE table_name != 'stored_schema'"
        )
        assert len(tables) > 5
        for (table,) in tables:
            columns = schema.tables("crewtrace")[table].columns
            assert {c.name for c in columns} == {row[0] for row in ours.rows(f"DESCRIBE {table}")}


def test_the_query_api_and_pages_answer_the_same(moved):
    always = "service=tests&start=1&end=4000000000000000"
    paths = [
        "/api/services",
        "/api/services/tests/operations",
        "/api/dependencies?endTs=4000000000000&lookback=4000000000000",
        f"/api/traces/{LAST}",
        f'/api/traces?{always}&tags={{"tool":"lookup","error":"true"}}',
        f'/api/traces?{always}&tags={{"failed_rule":"looks up"}}&minDuration=1s',
        f'/api/traces?{always}&tags={{"gen_ai.evaluation.score.value":"0"}}',
        "/?experiment=new",
    ]
    answers = []
    for store in (moved.duck, moved.house):
        http = TestClient(app.build(store, Activity(locate(store))))
        answers.append([http.get(path).raise_for_status().text for path in paths])
    assert answers[0] == answers[1]
    assert all(LAST in text for text in answers[0][3:])


@pytest.mark.parametrize(
    ("package", "store", "extra"),
    [("chdb", "chdb://x", "chdb"), ("sqlglot", "clickhouse://127.0.0.1:9", "clickhouse")],
)
def test_a_missing_extra_is_named(monkeypatch, tmp_path, package, store, extra):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, package, None)
    for command in (["runs"], ["prune", "--older-than", "1d"]):
        result = crewtrace(*command, "--store", store)
        assert result.code == 2 and f"crewtrace[{extra}]" in result.stderr
