"""A kill in the middle of a checkpoint's write to a metadata block."""

import shutil
import subprocess
import sys

import pytest

from crewtrace.errors import CrewtraceError
from crewtrace.store.database import reading, writing
from crewtrace.store.locks import StoreBusy
from tests.support.judging import calling
from tests.support.traces import save

HEADERS, PAGE, BLOCK = 3 * 4096, 4096, 262_144
# The lock that DuckDB takes on a file which it has open for writing.
HOLD = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'r+'), fcntl.LOCK_EX); input('held')"


@pytest.fixture
def killed(tmp_path):
    live, killed = tmp_path / "live", tmp_path / "killed"
    for _ in range(2):
        save(live, calling("lookup"))
    with writing(live) as db:
        blocks = [number for (number,) in db.rows("SELECT block_id FROM pragma_metadata_info()")]
        db.execute("UPDATE stored_runs SET name = 'logged'")
        shutil.copytree(live, killed)
    before, after = ((each / "traces.duckdb").read_bytes() for each in (killed, live))
    torn = bytearray(before)
    for start in (HEADERS + number * BLOCK for number in blocks):
        torn[start : start + PAGE] = after[start : start + PAGE]
    (killed / "traces.duckdb").write_bytes(torn)
    return killed


def test_a_block_that_a_kill_tore_is_mended_and_no_other_damage_is(killed, tmp_path):
    shutil.copytree(
        killed, rotten := tmp_path / "rotten", ignore=lambda *_: ["traces.duckdb.writing"]
    )
    with pytest.raises(CrewtraceError, match="Corrupt database file"), reading(rotten):
        pass
    with reading(killed) as db:
        assert db.rows("SELECT name, tool_calls FROM stored_runs") == [("logged", 1)] * 2
    assert [path.name for path in killed.glob("traces*")] == ["traces.duckdb"]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such lock")
def test_a_file_that_another_program_holds_is_mended_only_once_it_lets_go(killed):
    torn = (database := killed / "traces.duckdb").read_bytes()
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLD, database], **pipes) as holder:
        assert holder.stdout.read(4) == b"held"
        with pytest.raises(StoreBusy), reading(killed):
            pass
        holder.communicate(b"\n")
    assert database.read_bytes() == torn
    with reading(killed) as db:
        assert db.rows("SELECT count(*) FROM stored_runs") == [(2,)]


@pytest.mark.parametrize("headers", [bytes(2 * PAGE), b"text" * (PAGE // 2)], ids=["zeros", "text"])
def test_a_file_whose_headers_are_damaged_is_refused_untouched(killed, headers):
    torn = (database := killed / "traces.duckdb").read_bytes()
    database.write_bytes(damaged := torn[:PAGE] + headers + torn[HEADERS:])
    with pytest.raises(CrewtraceError, match="cannot open"), reading(killed):
        pass
    assert database.read_bytes() == damaged
