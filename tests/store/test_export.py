import gzip
import json
import re
import stat

import duckdb
import pytest

from crewtrace import conventions as names
from crewtrace.cli import transfer
from crewtrace.ingest import otlp_json
from crewtrace.ingest.formats import writer
from crewtrace.store import direct_import, export
from crewtrace.store.database import reading
from crewtrace.store.database import writing as writing_to
from tests.ingest.files import read
from tests.store.building import agent, chat, hex_id, pairs, request, span, tool
from tests.support.cli import crewtrace
from tests.support.sidecar import Sidecar
from tests.support.traces import RunBuilder, store_requests

FILES = ["a.pb", "a.json", "a.jsonl", "a.jaeger.json", "a.parquet", "a.json.gz", "a.parquet.gz"]
SECRET = "Ms Okafor's diagnosis"


def nested(depth):
    return {"k": nested(depth - 1)} if depth else "leaf"


AWKWARD = {
    "text": 'é 🙂 "quoted"\n]}\u2028\0',
    "empty": "",
    "zero": 0,
    "whole float": 2.0,
    "false": False,
    "largest": 2**63 - 1,
    "smallest": -(2**63),
    "infinite": float("inf"),
    "bytes": b"\0\xff",
    "no items": [],
    "mixed": [1, "a", [True], {"b": 0.5}],
    "deep": nested(otlp_json.MOST_NESTING),
    "error": "a name that Jaeger uses",
    "span.kind": 3,
}


def own_run(case):
    run = RunBuilder(case=case, inputs={"who": SECRET}, definition={"goal": SECRET})
    with run.task("triage", output=SECRET), run.agent("Clerk"), run.step(thought=SECRET):
        run.llm(attributes={names.INPUT_MESSAGES: json.dumps([SECRET])})
        run.tool("lookup", arguments={"q": "argument"}, result="result")
    return run


def fill(store):
    finished, killed = own_run("finished").finish(output=SECRET), own_run("killed")
    odd = span(
        "odd",
        "a",
        AWKWARD,
        error=SECRET,
        kind=2,
        flags=257,
        traceState="a=b",
        startTimeUnixNano="1750000000123456789",
        droppedAttributesCount=1,
        droppedEventsCount=2,
        droppedLinksCount=3,
        events=[{"name": "e", "timeUnixNano": "5", "attributes": pairs(AWKWARD)}, {}],
        links=[{"traceId": hex_id("x", 32), "spanId": hex_id("y"), "attributes": pairs({"k": 0})}],
    )
    task = {"openinference.span.kind": "AGENT", "task_description": SECRET, "input.value": SECRET}
    foreign = request(
        span("a", "absent", task),
        chat("wrapper", "a", (9, 1)),
        chat("call", "wrapper", (9, 1), {"gen_ai.prompt.0.content": SECRET}),
        tool("search", "a", '{"q": "argument"}'),
        odd,
        span("GET /health", trace="no run"),
        resource={"service.name": "desk", "host.cpus": 2},
    )
    store_requests(store, [finished.request(), killed.request(), foreign])
    ids = {"run_id": finished.id, "span_id": ""}
    score = {"kind": "run", "subject": "", "name": "kind", "source": "person", "scorer": "me"}
    verdict = {"trace_id": finished.id, "rule": "polite", "severity": "error", "verdict": "fail"}
    with writing_to(store) as db:
        db.put("stored_scores", [ids | score | {"value": 0.5, "reason": SECRET, "scored_ns": 7}])
        db.put("stored_verdicts", [ids | verdict | {"message": SECRET, "checked_ns": 8}])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    fill(path := tmp_path_factory.mktemp("source") / "store")
    return path


def everything(store):
    tables = ("spans", "runs", "definitions", "scores", "verdicts")
    with reading(store) as db:
        return {table: db.dicts(f"FROM stored_{table} ORDER BY ALL") for table in tables}


def moved(store, file, *options):
    assert crewtrace("export", "--store", store, "-o", file, *options).code == 0
    result = crewtrace("import", "--store", file.parent / "copy", file)
    assert result.code == 0, result.stderr
    return everything(file.parent / "copy")


@pytest.mark.parametrize("name", FILES)
def test_export_then_import_loses_nothing(store, tmp_path, name):
    before = everything(store)
    assert all(before.values())
    assert moved(store, tmp_path / name) == before


@pytest.mark.parametrize("name", FILES[:5])
def test_nor_does_it_in_many_small_batches(store, tmp_path, name, monkeypatch):
    monkeypatch.setattr(export, "_FIRST_BATCH_SPANS", 1)
    monkeypatch.setattr(export, "BATCH_SPANS", 1)
    monkeypatch.setattr(writer, "_PIECE_CHARACTERS", 1)
    assert moved(store, tmp_path / name) == everything(store)


def test_sending_to_a_sidecar_loses_nothing(store, tmp_path):
    with Sidecar(tmp_path / "remote") as sidecar:
        for url, case in (
            (f"grpc://{sidecar.grpc_address}", ["--case", "killed"]),
            (sidecar.url, []),
        ):
            sent = crewtrace(
                "export", "--store", store, "--endpoint", url, "--content", "all", *case
            )
            assert sent.code == 0, sent.stderr
            assert len(sidecar.sql("FROM runs")) == (1 if case else 3)
    # There, verdicts and scores are events, which an import puts back in their tables.
    assert moved(tmp_path / "remote", tmp_path / "a.pb") == everything(store)


def test_importing_an_export_into_its_own_store_changes_nothing(tmp_path):
    fill(tmp_path / "copy")
    before = everything(tmp_path / "copy")
    assert moved(tmp_path / "copy", tmp_path / "a.pb") == before


def test_a_selection_exports_its_runs_alone(store, tmp_path):
    copy = moved(store, tmp_path / "a.jsonl", "--case", "killed")
    assert [(run["case_id"], run["status"]) for run in copy["runs"]] == [("killed", "incomplete")]
    assert {row["run_id"] for row in copy["spans"]} == {copy["runs"][0]["run_id"]}


def test_parquet_is_a_table_that_adds_up_to_the_runs_totals(store, tmp_path):
    crewtrace("export", "--store", store, "-o", tmp_path / "a.parquet")
    table = duckdb.read_parquet(str(tmp_path / "a.parquet"))
    assert table.aggregate("sum(input_tokens), count(*) FILTER (kind = 'llm')").fetchall() == [
        (209, 3)
    ]


@pytest.mark.parametrize("content", ["none", "tools"])
def test_content_can_be_left_out_and_the_counts_stay(store, tmp_path, content):
    def counts(stored):
        columns = ("run_id", "status", "llm_calls", "tool_calls", "input_tokens", "cost_usd")
        return [[run[column] for column in columns] for run in stored["runs"]]

    copy = moved(store, tmp_path / "a.parquet", "--content", content)
    written = str(duckdb.read_parquet(str(tmp_path / "a.parquet")).fetchall())
    assert "Okafor" not in written
    assert ('"argument' in written) == (content == "tools")
    assert counts(copy) == counts(everything(store))
    assert [(row["rule"], row["verdict"]) for row in copy["verdicts"]] == [("polite", "fail")]


def test_standard_output_holds_the_export_alone(store):
    result = crewtrace("export", "--store", store)
    assert len(otlp_json.decode(result.json())) == len(everything(store)["spans"])


def test_a_file_is_private_and_a_failed_export_leaves_the_earlier_one(store, tmp_path, monkeypatch):
    def full_disk(file, batches):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    file = tmp_path / "a.pb.gz"
    crewtrace("export", "--store", store, "-o", file)
    before = file.read_bytes()
    assert read(gzip.decompress(before))[0] and stat.S_IMODE(file.stat().st_mode) == 0o600
    monkeypatch.setitem(writer.WRITERS, "otlp", full_disk)
    result = crewtrace("export", "--store", store, "-o", file)
    assert (result.code, "No space left" in result.stderr) == (2, True)
    assert file.read_bytes() == before and list(tmp_path.iterdir()) == [file]
    result = crewtrace("export", "--store", store, "--format", "otlp")
    assert (result.code, "standard output: No space left" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        (["-o", "a.txt"], 2, "does not say which format"),
        (["-o", "absent/a.pb"], 2, "cannot write absent/a.pb"),
        (["-o", "a.pb", "--endpoint", "unused"], 2, "writes no file"),
        (["-o", "a.pb", "--case", "absent"], 3, "Nothing was exported"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(
    store, tmp_path, monkeypatch, options, code, said
):
    monkeypatch.chdir(tmp_path)
    result = crewtrace("export", "--store", store, *options)
    assert result.code == code and said in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_an_export_never_replaces_the_store(store):
    before = everything(store)
    result = crewtrace(
        "export", "--store", store, "-o", store / "traces.duckdb", "--format", "otlp"
    )
    assert result.code == 2 and "the store itself" in result.stderr
    assert everything(store) == before


def test_progress_goes_to_standard_error(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "_PROGRESS_EVERY_S", 0)
    monkeypatch.setattr(direct_import, "BATCH_SPANS", 2)
    padding = {"note": "words " * 100_000}
    lines = (json.dumps(request(agent("a", more=padding, trace=n))) + "\n" for n in range(8))
    (tmp_path / "a.jsonl").write_text("".join(lines))
    result = crewtrace("import", "--store", tmp_path / "store", tmp_path / "a.jsonl")
    assert result.stdout == "Imported 8 spans and 8 runs.\n"
    assert re.match(r"2 spans read so far \(4\d%\)\n4 spans read so far \(6\d%\)", result.stderr)
    result = crewtrace("export", "--store", tmp_path / "store", "-o", tmp_path / "a.pb")
    assert (result.stdout, "8 spans exported so far" in result.stderr) == ("", True)
