import csv
import io
import json
import os
import re
import subprocess
import sys
from datetime import datetime, timezone

import pytest
from rich.cells import cell_len

from crewtrace import conventions as names
from tests.support.cli import crewtrace
from tests.support.traces import RunBuilder, save

GOOD, BAD, KILLED = (digits.ljust(32, "0") for digits in ("aa11", "aa22", "bb33"))
HOSTILE = "[red]x[/red] :smile: \x1b[2J\u202e 日本語"
TREE = """\
Run aa110000000000000000000000000000  support  ok
  experiment  v1
  case        refund
  started     2025-02-01 09:30:00 UTC
  used        3.0s, 2 model calls, 1 tool call, 2,280 tokens, $0.0300
  inputs      {"order": 7}
  output      Refunded.

                                                   TIME  TOKENS     COST  SPAN
crew support                                       3.0s   2,280  $0.0300
└─ task triage                                     3.0s   2,280  $0.0300
   │ output Refund it.
   └─ agent Clerk                                  3.0s   2,280  $0.0300
      ├─ step 1                                    2.0s   1,050  $0.0100
      │  │ thought I need the order.
      │  ├─ llm gpt-4o-mini                        1.0s   1,050  $0.0100
      │  └─ tool lookup ok                         1.0s
      │       args {"order": 7}
      │       result shipped shipped shipped shipped shipped shipped shipped sh…
      └─ step 2                                    1.0s   1,230  $0.0200
         └─ llm gpt-4o-mini                        1.0s   1,230  $0.0200
"""


def on_day(number):
    return datetime(2025, 2, number, 9, 30, tzinfo=timezone.utc)


def messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


@pytest.fixture(autouse=True)
def plain_pipe(monkeypatch):
    for name in ("COLUMNS", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    good = RunBuilder("support", "refund", "v1", {"order": 7}, started=on_day(1), run_id=GOOD)
    with good.task("triage", output="Refund it."), good.agent("Clerk"):
        with good.step(thought="I need the order."):
            asked = {names.INPUT_MESSAGES: messages("user", "Where is order 7?\nBe brief.")}
            good.llm(1000, 50, cost=0.01, attributes=asked)
            good.tool("lookup", {"order": 7}, result="shipped " * 40 + "END")
        with good.step():
            good.llm(1200, 30, cost=0.02)

    bad = RunBuilder(HOSTILE, HOSTILE * 5, "v2", started=on_day(2), run_id=BAD)
    with bad.agent(HOSTILE, error="Boom"), bad.step(thought=HOSTILE, error="Boom"):
        bad.llm(10, 5, cost=0.5)
        bad.llm(None, None)
        bad.tool("pay", {"to": HOSTILE}, result=HOSTILE, outcome="error", error="Card declined")

    killed = RunBuilder("support", "refund", "v2", started=on_day(3), run_id=KILLED)
    killed.tool("slow", outcome=None)

    folder = tmp_path_factory.mktemp("browse") / "store"
    save(folder, good.finish("Refunded."), bad.finish(error="Boom"), killed)
    return folder


def printed(store, *args):
    result = crewtrace(*args, "--store", store)
    assert result.code == 0, result.stderr
    return result.stdout


def objects(store, *args):
    return crewtrace(*args, "--store", store, "--format", "json").json()


def test_runs_lists_each_run_with_its_figures_oldest_first(store):
    _, good, bad, killed = (" ".join(line.split()) for line in printed(store, "runs").splitlines())
    assert good == "aa1100000000 2025-02-01 09:30:00 support v1 refund ok 3.0s 2,280 $0.0300 2 1"
    assert "error 3.0s 15+ $0.5000+" in bad
    assert "incomplete 0ms+ - -" in killed


def test_runs_as_json_are_the_rows_of_the_view(store):
    [run] = objects(store, "runs", "--experiment", "v1")
    assert (run["run_id"], run["case_id"], run["input_tokens"]) == (GOOD, "refund", 2200)


def test_an_empty_selection_names_what_there_is(store):
    result = crewtrace("runs", "--store", store, "--experiment", "v3", "--format", "json")
    assert (result.code, result.json()) == (0, [])
    assert "Experiments: v2, v1" in result.stderr


@pytest.mark.parametrize("command", [["runs"], ["show", "last"], ["sql", "select 1"]])
def test_a_missing_store_is_reported_and_not_made(tmp_path, command):
    result = crewtrace(*command, "--store", tmp_path / "absent")
    assert (result.code, result.stdout) == (2, "")
    assert "absent" in result.stderr
    assert not (tmp_path / "absent").exists()


def test_show_draws_the_tree(store, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    drawn = re.sub("(?m) +[0-9a-f]{6}$", "", printed(store, "show", "AA11"))  # less the span ids
    assert drawn == TREE


def test_show_full_prints_whole_values(store):
    assert "END" not in printed(store, "show", GOOD)
    assert "END" in printed(store, "show", GOOD, "--full")


def test_show_span_marks_it_and_prints_the_prompt_behind_it(store):
    [tool] = [span for span in objects(store, "show", GOOD) if span["kind"] == "tool"]
    assert (tool["arguments"], tool["depth"], tool["duration_s"]) == ({"order": 7}, 4, 1)

    text = printed(store, "show", GOOD, "--span", tool["span_id"][:6])
    [marked] = [line for line in text.splitlines() if line.startswith("▶")]
    assert "tool lookup" in marked
    assert "END" in text
    assert "  user\n    Where is order 7?\n    Be brief.\n" in text
    assert objects(store, "show", GOOD, "--span", tool["span_id"]) == [tool]


def test_show_tells_an_error_where_it_began_and_says_what_is_missing(store):
    text = printed(store, "show", BAD)
    assert '日本語"}' in text
    assert re.search(r"llm gpt-4o-mini +1.0s +\? ", text)
    assert "error Card declined" in text
    assert text.count("error Boom") == 1
    assert "Some model calls have no token counts." in text


def test_show_last_is_the_newest_selected_run_even_if_it_never_ended(store):
    text = printed(store, "show", "last")
    assert KILLED in text
    assert "tool slow incomplete" in text
    assert GOOD in printed(store, "show", "last", "--experiment", "v1")


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["aa"], "aa matches 2 runs"),
        (["cc"], "no run cc in the store"),
        (["refund"], "not a run id"),
        ([GOOD, "--span", "0123456"], "no span 0123456"),
        (["last", "--case", "caf\udce9"], "no run among runs of case caf?"),
    ],
)
def test_show_says_why_it_cannot_find_something(store, args, said):
    result = crewtrace("show", *args, "--store", store)
    assert (result.code, result.stdout) == (2, "")
    assert said in result.stderr


def test_show_draws_orphans_and_cycles_once_each(tmp_path):
    run = RunBuilder()
    ids = [run.tool(name) for name in ("orphan", "hen", "egg", "selfish")]
    for span, parent in zip(run.spans[1:], ["f" * 16, ids[2], ids[1], ids[3]], strict=True):
        span["parentSpanId"] = parent
    save(tmp_path, run.finish())
    spans = objects(tmp_path, "show", run.id)
    assert [(span["subject"], span["depth"]) for span in spans] == [
        ("support", 0),
        ("orphan", 0),
        ("hen", 0),
        ("egg", 1),
        ("selfish", 0),
    ]
    assert "f" * 16 + " is missing" in printed(tmp_path, "show", run.id)


def test_show_draws_a_chain_of_thousands_of_spans_inside_the_margin(tmp_path, monkeypatch):
    run = RunBuilder()
    for _ in range(2000):
        run.llm(1, 0)
        run.spans[-1] |= {"parentSpanId": run.spans[-2]["spanId"]}
        run.spans[-1]["attributes"] = {names.RUN_ID: run.id}
    run.llm()
    save(tmp_path, run.finish())
    monkeypatch.setenv("COLUMNS", "80")
    lines = printed(tmp_path, "show", run.id).splitlines()
    assert sum("span chat" in line for line in lines) == 2000
    assert max(map(cell_len, lines)) <= 80


@pytest.mark.parametrize(
    "command",
    [["runs"], ["show", BAD], ["sql", "from runs"], ["sql", "select run_id, case_id from runs"]],
)
def test_users_text_is_inert_and_fits_eighty_columns(store, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    text = printed(store, *command)
    assert "[red]x[/red]" in text
    assert BAD[:12] in text
    assert not {"\x1b", "\u202e"} & set(text)
    assert max(map(cell_len, text.splitlines())) <= 80


def test_the_selection_narrows_all_four_views(store):
    views = ("runs", "spans", "llm_calls", "tool_calls")
    query = "select " + ", ".join(f"(select count(*) from {view}) as {view}" for view in views)
    [counts] = objects(store, "sql", query, "--experiment", "v1")
    assert counts == {"runs": 1, "spans": 8, "llm_calls": 2, "tool_calls": 1}
    assert objects(store, "sql", query)[0]["runs"] == 3


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("timestamptz '2025-02-07 14:30:00+02'", "2025-02-07T12:30:00.000000+00:00"),
        ("date '2025-02-07'", "2025-02-07"),
        ("'infinity'::timestamp", "infinity"),
        ("interval 90 second", "00:01:30"),
        ("1.25::decimal(5, 2)", 1.25),
        ("sum(9007199254740993)", 9007199254740993),
        ("'nan'::double", None),
        ("['inf'::double, 1]", [None, 1]),
        ("""'{"a": [1]}'::json""", {"a": [1]}),
        ("'[1]'", "[1]"),
        ("map {1: 'one'}", {"1": "one"}),
        (r"'\xFFa'::blob", r"\xFFa"),
        ("'日本'", "日本"),
        ("null", None),
    ],
)
def test_every_type_becomes_valid_json(store, expression, value):
    assert objects(store, "sql", f"select {expression} as v;") == [{"v": value}]


def test_columns_of_one_name_are_all_kept(store):
    assert objects(store, "sql", "select 1 a, 2 a, 3 a_1") == [{"a": 1, "a_2": 2, "a_1": 3}]


def test_sql_prints_a_table_and_csv_in_the_query_s_order(store):
    query = "select status, input_tokens from runs order by start_time desc"
    assert printed(store, "sql", query).splitlines() == [
        "status      input_tokens",
        "incomplete          NULL",
        "error                 10",
        "ok                  2200",
    ]
    text = printed(store, "sql", """select 'a,"b"' || chr(10) x, null y""", "--format", "CSV")
    assert list(csv.reader(io.StringIO(text))) == [["x", "y"], ['a,"b"\n', ""]]


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("selec 1", "syntax error"),
        ("from run", "The views are runs, sessions, spans"),
        ("select 'x'::int", "Could not convert"),
        ("delete from stored_runs", "only reads"),
        ("copy runs to 'runs.csv'", "use --format csv"),
        ("select \udcff\udcfe x y", "syntax error"),
        (" -- nothing", "empty"),
    ],
)
def test_a_bad_query_is_explained(store, query, said):
    result = crewtrace("sql", query, "--store", store)
    assert (result.code, result.stdout) == (2, "")
    assert said in result.stderr


@pytest.mark.parametrize("query", ["describe runs", "explain from runs", "show tables"])
def test_statements_that_are_not_selects_print_too(store, query):
    assert "run" in printed(store, "sql", query)


def test_an_ascii_terminal_gets_an_ascii_tree_without_importing_crewai(store):
    command = [sys.executable, "-X", "importtime", "-m", "crewtrace", "show", BAD, "--store", store]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, capture_output=True, env=ascii_only, check=True)
    assert "`- agent" in done.stdout.decode("ascii")
    assert b"crewai" not in done.stderr


def test_a_closed_pipe_ends_quietly(store):
    command = [sys.executable, "-m", "crewtrace", "sql", "-", "--store", store, "--format", "csv"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        process.stdout.close()
        process.stdin.write(b"\xef\xbb\xbffrom range(100000)\r\n")
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_json_columns_are_strings_unless_they_are_parsed(tmp_path):
    run = RunBuilder(inputs={"port": "Hull"})
    run.tool("tides", arguments={"days": [1]}, result='{"at": 12}')
    save(tmp_path, run.finish(output="[1]"))
    query = """SELECT inputs, inputs, state, arguments, result, output, '"a"'::JSON AS metadata
        FROM runs JOIN tool_calls USING (run_id)"""
    (texts,) = crewtrace("sql", query, "--format", "json", "--store", tmp_path).json()
    assert json.loads(texts["inputs"]) == {"port": "Hull"}
    (values,) = crewtrace("sql", query, "--parse-json", "--store", tmp_path).json()
    given = {key: {"port": "Hull"} for key in ("inputs", "inputs_1")}
    assert values == texts | given | {"arguments": {"days": [1]}}
    assert crewtrace("sql", query, "--parse-json", "--format", "csv").code == 2


def test_show_wraps_a_runs_error_so_that_its_remedy_is_seen(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    save(tmp_path, RunBuilder().finish(error="KeyError: " + "no key was found. " * 6 + "Set KEY."))
    lines = crewtrace("show", "--store", tmp_path).stdout.splitlines()
    assert any(line.endswith("Set KEY.") for line in lines) and max(map(len, lines)) <= 80
