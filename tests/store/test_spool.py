import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crewtrace.errors import CrewtraceError
from crewtrace.store import spool
from crewtrace.store.database import fold_if_free, reading
from crewtrace.store.duckdb import backend
from crewtrace.store.frames import frame, pieces
from crewtrace.store.location import locate
from crewtrace.store.locks import StoreBusy, locked, store_lock
from crewtrace.store.spool import SpoolFull, SpoolWriter, pending_bytes, pending_files
from tests.store.building import ours, protobuf, root, span


def stored(location, query="select name from spans order by name"):
    with reading(location.folder) as db:
        return [row[0] for row in db.rows(query)]


@pytest.fixture
def location(tmp_path):
    return locate(tmp_path / "store")


@given(st.lists(st.binary(max_size=40), min_size=1, max_size=5), st.booleans(), st.data())
def test_a_torn_or_corrupt_frame_costs_only_itself(payloads, tear, data):
    frames = [frame(payload) for payload in payloads]
    victim = data.draw(st.integers(0, len(frames) - 1))
    whole = frames[victim]
    at = data.draw(st.integers(1, len(whole) - 1))
    frames[victim] = whole[:at] if tear else whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
    found = list(pieces(b"".join(frames)))
    del payloads[victim]
    assert [piece.payload for piece in found if piece.payload is not None] == payloads
    assert sum(piece.size for piece in found if piece.payload is None) == len(frames[victim])


def test_damage_is_counted_and_reported(location, caplog):
    writer = SpoolWriter(location)
    writer.append(protobuf(span("before")))
    with pending_files(location)[0].open("ab") as file:
        file.write(frame(protobuf(span("torn")))[:-5])
    writer.append(b"not protobuf")
    writer.append(protobuf(span("after")))
    assert stored(location) == ["after", "before"]
    assert stored(location, "select frames from stored_damage") == [2]
    assert "2 damaged frames" in caplog.text


def test_a_run_is_incomplete_until_its_end_arrives_and_folded_data_leaves_the_disk(location):
    writer = SpoolWriter(location)
    writer.append(protobuf(root(ended=False), ours("task", "t", "crew")))
    assert pending_bytes(location) == writer.bytes_written
    assert stored(location, "select status from runs") == ["incomplete"]
    assert pending_files(location) == []
    writer.append(protobuf(root()))
    assert stored(location, "select status from runs") == ["ok"]
    assert stored(location) == ["crew", "t"]


def test_a_full_spool_refuses_frames_until_it_is_folded(location, monkeypatch):
    monkeypatch.setenv(spool.LIMIT_VARIABLE, " 0.001 ")
    writer = SpoolWriter(location)
    with pytest.raises(SpoolFull, match=spool.LIMIT_VARIABLE):
        for n in range(100):
            writer.append(protobuf(span(f"s{n}")))
    assert 900 < pending_bytes(location) <= 1048
    assert fold_if_free(location)
    writer.append(protobuf(span("later")))
    assert len(stored(location)) == n + 1


@pytest.mark.parametrize("limit", ["lots", "0", "-1", "nan", "inf"])
def test_a_limit_that_is_no_size_is_named(location, monkeypatch, limit):
    monkeypatch.setenv(spool.LIMIT_VARIABLE, limit)
    with pytest.raises(CrewtraceError, match=spool.LIMIT_VARIABLE):
        SpoolWriter(location)


def test_an_older_spool_format_is_read(location):
    location.create()
    (location.spool / "1-1-a.v1.open").write_bytes(frame(protobuf(span("old"))))
    assert stored(location) == ["old"]


def test_a_newer_spool_format_is_refused_and_kept(location):
    location.create()
    (location.spool / f"1-1-a.v{spool.VERSION + 1}.open").write_bytes(b"?")
    with pytest.raises(CrewtraceError, match="Upgrade crewtrace"):
        stored(location)
    assert pending_bytes(location) == 1


def test_a_writer_stopped_in_mid_append_delays_nobody(location):
    SpoolWriter(location).append(protobuf(span("s")))
    (path,) = pending_files(location)
    with locked(os.open(path, os.O_WRONLY), shared=True):
        assert stored(location) == ["s"]
        assert path.exists()


def test_threads_share_a_writer_while_folds_take_its_files(location, monkeypatch):
    monkeypatch.setattr(spool, "FILE_BYTES", 2000)
    writer = SpoolWriter(location)
    payloads = [protobuf(span(f"{n:03}", trace=n % 7)) for n in range(300)]
    random.Random(0).shuffle(payloads)

    def work(n):
        writer.append(payloads[n])
        if n % 60 == 0:
            fold_if_free(location)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(300)))
    assert stored(location) == [f"{n:03}" for n in range(300)]


def test_no_file_stays_open_between_appends(location):
    writer, before = SpoolWriter(location), list(Path("/dev/fd").iterdir())
    writer.append(protobuf(span("a")))
    assert list(Path("/dev/fd").iterdir()) == before


def test_a_frame_outlives_os_exit(location):
    code = (
        "import os, sys; from crewtrace.store.location import locate;"
        "from crewtrace.store.spool import SpoolWriter;"
        "SpoolWriter(locate(sys.argv[1])).append(sys.stdin.buffer.read());"
        "os._exit('duckdb' in sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", code, location.folder], input=protobuf(root()), check=True
    )
    assert stored(location, "select status from runs") == ["ok"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_cannot_release_its_parents_lock(tmp_path):
    (path := tmp_path / "lock").touch()
    child = None
    try:
        with locked(os.open(path, os.O_RDWR), shared=False):
            if child := os.fork():
                os.waitpid(child, 0)
                with locked(os.open(path, os.O_RDWR), shared=False) as held:
                    assert not held
    finally:
        if child == 0:
            os._exit(0)


def test_a_read_only_store_is_not_copied_while_its_owner_folds(location, monkeypatch):
    SpoolWriter(location).append(protobuf(span("s")))
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr(backend, "OWN_WAIT_S", 0)
    with store_lock(location, write=True, wait_s=0), pytest.raises(StoreBusy):
        stored(location)
    assert stored(location) == ["s"]
