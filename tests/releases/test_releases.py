"""Everything that each release wrote opens today, whole. make.py adds a release."""

import hashlib
import json
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.support.cli import crewtrace
from tests.support.nested_pytest import inside
from tests.support.warm_workers import warm_workers

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(HERE.glob("*.tar.xz")), ids=lambda path: path.name.partition(".")[0])
def expected(request, tmp_path):
    """Unpacks the release's files into the current folder, and gives what it read from them."""
    shutil.copytree(HERE / "project", tmp_path, dirs_exist_ok=True)
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="tar")
    with inside(tmp_path), warm_workers():
        yield json.loads(Path("expected.json").read_text())


def sql(query, store):
    done = crewtrace("sql", query, "--store", store, "--format", "json")
    assert done.code == 0, done.stderr
    return done.json()


def assert_has(store, views):
    """Views may have gained columns since."""
    for view, rows in views.items():
        columns = ", ".join(f'"{name}"' for name in rows[0]) if rows else "*"
        found = sql(f"select {columns} from {view}", store)
        assert sorted(map(json.dumps, found)) == sorted(map(json.dumps, rows)), view


def assert_within(old, new):
    """Every key that the release gave is still there, with its value."""
    if isinstance(old, dict):
        for key in old.keys() - {"messages"}:
            assert_within(old[key], new[key])
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_within(*pair)
    else:
        assert new == old


@pytest.mark.parametrize("store", ["duckdb", "chdb://clickhouse"])
def test_a_store(expected, store):
    assert_has(store, expected[store])
    checked = crewtrace("check", "rules.yaml", "--store", store, "--format", "json")
    assert_within(expected["check"], checked.json())
    reasons = sql("select finish_reason from llm_calls order by start_time", store)
    assert [row["finish_reason"] for row in reasons] == [None, None, "length"]

    assert crewtrace("import", "export.parquet", "--store", store).code == 0
    assert_has(store, expected[store])


def test_a_spool_that_was_never_folded(expected):
    assert_has(
        "spool", {view: rows for view, rows in expected["duckdb"].items() if view != "scores"}
    )


def test_a_parquet_export(expected):
    assert crewtrace("import", "export.parquet", "--store", "new").code == 0
    # An import redacts by today's rules.
    views = json.loads(json.dumps(expected["duckdb"]).replace("Invented0Pass9", "[REDACTED]"))
    assert_has("new", views)


def test_a_baseline(expected):
    from crewtrace.testing import ScriptedLLM, ToolCall
    from tests.support.tracing import tracing

    with tracing(Path("new")):
        from desk import kick_off

        script = [ToolCall("policy_lookup", {"policy": "P-1"}), "Café: 30 days"]
        kick_off(ScriptedLLM(script, model="gpt-4o-mini"), "P-1")
    flags = ("--store", "new", "--baseline", "baseline.json", "--format", "json")
    [comparison] = crewtrace("check", "rules.yaml", *flags).json()["rules"][2]["comparisons"]
    [saved] = [run for run in expected["duckdb"]["runs"] if run["case_id"] == "P-1"]
    assert comparison["baseline"] == saved["input_tokens"] + saved["output_tokens"]


def test_a_recording_that_holds_what_now_counts_as_a_secret(expected):
    assert "Invented0Pass9" in next(Path("recordings").iterdir()).read_text()
    replayed = crewtrace("test", "suite.yaml", "--replay", "recordings", "--store", "new")
    assert replayed.code == 0, replayed.stdout
    assert sql("select replayed from llm_calls", "new") == [{"replayed": True}]


def test_a_suites_journal(expected):
    # It is named after the suite's path.
    [journal] = Path("journal/spool/suites").iterdir()
    key = hashlib.sha256(bytes(Path("suite.yaml").resolve())).hexdigest()[:16]
    journal.rename(journal.with_stem(key))
    assert crewtrace("test", "suite.yaml", "--resume", "--store", "journal").code == 0
    assert sql("select count(*) as runs from runs", "journal") == [{"runs": 1}]
