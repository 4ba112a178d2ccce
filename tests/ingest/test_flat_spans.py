"""One run, saved as each tool lays out a list of spans."""

import csv
import io
import json
from datetime import datetime, timezone

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from crewtrace.ingest.formats.records import hex_id, nanoseconds
from crewtrace.ingest.otlp_encoder import key_values
from tests.ingest.files import imported, read
from tests.support.cli import crewtrace

TRACE_ID, START_S = 10**37 + 7, 1_777_629_600
ASKED = {"llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "tides"}
TOKENS = {
    "llm.model_name": "gpt-4o",
    "llm.token_count.prompt": 100,
    "llm.token_count.completion": 9,
}
TOOL = {"tool.name": "tides", "input.value": '{"port": "Hull"}'}
STEPS = [  # id, parent, kind, start, end, error, attributes
    (0xA1, None, "AGENT", 0, 9, "", {"session.id": "s3", "output.value": "At noon,\nsharp"}),
    (0xA2, 0xA1, "LLM", 1, 2, "", TOKENS | ASKED),
    (0xA3, 0xA1, "TOOL", 3, 4, "gauge down", TOOL),
]


def moment(second):
    return datetime.fromtimestamp(START_S + second, timezone.utc)


def with_kind(kind, attributes):
    return {"openinference.span.kind": kind} | attributes


def plain(number, parent, kind, start, end, error, attributes):
    return {
        "trace_id": f"{TRACE_ID:032x}",
        "span_id": f"{number:024x}",
        "parent_span_id": f"{parent:024x}" if parent else "",
        "name": "guide",
        "kind": "SPAN_KIND_INTERNAL",
        "start_time": moment(start).strftime("%Y-%m-%dT%H:%M:%S.000000000Z"),
        "end_time": moment(end).isoformat(),
        "status": {"code": "STATUS_CODE_ERROR" if error else "STATUS_CODE_OK", "message": error},
        "attributes": with_kind(kind, attributes),
    }


def any_agent(number, parent, kind, start, end, error, attributes):
    return {
        "name": "guide",
        "kind": "internal",
        "parent": {"trace_id": parent and TRACE_ID, "span_id": parent},
        "context": {"trace_id": TRACE_ID, "span_id": number},
        "start_time": (START_S + start) * 10**9,
        "end_time": (START_S + end) * 10**9,
        "status": {"status_code": "error" if error else "unset", "description": error or None},
        "attributes": with_kind(kind, attributes),
    }


def otlp(number, parent, kind, start, end, error, attributes):
    return {
        "traceId": f"{TRACE_ID:032X}",
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent or 0:016x}",
        "name": "guide",
        "startTimeUnixNano": str((START_S + start) * 10**9),
        "endTimeUnixNano": str((START_S + end) * 10**9),
        "status": {"code": 2 if error else 0, "message": error},
        "attributes": key_values(with_kind(kind, attributes)),
    }


def clickhouse(number, parent, kind, start, end, error, attributes):
    return {
        "Timestamp": moment(start).strftime("%Y-%m-%d %H:%M:%S"),
        "TraceId": f"{TRACE_ID:032x}",
        "SpanId": f"{number:016x}",
        "ParentSpanId": f"{parent:016x}" if parent else "",
        "SpanName": "guide",
        "Duration": (end - start) * 10**9,
        "StatusCode": "Error" if error else "Unset",
        "StatusMessage": error,
        "SpanAttributes": {key: str(value) for key, value in with_kind(kind, attributes).items()},
    }


def phoenix(number, parent, kind, start, end, error, attributes, time=moment):
    columns = {f"attributes.{key}": attributes.get(key) for *_, each in STEPS for key in each}
    calls = [{"message.tool_calls": [{"tool_call.function.name": "tides"}]}]
    was_asked = columns.pop(f"attributes.{next(iter(ASKED))}")
    return columns | {
        "attributes.llm.output_messages": calls if was_asked else None,
        "name": "guide",
        "span_kind": kind,
        "parent_id": parent and f"{parent:016x}",
        "start_time": time(start),
        "end_time": time(end),
        "status_code": "ERROR" if error else "OK",
        "status_message": error,
        "context.span_id": f"{number:016x}",
        "context.trace_id": f"{TRACE_ID:032x}",
    }


def nested(row):
    tree = {}
    for key, value in row["attributes"].items():
        *path, last = key.split(".")
        holder = tree
        for name in path:
            holder = holder.setdefault(name, {})
        holder[last] = value
    return row | {"attributes": json.dumps(tree)}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def table(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue().encode()


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), out := io.BytesIO())
    return out.getvalue()


PLAIN = [plain(*step) for step in STEPS]
FRAME = [phoenix(*step) for step in STEPS]
IN_MILLISECONDS = [phoenix(*step, time=lambda at: (START_S + at) * 1000) for step in STEPS]
DOCUMENTS = {
    "array": PLAIN,
    "page": {"data": PLAIN, "next_cursor": None},
    "any-agent": {"spans": [any_agent(*step) for step in STEPS]},
    "OTLP's spans alone": [otlp(*step) for step in STEPS],
    "ClickHouse": [clickhouse(*step) for step in STEPS],
    "nested attributes": list(map(nested, PLAIN)),
    "nested spans": {"spans": [PLAIN[0] | {"child_spans": PLAIN[1:]}]},
    "pandas' records": IN_MILLISECONDS,
    "pandas' columns": {key: dict(enumerate(r[key] for r in IN_MILLISECONDS)) for key in FRAME[0]},
}
FILES = {
    **{name: json.dumps(document, indent=1).encode() for name, document in DOCUMENTS.items()},
    "lines": lines(PLAIN),
    "CSV": table(FRAME),
    "CSV from a spreadsheet": "\ufeffSpans;;\r\n\r\n".encode() + table(FRAME, ";") + b";;;\r\n",
    "CSV, typed": table([{k.upper(): v for k, v in r.items()} for r in FRAME], "|").replace(
        b"|", b"| "
    ),
    "Parquet": parquet(FRAME),
}


@pytest.mark.parametrize("name", FILES)
def test_every_layout_gives_the_same_run(name):
    (*_, tool), (run,) = imported(FILES[name])
    assert (run.run_id, run.name, run.status) == (f"{TRACE_ID:032x}", "guide", "ok")
    assert (run.input_tokens, run.output_tokens, run.llm_calls, run.tool_calls) == (100, 9, 1, 1)
    assert (run.start_ns, run.end_ns) == (START_S * 10**9, (START_S + 9) * 10**9)
    assert (run.session_id, run.output) == ("s3", "At noon,\nsharp")
    assert (tool.agent, tool.arguments, tool.error) == ("guide", TOOL["input.value"], "gauge down")


@pytest.mark.parametrize("data", [table(FRAME[:2]), lines(map(nested, PLAIN[:2]))], ids=range(2))
def test_a_request_for_a_tool_is_seen_however_it_is_nested(data):
    assert not imported(data)[1][0].tools_complete


def test_a_bad_line_costs_only_itself():
    bad = PLAIN[1] | {"end_time": None, "duration": 3}
    spans, problems = read(b'{"trace_id": \n' + lines([PLAIN[0], bad, PLAIN[2]]))
    assert [span.start_ns // 10**9 - START_S for span in spans] == [0, 3]
    assert problems[0].startswith("line 1, column") and len(problems) == 2
    assert problems[1].startswith("line 3: the duration 3 has no unit")


@pytest.mark.parametrize(
    "stated",
    [
        *(1777629600.25, 1777629600250, "1777629600250000", 1777629600250000000),
        *("2026-05-01T12:00:00.25+02:00", "2026/5/1 10:00:00,250 UTC", "2026-05-01 10:00:00.25+00"),
        [1777629600, 250_000_000],
    ],
    ids=str,
)
def test_a_moment_reads_the_same_however_it_is_written(stated):
    assert nanoseconds(stated) == 1777629600_250_000_000


def test_ids_that_do_not_fit_stay_apart():
    ids = ["span_1", "SPAN_1", "a" * 24, "a" * 23 + "b", 2**64, "0xa1", 0xA1]
    assert len({hex_id(each, 16) for each in ids}) == len(ids)
    assert hex_id("AAAAAAAAAKE=", 16) == hex_id("0x00000000000000A1", 16) == hex_id(0xA1, 16)


def test_an_import_that_finds_no_run_says_why_and_what_it_saw(tmp_path):
    def warning(name, rows):
        (tmp_path / name).write_bytes(lines(rows))
        done = crewtrace("import", tmp_path / name, "--store", tmp_path / "store")
        assert done.code == 0
        return done.stderr.removeprefix(f"warning: {tmp_path / name}: ")

    unknown = [row | {"attributes": {"acme.step": "ask", "acme.tokens": 5}} for row in PLAIN]
    said = warning("acme.jsonl", unknown)
    assert said.startswith("no run was found in its 3 spans, since none is known to be an agent")
    assert "Their names: guide\n  Their attributes: acme.step, acme.tokens\n" in said
    trace = {"id": "t1", "timestamp": "2026-05-01 10:00:00", "projectId": "p"}
    assert "1 Langfuse trace without observations" in warning("traces.jsonl", [trace])
    assert warning("run.jsonl", [row | {"span_id": "b" + row["span_id"]} for row in PLAIN]) == ""
    assert warning("acme.jsonl", unknown) == ""  # now they are part of a run
