import gzip
import io
import json
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from crewtrace.ingest.formats import console as console_format
from crewtrace.ingest.formats import json_documents, otlp_protobuf, read_file
from tests.ingest.files import DOCUMENTS, FILES, PROTOBUF, SPANS, console, exported, read


def essence(spans):
    """What every format has room for."""

    def of(span):
        extras = json.loads(span.extras or "{}")
        links = [link["span_id"] for link in extras.get("links", ())]
        kept = extras.get("events"), links, json.loads(span.origin)["resource"]
        return replace(span, extras=None, origin=""), kept

    return list(map(of, spans))


def assert_whole(data):
    spans, problems = read(data)
    assert (essence(spans), problems) == (essence(SPANS), [])


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_spans_that_were_sent(name):
    assert_whole(FILES[name])


@pytest.mark.parametrize("name", [name for name in FILES if "gzipped" not in name])
def test_every_format_may_be_gzipped(name):
    assert_whole(gzip.compress(FILES[name]))


@pytest.mark.parametrize("indent", [0, 2, "\t"])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_json_may_be_indented_and_saved_on_windows(name, indent):
    text = json.dumps(DOCUMENTS[name], indent=indent, ensure_ascii=False, sort_keys=True)
    assert_whole(text.replace("\n", "\r\n").encode("utf-8-sig"))


def test_protobuf_is_known_however_it_starts():
    spans = [replace(SPANS[0], origin=json.dumps({"resource": {"k" * 5000: 1}}))]
    assert essence(read(exported("otlp", spans))[0]) == essence(spans)


def each_line(change):
    return "".join(map(change, console().splitlines(keepends=True)))


LOGS = {
    "a banner": "Starting {crew}\n╭── Task ──╮\n" + console() + "Done.\n",
    "other JSON first": '{"level": "info"}\n{\n    "name": "settings"\n}\n' + console(),
    "a list first": "[1] started\n" + console(),
    "Docker": each_line(lambda line: "desk-1  | " + line),
    "timestamps": each_line(lambda line: "2025-06-15T15:06:40.000000000Z " + line),
    "no line end before": "Thinking..." + console(),
    "output of another thread": console().replace('    "kind"', 'INFO tick\n    "kind"'),
    "Windows": "\ufeff" + console().replace("\n", "\r\n"),
    "a long log first": "waiting for the database\n" * 50_000 + console(),
    "a logger's prefix": console(formatter=lambda span: f"INFO:otel:{span.to_json()}\n"),
    "a prefix on one-line spans": console(formatter=lambda span: f"INFO {span.to_json(None)}\n"),
    "no line end after": console(formatter=lambda span: span.to_json()),
}


@pytest.mark.parametrize("name", LOGS)
def test_console_spans_are_found_amid_a_log(name):
    assert_whole(LOGS[name].encode())


def test_a_console_span_that_is_cut_is_named_and_the_others_are_read():
    lines = console().splitlines(keepends=True)
    spans, problems = read(
        "".join(["log\n", *lines[:12], *lines[lines.index("}\n") + 1 :]]).encode()
    )
    assert essence(spans) == essence(SPANS[1:])
    assert problems == ["line 2: the span that starts here is cut short or damaged"]


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_cut_short_is_never_taken_for_whole(name):
    assert read(FILES[name][:-25])[1]


def test_a_bad_jaeger_trace_costs_only_itself():
    good = DOCUMENTS["Jaeger trace"]
    bad = good | {"traceID": "beef", "processes": {}}
    spans, (problem,) = read(json.dumps({"data": [bad, good]}).encode())
    assert essence(spans) == essence(SPANS)
    assert problem == "line 1, item 1: not Jaeger JSON: the field 'p1' is missing, in the span '2'"


def test_a_bad_span_in_a_long_document_is_named():
    text = json.dumps(DOCUMENTS["Tempo 2"], indent=2).replace("0.5", '"n/a"')
    spans, (problem,) = read(text.encode())
    assert spans == [] and problem.endswith("'n/a'), in the span 'AAAAAAAAAAI='")


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"trace_id,name\n1,a\n", "no traces found"),
        (b'{"data": null, "errors": [{"code": 404, "msg": "trace not found"}]}', "trace not found"),
        (b'{"traces": [{"traceID": "1"}]}', "found 'traceID'"),
        (b"{\n  resource: {},\n  traceId: 'ab'\n}\n", "line 2, column 3: not valid JSON"),
        (PROTOBUF + PROTOBUF[:9], f"byte {len(PROTOBUF):,}: the protobuf is cut short"),
        (b"PK\x03\x04\x14\x00", "a zip archive. Unpack it"),
        (b"\x28\xb5\x2f\xfd\x04", "compressed with zstd. Unpack it"),
    ],
    ids=range(7),
)
def test_a_file_of_another_kind_says_what_is_wrong(data, problem):
    (message,) = read(data)[1]
    assert problem in message


def parquet_of(table):
    out = io.BytesIO()
    pq.write_table(table, out)
    return out.getvalue()


def test_parquet_may_be_filtered_by_another_program():
    table = pq.read_table(io.BytesIO(exported("parquet")))
    assert read(parquet_of(table.slice(1).replace_schema_metadata())) == (SPANS[1:], [])
    newer = table.replace_schema_metadata({"crewtrace.spans": "2"})
    assert "newer crewtrace" in read(parquet_of(newer))[1][0]
    assert "no column origin" in read(parquet_of(table.drop(["origin"])))[1][0]
    assert "found 'a'" in read(parquet_of(pa.table({"a": [1]})))[1][0]


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (json_documents, "lines"),
        (json_documents, "Jaeger"),
        (otlp_protobuf, "protobuf"),
        (otlp_protobuf, "Collector protobuf"),
        (console_format, "console"),
    ],
)
def test_a_piece_past_the_size_limit_is_refused(module, name, monkeypatch):
    monkeypatch.setattr(module, "MOST_BYTES", 150)
    spans, problems = read(FILES[name])
    assert spans == [] and "MB in one piece" in problems[0]


class Endless(io.RawIOBase):
    def __init__(self, start, repeated):
        self.waiting, self.repeated, self.given = start, repeated, 0

    def readable(self):
        return True

    def readinto(self, buffer):
        self.waiting += self.repeated * (len(buffer) // len(self.repeated) + 1)
        buffer[:], self.waiting = self.waiting[: len(buffer)], self.waiting[len(buffer) :]
        self.given += len(buffer)
        assert self.given < 8 << 20, "the whole file is being read"
        return len(buffer)


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        *((b"", FILES[name]) for name in ("lines", "protobuf", "Collector protobuf", "console")),
        (b'{"data":[\n', FILES["Jaeger trace"] + b",\n"),
    ],
    ids=range(5),
)
def test_spans_come_before_the_file_has_been_read(start, repeated):
    parts = read_file(io.BufferedReader(Endless(start, repeated)))
    assert next(parts)[0].name == SPANS[0].name


@pytest.mark.parametrize("repeated", [b" ", b"\n", b' "x",\n'], ids=range(3))
def test_a_document_with_no_end_is_refused_at_the_limit(repeated, monkeypatch):
    monkeypatch.setattr(json_documents, "MOST_BYTES", 10_000)
    (problem,) = read_file(io.BufferedReader(Endless(b'{\n"data": [\n"x",\n', repeated)))
    assert "in one piece" in str(problem)
