import os
import random
import shutil
import subprocess
import sys
from datetime import datetime, timedelta, timezone

import pytest

from crewtrace.model.run import RunVerdict
from crewtrace.model.score import Score
from crewtrace.server.background import RetentionTask
from crewtrace.store import scores, verdicts
from crewtrace.store.database import reading, writing
from crewtrace.store.location import locate
from crewtrace.store.retention import Retention
from tests.support.cli import crewtrace
from tests.support.traces import RunBuilder, save

NOW = datetime.now(timezone.utc)


def aged(days, kilobytes=0):
    run = RunBuilder(started=NOW - timedelta(days=days), definition={"name": f"made {days}"})
    for part in range(kilobytes // 10):
        run.tool("fetch", result=random.Random(f"{days} {part}").randbytes(10_000).hex())
    return run.finish()


def rows(store, query):
    with reading(store) as db:
        return db.rows(query)


def everything(store):
    tables = rows(store, "SELECT table_name, sql FROM duckdb_tables() ORDER BY 1")
    return {name: (sql, rows(store, f"FROM {name} ORDER BY ALL")) for name, sql in tables}


def size(store):
    return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    store = tmp_path_factory.mktemp("made")
    old, new, long = aged(40), aged(1), aged(41).finish(duration=40 * 86_400)
    save(store, *(runs := (old, new, long)))
    scores.save(store, [Score(r.id, "run", "", "", "good", "person", "", 1, "") for r in runs])
    with reading(store) as db:
        states = verdicts.unchecked(db, 10)
    found = [RunVerdict(r.id, r.id, "ends", "error", "pass", None, None) for r in runs]
    verdicts.save(store, states, found)
    with writing(store) as db:
        db.execute("CREATE TABLE notes AS SELECT 'mine' AS note")
    (judge := store / "spool" / "judge").mkdir()
    for name in ("old.json", "new.json"):
        (judge / name).touch()
    os.utime(judge / "old.json", (0, 0))
    return store, old


@pytest.fixture
def store(made, tmp_path):
    return shutil.copytree(made[0], tmp_path / "store")


def test_an_old_trace_goes_with_all_that_is_its_own_and_nothing_else(made, store):
    before = everything(store)
    result = crewtrace("prune", "--older-than", " 30 Days", "--store", store)
    assert result.stdout.startswith(
        "Removed 1 trace with 1 run, and 1 cached judge answer, leaving 2"
    )
    assert everything(store) == {
        name: (sql, [r for r in kept if made[1].id not in r and "made 40" not in str(r)])
        for name, (sql, kept) in before.items()
    }
    assert len(rows(store, "FROM verdicts JOIN runs USING (run_id)")) == 2
    assert [path.name for path in (store / "spool" / "judge").iterdir()] == ["new.json"]
    assert locate(store).database.stat().st_mode & 0o777 == 0o600


def test_a_dry_run_says_the_same_and_changes_nothing(store):
    before, files = everything(store), sorted(store.rglob("*"))
    dry = crewtrace("prune", "--older-than", "30d", "--dry-run", "--store", store)
    assert (everything(store), sorted(store.rglob("*"))) == (before, files)
    real = crewtrace("prune", "--older-than", "30d", "--store", store)
    assert dry.stdout.replace("Would remove", "Removed") == real.stdout


def test_disk_use_stops_growing_and_the_newest_runs_stay(tmp_path):
    limit, sent = 6_000_000, []
    retaining = RetentionTask(str(tmp_path), Retention(max_bytes=limit))
    for day in (4, 3, 2, 1):
        save(tmp_path, *(runs := [aged(day - n / 20, kilobytes=300) for n in range(10)]))
        sent += [run.id for run in runs]
        retaining.step()
        assert size(tmp_path) <= limit + 1000
    kept = [run_id for (run_id,) in rows(tmp_path, "SELECT run_id FROM runs ORDER BY start_time")]
    assert 5 <= len(kept) <= 20
    assert kept == sent[-len(kept) :]
    assert rows(tmp_path, "SELECT count(*) FROM tool_calls") == [(30 * len(kept),)]


def test_a_size_that_nothing_fits_in_removes_nothing(store):
    result = crewtrace("prune", "--max-size", "1kb", "--store", store)
    assert (result.code, "Nothing was removed" in result.stderr) == (2, True)
    assert rows(store, "SELECT count(*) FROM runs") == [(3,)]


def test_the_copy_that_a_killed_prune_leaves_goes_at_the_next_write(store):
    shutil.copy(store / "traces.duckdb", store / "traces.duckdb.new")
    save(store, aged(0))
    assert [path.name for path in store.glob("traces*")] == ["traces.duckdb"]


def test_a_linked_database_is_pruned_where_it_lies(store, tmp_path):
    real = (store / "traces.duckdb").rename(tmp_path / "elsewhere.duckdb")
    (store / "traces.duckdb").symlink_to(real)
    crewtrace("prune", "--older-than", "30d", "--store", store)
    assert (store / "traces.duckdb").is_symlink()
    assert rows(real, "SELECT count(*) FROM runs") == [(2,)]


_DIES = """
import os, pathlib, sys
from crewtrace.cli import main
from crewtrace.store.duckdb.store import DuckDBStore
moment = sys.argv.pop()
execute, replace = DuckDBStore.execute, pathlib.Path.replace
def dying(db, sql):
    execute(db, sql)
    if moment in sql:
        os.kill(os.getpid(), 9)
DuckDBStore.execute = dying
pathlib.Path.replace = lambda *paths: (replace(*paths), os.kill(os.getpid(), 9))
main()
"""


@pytest.mark.parametrize(
    ("moment", "runs"),
    [('INTO draft."main"."stored_runs"', 3), ("DETACH store", 3), ("renamed", 2)],
)
def test_a_kill_leaves_the_old_store_or_the_new(store, moment, runs):
    arguments = ["prune", "--older-than", "30d", "--store", store, moment]
    assert subprocess.run([sys.executable, "-c", _DIES, *arguments]).returncode == -9
    assert rows(store, "SELECT count(*) FROM runs JOIN spans USING (run_id)") == [(runs,)]
    assert "leaving 2 runs" in crewtrace(*arguments[:-1]).stdout
    assert sorted(path.name for path in store.glob("traces*")) == ["traces.duckdb"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "say what to remove"),
        (["--older-than", "30"], "with its unit"),
        (["--older-than", "0d"], "above zero"),
        (["--older-than", "6M"], "minutes or months"),
        (["--max-size", "500"], "with its unit"),
        (["--max-size", "1,5GB"], "1.5GB"),
        (["--max-size", "1 GiB"], "there is no store"),
    ],
)
def test_bad_usage(tmp_path, arguments, words):
    result = crewtrace("prune", *arguments, "--store", tmp_path / "absent")
    assert (result.code, words in result.stderr) == (2, True)
    assert not (tmp_path / "absent").exists()
