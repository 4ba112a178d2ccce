"""A user's query gives DuckDB's answer, or is refused."""

import json
from pathlib import Path

import pytest

from crewtrace.errors import CrewtraceError
from crewtrace.rules import normalise, words
from crewtrace.rules.derived_table import DerivedTable
from crewtrace.store.clickhouse.sql.aggregates import AGGREGATES, WINDOWS
from crewtrace.store.clickhouse.sql.functions import SCALARS
from crewtrace.store.database import reading
from crewtrace.store.protocol import ViewFilter
from crewtrace.store.selection import Selection
from crewtrace.store.user_query import run_query
from tests.store.clickhouse.runs import two_experiments
from tests.support.clickhouse_server import emptied
from tests.support.traces import RunBuilder, save

OUTPUTS = [
    *("", " 12 ", "1_000", "-2.5", "1e3", "0x10", "true", "İstanbul ΟΔΟΣ ß", "a\nb\0c", "a\\b%"),
    *('{"a": 7.0, "b": [1, "x", null]}', '{"a": {"b": "\\u00e9\\/"}}', '{"a": null}', "[1, 2,]"),
    *('{"a": NaN}', '{"a": 1e999, "b": [2]}', '{"a": 123456789012345678901234}', '{"a": -0.5}'),
    *('{"a": 1, "a": 2}', '{"a": "x, ]"}', '{"a": -9999999999999999999}', '"a"', '{"a": 1'),
    *('{"a": 0.12345678901234567890123}', '{"a": 10.01}'),
    *('{"a": "\\ud83d"}', '{"a": 1.5e-7}', '{"a": 1.50}', '{"a": 0.00001}'),
    *("can\u2019t\u00a0cafe\u0301\0\u200b 100.00 P-5", "今天 コーヒー วันนี้", "C:\\new \\u00e4"),
    json.dumps({"a": json.dumps({"b": '\U0001f600\n"\u00e4"\\'})}),
]
_JSON = "case when json_valid(output) then output end"
EXPRESSIONS = [
    "lower(output), upper(output), length(output), strlen(output), trim(output), left(output, 2)",
    "substr(output, 2, 3), strpos(output, 'b'), replace(output, 'a', 'aa'), right(output, 1)",
    "output like '%\\b%', output ilike 'İS%', output in ('', 'true', null), nullif(output, '')",
    "regexp_matches(output, '^a.b'), regexp_extract(output, '\\d+')",
    "regexp_full_match(output, '.*'), starts_with(output, 'a'), contains(output, '')",
    "regexp_replace(output, '(\\d)', '<\\1>', 'g'), concat(output, null, 1), output || null",
    "try_cast(output as double), try_cast(output as boolean), round(try_cast(output as double))",
    f"json_valid(output), json_type({_JSON}), json_type({_JSON}, '$.a')",
    f"({_JSON}) ->> 'a', ({_JSON}) ->> '$.b[1]', ({_JSON}) ->> '/a/b'",
    f"json_exists({_JSON}, '$.a'), json_array_length({_JSON}, '$.b'), len(json_keys({_JSON}))",
    "length(output) // 2, length(output) % 3, length(output) / 4, -length(output) * 1.5::double",
    "date_trunc('day', start_time), start_time + interval 1 hour, start_time::date",
    "start_time > '2025-01-02', greatest(input_tokens, 1), cost_usd::varchar, epoch(start_time)",
]
QUERIES = [
    *(f"select output, {each} from runs order by run_id" for each in EXPRESSIONS),
    *(f"select * from {view} order by run_id, span_id" for view in ("llm_calls", "tool_calls")),
    "select * from spans order by run_id, span_id",
    "select tool, count(*), sum(executions), avg(duration_s), count(distinct run_id),"
    " min(result) filter (outcome = 'error') from tool_calls group by all order by 1",
    "select min(cost_usd), sum(llm_calls), count(*), bool_or(usage_complete) from runs where false",
    "select median(llm_calls), quantile_cont(duration_s, 0.9),"
    " arg_max(run_id, start_time) from runs",
    "select r.run_id, t.tool, t.executions from runs r left join tool_calls t using (run_id)"
    " order by all",
    "select run_id from runs where run_id not in (select run_id from tool_calls) order by 1",
    "select run_id, string_agg(tool, '>' order by start_time) from tool_calls"
    " group by 1 order by 1",
    "select span_id, lag(tool) over w, row_number() over w from tool_calls"
    " window w as (partition by run_id order by start_time) order by 1",
    "with t as (select tool as x from tool_calls) select x from t union select model from llm_calls"
    " order by 1 desc limit 2",
    "select llm_calls + 1 as llm_calls from runs where llm_calls = 2 order by 1",
]


@pytest.fixture(scope="module")
def engines(tmp_path_factory, embedded_store):
    runs = [*two_experiments(), *(RunBuilder().finish(output=each) for each in OUTPUTS)]
    save(duck := tmp_path_factory.mktemp("sql") / "store", *runs)
    save(emptied(embedded_store), *runs)
    with reading(duck) as ours, reading(embedded_store) as theirs:
        yield ours, theirs


@pytest.mark.parametrize("query", QUERIES, ids=range(len(QUERIES)))
def test_a_query_gives_the_same_rows(engines, query):
    ours, theirs = (run_query(db, query, Selection(), as_json=False) for db in engines)
    assert ours.rows and (theirs.names, theirs.numeric) == (ours.names, ours.numeric)
    assert [(t, o) for t, o in zip(theirs.rows, ours.rows, strict=True) if t != o] == []


def test_rules_read_text_alike(engines):
    table = DerivedTable("stored_runs", "run_id, output")
    forms = normalise.forms(table, "output")
    delimited = table.column(words.delimited(forms.searched))
    columns = ", ".join(
        [*forms, words.word_count(forms.read), delimited, f"list_sort({words.terms(delimited)})"]
    )
    query = f"SELECT run_id, {columns} FROM {table.sql(f'run_id, {columns}')} ORDER BY run_id"
    ours, theirs = (db.rows(query) for db in engines)
    assert theirs == ours
    assert "can't caf\u00e9 100.00 P-5" in {row[3] for row in ours}


def test_the_selection_narrows_the_views(engines):
    query, old = "select count(*) from tool_calls", Selection(experiments=("old",))
    assert run_query(engines[1], query, old, as_json=False).rows == [("6",)]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("select md5(output) from runs", "the function md5 is not supported"),
        ("select 1 from runs r where exists (from spans where run_id = r.run_id)", "write a join"),
        ("select 1 from runs full join spans using (run_id)", "not supported"),
        ("select nothing from runs", "The views are"),
        ("select output::int from runs", "Could not convert"),
        ("select output ->> 'a' from runs", "Malformed JSON"),
        ("delete from stored_runs", "is only read"),
        ("select 1; select 2", "one statement"),
        ("select * from read_text('rules.yaml')", "cannot reach files"),
    ],
)
def test_what_cannot_be_answered_is_refused(engines, query, words):
    with pytest.raises(CrewtraceError, match=words):
        run_query(engines[1], query, Selection(), as_json=False)


def test_a_rules_query_is_stopped_in_time(engines):
    tables = ", ".join(f"spans s{n}" for n in range(6))
    endless = f"select max({' || '.join(f's{n}.name' for n in range(6))}) from {tables}"
    with pytest.raises(TimeoutError):
        engines[1].user_table("endless", endless, ViewFilter("TRUE", "TRUE"), 10, 0.2)


def test_the_docs_list_every_function():
    page = (Path(__file__).parents[3] / "docs/reference/clickhouse.md").read_text("utf-8")
    assert [name for name in {*SCALARS, *AGGREGATES, *WINDOWS} if f"`{name}`" not in page] == []
