import gzip
import json

from typer.testing import CliRunner

from crewtrace import conventions as names
from crewtrace.cli.app import app
from crewtrace.store import direct_import
from crewtrace.store.database import reading
from tests.store.building import agent, chat, pairs, request, tool
from tests.support.traces import store_requests

KEY = "sk-proj-" + "aB3" * 12


def crewtrace_import(store, *files):
    return CliRunner().invoke(app, ["import", "--store", str(store), *map(str, files)])


def lines(*spans):
    return "".join(json.dumps(request(one)) + "\n" for one in spans)


def test_importing_twice_changes_nothing_even_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(direct_import, "BATCH_SPANS", 1)
    file, store = tmp_path / "traces.gz", tmp_path / "store"
    spans = chat("1", "a", (1, 1)), chat("2", "a", (2, 2)), agent("a", tokens=(3, 3))
    file.write_bytes(gzip.compress(lines(*spans).encode()))
    assert crewtrace_import(store, file).stdout == "Imported 3 spans and 1 run.\n"
    before = (store / "traces.duckdb").read_bytes()
    again = crewtrace_import(store, file)
    assert again.stdout == "Imported 0 spans and 0 runs; 3 spans already stored.\n"
    assert (store / "traces.duckdb").read_bytes() == before
    with reading(store) as db:
        assert db.rows("select status, input_tokens from runs") == [("ok", 3)]


def test_a_bad_line_is_named_and_the_rest_is_stored(tmp_path):
    file = tmp_path / "traces.jsonl"
    file.write_text(lines(agent("a")) + "{oops\n" + lines(tool("t", "a")))
    result = crewtrace_import(tmp_path / "store", file)
    assert result.exit_code == 2
    assert "Imported 2 spans" in result.stdout
    assert f"{file}: line 2" in result.stderr


def test_files_with_nothing_to_import_make_no_store(tmp_path):
    (tmp_path / "empty.json").write_text('{"resourceSpans": []}')
    assert "holds no spans" in crewtrace_import(tmp_path / "s", tmp_path / "empty.json").stderr
    assert "does not exist" in str(crewtrace_import(tmp_path / "s", tmp_path / "no").exception)
    assert not (tmp_path / "s").exists()


def test_imported_secrets_never_reach_the_store(tmp_path):
    leaky = tool(
        f"call {KEY}",
        None,
        json.dumps({"q": KEY}),
        {names.TOOL_RESULT: KEY, "nested": {"list": [KEY]}, "argv": ["--password", "opensesame"]},
        error=KEY,
        events=[{"name": "exception", "attributes": pairs({"exception.message": KEY})}],
    )
    store_requests(tmp_path, [request(leaky, resource={"command": KEY})])
    with reading(tmp_path) as db:
        everything = str(db.rows("from stored_spans") + db.rows("from stored_runs"))
    assert "REDACTED" in everything and KEY not in everything and "opensesame" not in everything


def test_a_bad_price_file_is_refused_before_anything_is_stored(tmp_path, monkeypatch):
    (tmp_path / "prices.yaml").write_text("prices: {gpt-4o: {input: 7}}")
    monkeypatch.setenv("CREWTRACE_PRICES", str(tmp_path / "prices.yaml"))
    (tmp_path / "traces.jsonl").write_text(lines(chat("1", None, (1, 1))))
    result = crewtrace_import(tmp_path / "store", tmp_path / "traces.jsonl")
    assert "no output rate" in str(result.exception)
    assert not (tmp_path / "store").exists()
