"""A kill in the middle of a checkpoint's write to a metadata block."""

import shutil

import pytest

from crewtrace.errors import CrewtraceError
from crewtrace.store.database import reading, writing
from tests.support.judging import calling
from tests.support.traces import save

HEADERS, PAGE, BLOCK = 3 * 4096, 4096, 262_144


def test_a_block_that_a_kill_tore_is_mended_and_no_other_damage_is(tmp_path):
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

    shutil.copytree(
        killed, rotten := tmp_path / "rotten", ignore=lambda *_: ["traces.duckdb.writing"]
    )
    with pytest.raises(CrewtraceError, match="Corrupt database file"), reading(rotten):
        pass
    with reading(killed) as db:
        assert db.rows("SELECT name, tool_calls FROM stored_runs") == [("logged", 1)] * 2
    assert [path.name for path in killed.glob("traces*")] == ["traces.duckdb"]
