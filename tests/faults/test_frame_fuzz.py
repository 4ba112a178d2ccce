import random
import struct
import zlib
from dataclasses import astuple
from types import SimpleNamespace

import pytest

from crewtrace import conventions as names
from crewtrace.ingest.otlp_proto import decode
from crewtrace.store import frames
from crewtrace.store.database import reading
from crewtrace.store.frames import MARKER, frame, pieces
from crewtrace.store.location import locate
from crewtrace.store.spool import SpoolWriter, pending_files
from crewtrace.tracing.frame_payload import Envelope
from crewtrace.tracing.record import SpanRecord
from tests.store.building import agent, chat, ours, protobuf, root, tool


def header(length, checksum=0):
    return MARKER + struct.pack("<II", length, checksum)


def rubbish(rng):
    whole = frame(rng.randbytes(rng.randrange(8, 60)))
    length = rng.choice([1, rng.randrange(1, 300), 2**31, 2**32 - 1])
    return rng.choice(
        [
            rng.randbytes(rng.randrange(40)),
            bytes(rng.randrange(40)),
            MARKER[: rng.randrange(len(MARKER))],
            whole[: rng.randrange(10, len(whole) - 4)],
            header(length, rng.getrandbits(32)),
        ]
    )


def test_whatever_lies_between_sound_frames_exactly_they_are_found():
    rng = random.Random(0)
    for _ in range(3000):
        payloads, data = [], b""
        for _ in range(rng.randrange(12)):
            if rng.random() < 0.5:
                data += rubbish(rng)
            else:
                inner = rng.choice([b"", b"", MARKER, frame(b"inner")])
                payloads.append(rng.randbytes(rng.randrange(30)) + inner)
                data += frame(payloads[-1])
        found = list(pieces(data))
        assert [piece.payload for piece in found if piece.payload is not None] == payloads
        ends = [0, *(piece.offset + piece.size for piece in found)]
        assert [*(piece.offset for piece in found), len(data)] == ends


def test_false_headers_cost_a_bounded_number_of_passes(monkeypatch):
    data = header(80_000) * 10_000 + frame(b"sound")
    summed = []

    def crc32(payload):
        summed.append(len(payload))
        return zlib.crc32(payload)

    monkeypatch.setattr(frames, "zlib", SimpleNamespace(crc32=crc32))
    assert [piece.payload for piece in pieces(data) if piece.payload] == [b"sound"]
    assert sum(summed) < 20 * len(data)


def mutated(payload, rng):
    data = bytearray(payload)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(data))
        data[at] = rng.choice([data[at] ^ 1 << rng.randrange(8), 0, 0x7F, 0xFF, *b'"[{\\-9'])
    return bytes(data)


def as_capture_writes(request):
    records = [
        SpanRecord(
            *astuple(span)[:4],
            span.start_ns,
            "all",
            end_ns=span.end_ns,
            error=span.status_message,
            attributes=span.attributes,
        )
        for span in decode(request)[0]
    ]
    return Envelope({"service.name": "claims"}, names.SCOPE_NAME).around(records)


@pytest.mark.parametrize("is_otlp", [True, False])
def test_no_frame_with_a_sound_checksum_can_stop_a_fold(tmp_path, is_otlp):
    rng, writer = random.Random(0), SpoolWriter(location := locate(tmp_path))
    told = {names.INPUTS: '{"a": 1}', names.DEFINITION: '{"name": "c"}', names.RUN_SPANS: 3}
    messages = {names.INPUT_MESSAGES: '[{"role": "user", "parts": [{"content": "hi"}]}]'}
    template = protobuf(
        root(more=told),
        ours("step", "turn", "crew"),
        agent("clerk", "crew", (9, 2)),
        chat("ask", "clerk", (9, 2), messages),
        tool("find", "clerk", '{"id": [1, 2.5]}', error="down"),
    )
    trace_id = template[template.index(b"\n\x10") + 2 :][:16]
    for _ in range(1500):
        request = template.replace(trace_id, rng.randbytes(16))
        writer.append(mutated(request if is_otlp else as_capture_writes(request), rng))
    writer.append(protobuf(root("last", trace="sound", run="sound")))
    with reading(tmp_path) as db:
        assert db.rows("SELECT status FROM runs WHERE name = 'last'") == [("ok",)]
        [(damaged,)] = db.rows("SELECT sum(frames) FROM stored_damage")
        assert 100 < damaged < 1400
        for view in ("runs", "spans", "llm_calls", "tool_calls"):
            assert db.rows(f"SELECT max(hash({view})) FROM {view}") != [(None,)]
    assert pending_files(location) == []
